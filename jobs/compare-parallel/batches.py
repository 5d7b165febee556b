"""Batches that are the same whatever the strategy: each replica takes its slice of one global batch."""

import json
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset
from transformer import VOCABULARY

_MAX_BYTES = 64 << 20  # far more than a comparison gets through
_HELD_OUT = 0.05


def load_tokens(path: str) -> tuple[Tensor, Tensor]:
    """Tokens to train on and tokens to evaluate on: the bytes of a JSONL file's texts, or else generated."""
    if path:
        tokens = _read(Path(path))
    else:
        phrase = torch.randint(VOCABULARY, (509,), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        tokens = phrase.repeat(2048)
    border = int(len(tokens) * (1 - _HELD_OUT))
    return tokens[:border], tokens[border:]


class Batches(Dataset[Tensor]):
    def __init__(self, tokens: Tensor, *, count: int, rows: int, seq_len: int, replica: int, replicas: int) -> None:
        self._tokens, self._count, self._rows, self._seq_len = tokens, count, rows, seq_len
        self._replica, self._replicas = replica, replicas

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Tensor:
        starts = torch.randint(len(self._tokens), (self._rows, 1), generator=torch.Generator().manual_seed(index))
        positions = starts.chunk(self._replicas)[self._replica] + torch.arange(self._seq_len + 1)
        return self._tokens[positions % len(self._tokens)].long()


def _read(path: Path) -> Tensor:
    text = bytearray()
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                text += json.loads(line)["text"].encode() + b"\n" if line.strip() else b""
            except (ValueError, LookupError, TypeError, AttributeError):
                raise ValueError(f'{path}:{number} is not a JSON object with a "text"') from None
            if len(text) > _MAX_BYTES:
                break
    if len(text) < 2:
        raise ValueError(f"{path} holds no text")
    return torch.frombuffer(text, dtype=torch.uint8)
