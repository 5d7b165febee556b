"""Train a tiny GPT-2 on one card with the Hugging Face Trainer and ZeRO-2. It downloads and keeps nothing."""

import argparse
import os
import sys
import tempfile
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
import transformers
from deepspeed.accelerator import get_accelerator

_SENTENCES = ("one card is enough", "the loss must fall", "zero has 3 stages.", "this is stage two.")


def deepspeed_config(on_cpu: bool) -> dict[str, Any]:
    return {
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "zero_optimization": {"stage": 2, "overlap_comm": True, "contiguous_gradients": True},
        # A low first scale, or a short run would spend its steps on finding one.
        "fp16": {"enabled": "auto", "initial_scale_power": 8},
        # On a card this is FusedAdam; on CPU that would first have to be compiled.
        "optimizer": {"type": "AdamW", "params": {"lr": "auto", "torch_adam": on_cpu}},
    }


def stand_alone() -> None:
    """Be a world of one rank, which needs no launcher and no port."""
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
    backend = get_accelerator().communication_backend_name()
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


def leave() -> None:
    """Gloo's threads outlive their group, and one that wakes while Python shuts down aborts a finished rank."""
    on_gloo = dist.get_backend() == "gloo"
    dist.destroy_process_group()
    if on_gloo:
        sys.stdout.flush()
        os._exit(0)


def train(max_steps: int, folder: str) -> list[float]:
    """The loss of each step."""
    on_cpu = get_accelerator().device_name() == "cpu"
    if on_cpu and torch.version.cuda:
        print("warning: this torch is built for CUDA but sees no card, so only the CPU is tested")
    arguments = transformers.TrainingArguments(
        output_dir=folder,
        deepspeed=deepspeed_config(on_cpu),
        use_cpu=on_cpu,
        fp16=not on_cpu,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=8,
        learning_rate=5e-4,
        max_steps=max_steps,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=256, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    rows = [{"input_ids": list(text.encode()), "labels": list(text.encode())} for text in _SENTENCES] * 200
    trainer = transformers.Trainer(model=transformers.GPT2LMHeadModel(config), args=arguments, train_dataset=rows)
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max_steps", type=int, default=100, help="at least 2")
    max_steps = max(2, parser.parse_args().max_steps)
    # An op for several CPU ranks, which DeepSpeed would compile silently and for minutes.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    stand_alone()
    with tempfile.TemporaryDirectory() as folder:
        first, *_, last = train(max_steps, folder)
    if not 0 < last < first:
        sys.exit(f"error: training did not improve the model ({first:.3f} to {last:.3f})")
    print(f"ZeRO-2 trained on {get_accelerator().device_name(0)} ({first:.3f} to {last:.3f})")
    leave()


if __name__ == "__main__":
    main()
