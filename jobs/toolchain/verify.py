"""Take one real step with FusedAdam, since importing it does not load its kernel."""

import sys

import deepspeed
import torch
from deepspeed.accelerator import get_accelerator
from deepspeed.ops.adam import FusedAdam


def main() -> None:
    device = get_accelerator().device_name(0)
    weights = torch.nn.Parameter(torch.ones(8, device=device))
    weights.grad = torch.ones_like(weights)
    FusedAdam([weights], lr=0.5).step()
    if not torch.allclose(weights, torch.full_like(weights, 0.5)):  # Adam's first step is the learning rate
        sys.exit(f"error: FusedAdam gave {weights.tolist()}, not 0.5")
    print(f"FusedAdam works on {device}: DeepSpeed {deepspeed.__version__}, torch {torch.__version__}")


if __name__ == "__main__":
    main()
