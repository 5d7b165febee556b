"""Runs on the nodes, in the job's Python and under its launcher: a timed all-reduce, checked for its sum.

usage: python3 -c SOURCE CARD_KIND LAUNCHER
"""

from __future__ import annotations

import datetime
import importlib.util
import json
import os
import socket
import sys
import time
from typing import Any

ROUNDS = 5


def measure(rank: int, world: int, local_rank: int, method: str, kind: str) -> dict[str, Any]:
    import torch
    import torch.distributed as dist

    device, backend, mib = "cpu", "gloo", 16
    if kind == "ascend" and importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")
        torch.npu.set_device(local_rank)
        device, backend, mib = f"npu:{local_rank}", "hccl", 256
    elif kind in ("nvidia", "amd") and torch.cuda.is_available():
        torch.cuda.set_device(local_rank)
        device, backend, mib = f"cuda:{local_rank}", "nccl", 256
    dist.init_process_group(backend, method, datetime.timedelta(seconds=90), world, rank)
    data = torch.ones(mib << 18, device=device)
    dist.all_reduce(data)  # the first also makes the connections
    is_right = bool((data == world).all())
    began = time.perf_counter()
    for _ in range(ROUNDS):
        dist.all_reduce(data)
    data[0].item()  # waits for the card
    seconds = (time.perf_counter() - began) / ROUNDS
    dist.destroy_process_group()
    return {"backend": backend, "world": world, "bytes": mib << 20, "seconds": seconds, "is_right": is_right}


def measure_on_ray() -> dict[str, Any]:
    """One task on each node, each with one card where there are any."""
    import ray

    ray.init(logging_level="ERROR")
    nodes = sorted(ray.nodes(), key=lambda node: node["NodeName"] != os.environ["CLUSTERCONSOLE_NODE"])
    with socket.socket() as free:
        free.bind(("", 0))
        host = os.environ["MASTER_ADDR"]
        method = f"tcp://{f'[{host}]' if ':' in host else host}:{free.getsockname()[1]}"
    tasks = []
    for rank, node in enumerate(nodes):
        has = node["Resources"]
        here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        wants = {"num_cpus": 0, "num_gpus": int("GPU" in has), "resources": {"NPU": 1} if "NPU" in has else {}}
        task = ray.remote(max_retries=0, scheduling_strategy=here, **wants)(measure)
        tasks.append(task.remote(rank, len(nodes), 0, method, sys.argv[1]))
    results = ray.get(tasks)
    return dict(results[0], is_right=all(result["is_right"] for result in results))


if __name__ == "__main__":
    if not importlib.util.find_spec("torch"):
        print("<no torch>")
        sys.exit()
    if sys.argv[2] == "ray":
        result = measure_on_ray()
    else:
        ranks = [int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
        result = measure(ranks[0], ranks[1], ranks[2], "env://", sys.argv[1])
    print("<allreduce>" + json.dumps(result))
