"""What a command costs."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

CONSOLE = str(Path(sys.executable).with_name("clusterconsole"))


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float  # with the children that it waited for
    peak_mb: float


def cost_of(argv: Sequence[object], env: Mapping[str, str] | None = None, output: Path | str = os.devnull) -> Cost:
    with open(output, "wb") as file:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, argv)), env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE
        )
        assert process.stderr
        with process.stderr:
            complaints = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{argv[:3]} exited with {process.returncode}: {complaints[-2000:].decode()}")
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def in_turns(*contenders: Callable[[], float], rounds: int = 3) -> list[float]:
    """The median of each. They take turns, so that a noisy moment falls on all alike."""
    results = [[contender() for contender in contenders] for _ in range(rounds)]
    return [median(column) for column in zip(*results, strict=True)]
