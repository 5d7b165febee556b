"""Runs a task on every node of its Ray cluster, and again once the file in its argument exists."""

import socket
import sys
import time
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote(num_cpus=0)
def hostname(failing):
    if socket.gethostname() == failing:
        raise KeyError("no such column")
    return socket.gethostname()


def hostnames(failing=None):
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
    return sorted(ray.get([hostname.options(scheduling_strategy=place).remote(failing) for place in places]))


ray.init()
print("first on", *hostnames())
while not Path(sys.argv[1]).exists():
    time.sleep(0.05)
print("again on", *hostnames(failing=Path(sys.argv[1]).read_text()))
