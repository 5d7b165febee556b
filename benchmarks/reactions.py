"""How soon a fault is acted on or shown, with real training on two lab nodes."""

import signal
import time
from collections.abc import Callable, Iterator

from benchmarks.rows import Row, under
from clusterconsole.runs.store.history import History
from tests.lab.support.lab import Lab
from tests.lab.support.node import Node
from tests.lab.support.runs import Detached, training
from tests.lab.support.waiting import wait_until


def measure() -> Iterator[Row]:
    with Lab(2) as lab:
        first, second = lab.nodes
        started = Detached(lab, training(lab, "torchrun", "ddp.py", restarts=1))
        started.wait_for_log("n2 r1 | step: 5 ")
        (run,) = History(lab.machine().home / ".local/state/clusterconsole/runs").runs()

        second.signal(_rank(second), signal.SIGSTOP)
        yield under("A stopped rank is reported", _seconds_until(lambda: run.state().state == "stalled"), 10, "s")
        second.signal(_rank(second), signal.SIGCONT)

        with second.cut():
            yield under("A silent node is shown", _seconds_until(lambda: run.state().unreachable), 10, "s")
        wait_until(lambda: run.state().state == "running" and not run.state().unreachable, 120)

        second.signal(_rank(second), signal.SIGKILL)
        stopping_s = _seconds_until(lambda: not any(node.processes(f"{run.id}/0.1") for node in (first, second)))
        relaunch_s = _seconds_until(lambda: all(node.processes(f"{run.id}/0.2") for node in (first, second)))
        yield under("From a rank's exit until all nodes are stopped", stopping_s, 10, "s")
        yield under("From a rank's exit to the relaunch", stopping_s + relaunch_s, 15, "s")


def _rank(node: Node) -> int:
    return int(next(each.pid for each in node.processes("ddp.py") if each.command.startswith("python3 -u /")))


def _seconds_until(condition: Callable[[], object]) -> float:
    began = time.monotonic()
    wait_until(condition, 120)
    return time.monotonic() - began
