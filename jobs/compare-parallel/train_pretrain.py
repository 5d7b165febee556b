"""Train one transformer under a chosen parallel strategy, and print its speed. Start it with torchrun."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

import speed
import strategies
import torch
import torch.distributed as dist
from batches import Batches, load_tokens
from torch import Tensor
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.utils.data import DataLoader
from transformer import Transformer

_EVAL_BATCHES = 4


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parallel_strategy", choices=strategies.NAMES, required=True)
    parser.add_argument("--tp_size", type=int, default=1, help="ranks that split each block, for tp")
    parser.add_argument("--hidden_size", type=int, default=2048)
    parser.add_argument("--num_hidden_layers", type=int, default=20)
    parser.add_argument("--num_attention_heads", type=int, default=16)
    parser.add_argument("--max_seq_len", type=int, default=1024)
    parser.add_argument("--batch_size", type=int, default=16, help="for each card; a tp group pools its cards' share")
    parser.add_argument("--accumulation_steps", type=int, default=1)
    parser.add_argument("--learning_rate", type=float, default=3e-4)
    parser.add_argument("--warmup_steps", type=int, default=50)
    parser.add_argument("--max_steps", type=int, default=100)
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--num_workers", type=int, default=0)
    parser.add_argument("--use_compile", type=int, choices=(0, 1), default=0)
    parser.add_argument("--data_path", default="", help='JSONL with a "text" in each row; default: generated tokens')
    parser.add_argument("--log_interval", type=int, default=10)
    parser.add_argument("--eval_interval", type=int, default=0, help="0: never")
    parser.add_argument("--save_interval", type=int, default=0, help="0: never")
    parser.add_argument("--save_dir", type=Path, default=Path("out"))
    parser.add_argument("--save_weight", default="model", help="what the names of saved files start with")
    parser.add_argument("--profile_steps", type=int, default=0, help="trace this many steps after the first two")
    parser.add_argument("--peak_tflops", type=float, default=0, help="of one card, for MFU; default: look it up")
    options = parser.parse_args()
    if options.tp_size != 1 and options.parallel_strategy != "tp":
        parser.error("--tp_size is only for --parallel_strategy tp")
    for name, size, divisor in (
        ("world size", int(os.environ["WORLD_SIZE"]), "tp_size"),
        ("num_attention_heads", options.num_attention_heads, "tp_size"),
        ("hidden_size", options.hidden_size, "num_attention_heads"),
    ):
        if size % getattr(options, divisor):
            raise ValueError(f"{name} ({size}) is not divisible by {divisor} ({getattr(options, divisor)})")
    return options


def join_ranks() -> torch.device:
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device


def leave() -> None:
    """Gloo's threads outlive their group, and one that wakes while Python shuts down aborts a finished rank."""
    on_gloo = dist.get_backend() == "gloo"
    dist.destroy_process_group()
    if on_gloo:
        sys.stdout.flush()
        os._exit(0)


def announce(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def mean_over_ranks(value: Tensor) -> float:
    dist.all_reduce(value)
    return value.item() / dist.get_world_size()


class Training:
    def __init__(self, options: argparse.Namespace, device: torch.device) -> None:
        self._options, self._device = options, device
        self._rows = options.batch_size * dist.get_world_size()
        self._stem = options.save_dir / f"{options.save_weight}-{options.parallel_strategy}-tp{options.tp_size}"
        torch.manual_seed(0)
        model = Transformer(
            options.hidden_size, options.num_hidden_layers, options.num_attention_heads, options.max_seq_len
        )
        self._flops_per_token = model.flops_per_token
        if options.use_compile:
            for block in model.blocks:
                block.compile()  # the blocks are alike, so this compiles once
        self._model = strategies.spread(model, options.parallel_strategy, options.tp_size, device)
        self._optimizer = torch.optim.AdamW(strategies.parameter_groups(self._model), options.learning_rate)
        tokens, self._held_out = load_tokens(options.data_path)
        self._batches = iter(self._loader(tokens, options.max_steps * options.accumulation_steps))

    def run(self) -> None:
        options = self._options
        peak = options.peak_tflops or speed.known_peak_tflops(speed.card_name(self._device), options.dtype) or 0
        tokens_per_step = self._rows * options.max_seq_len * options.accumulation_steps
        speedometer = speed.Speedometer(tokens_per_step, self._flops_per_token, peak * dist.get_world_size())
        with self._profiler() as profiler:
            for step in range(1, options.max_steps + 1):
                rate = options.learning_rate * min(1, step / max(1, options.warmup_steps))
                loss = self._take_step(rate)
                if step % options.log_interval == 0 or step == options.max_steps:
                    progress = f"step {step}/{options.max_steps} | loss: {mean_over_ranks(loss):.4f} | lr: {rate:.3e}"
                    announce(f"{progress} | {speedometer.read(step)}")
                for interval, chore in ((options.eval_interval, self._evaluate), (options.save_interval, self._save)):
                    if interval and step % interval == 0:
                        chore()
                        speedometer.restart(step)
                if profiler:
                    profiler.step()

    def _take_step(self, rate: float) -> Tensor:
        total = torch.zeros((), device=self._device)
        for _ in range(self._options.accumulation_steps):
            loss = self._loss(next(self._batches)) / self._options.accumulation_steps
            loss.backward()
            total += loss.detach()
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        return total

    def _loss(self, batch: Tensor) -> Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._options.dtype == "bfloat16"):
            return self._model(batch.to(self._device, non_blocking=True))

    def _evaluate(self) -> None:
        with torch.no_grad():
            losses = [self._loss(batch) for batch in self._loader(self._held_out, _EVAL_BATCHES)]
        announce(f"eval_loss: {mean_over_ranks(torch.stack(losses).mean()):.4f}")

    def _save(self) -> None:
        checkpoint.save(get_model_state_dict(self._model), checkpoint_id=self._stem)
        announce(f"Saved the weights in {self._stem}")

    def _loader(self, tokens: Tensor, count: int) -> DataLoader[Tensor]:
        options = self._options
        replica, replicas = dist.get_rank() // options.tp_size, dist.get_world_size() // options.tp_size
        batches = Batches(
            tokens, count=count, rows=self._rows, seq_len=options.max_seq_len, replica=replica, replicas=replicas
        )
        pinned = self._device.type == "cuda"
        return DataLoader(batches, batch_size=None, num_workers=options.num_workers, pin_memory=pinned)

    def _profiler(self) -> contextlib.AbstractContextManager[torch.profiler.profile | None]:
        if not self._options.profile_steps or dist.get_rank():
            return contextlib.nullcontext()
        return torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=1, warmup=1, active=self._options.profile_steps, repeat=1),
            on_trace_ready=torch.profiler.tensorboard_trace_handler(f"{self._stem}-trace"),
        )


def main() -> None:
    Training(parse_options(), join_ranks()).run()
    leave()


if __name__ == "__main__":
    main()
