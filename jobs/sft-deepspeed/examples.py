"""JSONL rows as training examples. A row is one of:

{"text": "..."}                                         the model learns all of it
{"prompt": "...", "completion": "..."}                  it learns the completion
{"messages": [{"role": "user", "content": "..."}, ...]} it learns the last message
"""

import glob
import json
from pathlib import Path
from typing import Any

IGNORED = -100  # the label that the loss leaves out

Row = dict[str, Any]


class Examples:
    """The rows of every file that matches `pattern`, tokenized when they are used."""

    def __init__(self, pattern: str, tokenizer: Any, seq_len: int) -> None:
        self._tokenizer, self._seq_len = tokenizer, seq_len
        # Sorted, since the ranks share the rows out by their position.
        self._rows = [row for path in sorted(glob.glob(pattern, recursive=True)) for row in _read(Path(path))]
        if not self._rows:
            raise FileNotFoundError(f"no file with a row in it matches {pattern}")

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, list[int]]:
        prompt, answer = self._tokens(self._rows[index])
        # A long prompt loses its start: with no answer left there would be nothing to learn, and a NaN loss.
        room = self._seq_len - min(len(answer), self._seq_len // 2)
        prompt = prompt[-room:]
        answer = answer[: self._seq_len - len(prompt)]
        return {"input_ids": prompt + answer, "labels": [IGNORED] * len(prompt) + answer}

    def _tokens(self, row: Row) -> tuple[list[int], list[int]]:
        tokenizer = self._tokenizer
        if "messages" in row:
            messages = row["messages"]
            asked = tokenizer.apply_chat_template(messages[:-1], tokenize=False, add_generation_prompt=True)
            prompt = self._encode(asked)
            whole = self._encode(tokenizer.apply_chat_template(messages, tokenize=False))
            return whole[: len(prompt)], whole[len(prompt) :]
        start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        asked, answer = ("", row["text"]) if "text" in row else (row["prompt"], row["completion"])
        return start + self._encode(asked), [*self._encode(answer), tokenizer.eos_token_id]

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def _read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig") as lines:
        return [_parse(line, f"{path}:{number}") for number, line in enumerate(lines, start=1) if line.strip()]


def _parse(line: str, where: str) -> Row:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"{where} is not JSON: {error.msg}") from None
    if not isinstance(row, dict) or not (row.keys() & {"text", "messages"} or row.keys() >= {"prompt", "completion"}):
        raise ValueError(f'{where} needs "text", or "prompt" and "completion", or "messages"')
    return row
