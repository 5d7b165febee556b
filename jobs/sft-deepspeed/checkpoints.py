"""Checkpoints that can be resumed after a crash, whether or not the nodes share a disk."""

import os
import uuid
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed as dist
from transformers import TrainerCallback, TrainerState, TrainingArguments

_WHOLE = "whole"  # a crash while saving leaves a folder without this file

T = TypeVar("T")


class MarkWhole(TrainerCallback):
    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        dist.barrier()
        Path(args.output_dir, f"checkpoint-{state.global_step}", _WHOLE).touch()


class StandInShards(TrainerCallback):
    """DeepSpeed reads only a rank's own shard, but first looks for all: lend it empty files while it loads."""

    def __init__(self, folder: Path, step: int) -> None:
        tag = f"global_step{step}"
        shards = folder / f"checkpoint-{step}" / tag
        here = {shard.name for shard in shards.glob("*_optim_states.pt") if shard.stat().st_size}
        self._lent = [shards / name for name in set().union(*_from_every_rank(here)) - here]
        for shard in self._lent:
            if f"pp_rank_{dist.get_rank()}_" in shard.name:
                raise FileNotFoundError(f"{shard} is on another node: resume on the same nodes, in the same order")
        for shard in self._lent:
            shard.touch()
        if self._lent and os.environ["LOCAL_RANK"] == "0":
            shards.with_name("latest").write_text(tag)  # DeepSpeed writes it on the first node only
        dist.barrier()

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        dist.barrier()
        for shard in self._lent:
            shard.unlink(missing_ok=True)


def newest_step(folder: Path) -> int:
    """The step of the newest checkpoint that every rank finished writing, or 0."""
    steps = [int(mark.parent.name.removeprefix("checkpoint-")) for mark in _marks(folder)]
    return max(_from_every_rank(max(steps, default=0)))


def disown(folder: Path) -> None:
    """Keep an earlier run's checkpoints, but never let a restart of this run take them for its own."""
    for mark in _marks(folder):
        mark.unlink(missing_ok=True)


def is_shared(folder: Path) -> bool:
    """Whether every rank sees a file that rank 0 writes there."""
    probe = folder / _from_every_rank(f".probe-{uuid.uuid4().hex}")[0]
    if dist.get_rank() == 0:
        probe.touch()
    dist.barrier()
    seen = _from_every_rank(probe.exists())
    probe.unlink(missing_ok=True)
    return all(seen)


def _marks(folder: Path) -> list[Path]:
    found = folder.glob(f"checkpoint-*/{_WHOLE}")
    return [mark for mark in found if mark.parent.name.removeprefix("checkpoint-").isdigit()]


def _from_every_rank(value: T) -> list[T]:
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values
