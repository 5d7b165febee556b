"""`check` against pdsh, cold and on held connections."""

import asyncio
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.costs import CONSOLE, Cost, cost_of
from benchmarks.fleet import Fleet, fleet
from benchmarks.rows import Row, at_most, faster
from clusterconsole.runs.console import Console
from clusterconsole.spec.inventory import load_inventory

# What a careful script would ask each node, in one login.
DOZEN = (
    "hostname; date +%s.%N; free -b; df -k /dev/shm; df -k ~; ip -o addr; ip -o link; ip route get 127.0.0.1; "
    "ss -ltn; ps -eo pid,user,etimes,args; cat /proc/self/limits; ls /sys/class/infiniband /dev/nvidia0 2>&1; true"
)


def measure() -> Iterator[Row]:
    cpu_s, peak_mb = {}, {}
    for count in (25, 64, 256):
        with fleet(count) as nodes:
            cpu_s[count], peer_s, peak_mb[count] = _cold(nodes)
            if ratio := {64: 1.0, 256: 0.5}.get(count):
                yield at_most(f"Cold `check`, client CPU, {count} nodes; pdsh", cpu_s[count], peer_s, ratio)
            if count == 64:
                yield from _warm(nodes)
    yield at_most("Cold `check`, client CPU, 256 nodes; 25 nodes", cpu_s[256], cpu_s[25], 10)
    yield at_most("Cold `check`, memory, 256 nodes; 25 nodes", peak_mb[256], peak_mb[25], 10, "MB")


def _cold(nodes: Fleet) -> tuple[float, float, float]:
    ours, peer = [], []
    for _ in range(3):
        ours.append(cost_of([CONSOLE, "check"], nodes.env))
        peer.append(cost_of(nodes.pdsh(DOZEN)))
    return median(cost.cpu_s for cost in ours), median(cost.cpu_s for cost in peer), ours[-1].peak_mb


def _warm(nodes: Fleet) -> Iterator[Row]:
    loop = asyncio.new_event_loop()
    console = Console(load_inventory(nodes.inventory), ssh_config=nodes.sshd.ssh_config)

    def check() -> Cost:
        began, cpu_before = time.perf_counter(), time.process_time()
        assert loop.run_until_complete(console.check(None)).ok
        return Cost(time.perf_counter() - began, time.process_time() - cpu_before, 0)

    with nodes.control_masters() as option:
        check()
        rounds = [(check(), cost_of(nodes.pdsh(DOZEN, option))) for _ in range(7)]
    loop.run_until_complete(console.__aexit__())
    loop.close()
    work = f"Re-check on held connections, {len(console.nodes)} nodes; pdsh over ControlMaster"
    for title, field in ((work, "wall_s"), ("The same, client CPU", "cpu_s")):
        ours, peer = (median(getattr(cost, field) for cost in costs) for costs in zip(*rounds, strict=True))
        yield faster(title, ours, peer, 10)
