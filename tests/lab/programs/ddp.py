"""Real data-parallel training until ~/done exists, with a fault on request. It knows nothing of the console."""

import argparse
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10**6)
parser.add_argument("--fault", choices=["raise", "kill"])
parser.add_argument("--checkpoint", type=Path)
parser.add_argument("--resume", action="store_true")
parser.add_argument("--log", help="abbreviates one of torchrun's own options")
options = parser.parse_args()

dist.init_process_group("gloo")
model = torch.nn.Linear(8, 1)
first = 1
if options.resume:
    first, weights = torch.load(options.checkpoint)
    model.load_state_dict(weights)
    print(f"resumed before {first}")
trained = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(trained.parameters(), lr=0.05)
for step in range(first, options.steps + 1):
    if step == 20 and dist.get_rank() == 1 and not options.resume:
        if options.fault == "raise":
            raise KeyError("no such column")
        if options.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
    while (Path.home() / "hang").exists():
        time.sleep(1)
    inputs = torch.randn(32, 8)
    loss = (trained(inputs) - inputs.sum(1, keepdim=True)).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step: {step} loss: {loss.item():.4f}")
    if options.checkpoint and step == 10:
        torch.save((step + 1, model.state_dict()), options.checkpoint)
    time.sleep(0.05)
del trained  # it holds the group, whose threads must end before Python does
dist.destroy_process_group()
