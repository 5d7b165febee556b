"""What a command costs."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

CONSOLE = str(Path(sys.executable).with_name("clusterconsole"))


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float  # with the children that it waited for
    peak_mb: float


# A child's peak memory starts at its parent's size, so the measuring is done by a small process.
_METER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def cost_of(argv: Sequence[object], env: Mapping[str, str] | None = None, output: Path | str = os.devnull) -> Cost:
    with open(output, "wb") as file:
        metered = [sys.executable, "-S", "-c", _METER, *map(str, argv)]
        done = subprocess.run(metered, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE)
    if done.returncode:
        raise RuntimeError(f"{argv[:3]} exited with {done.returncode}: {done.stderr[-2000:].decode()}")
    return Cost(*map(float, done.stderr.split()[-3:]))


def in_turns(*contenders: Callable[[], float], rounds: int = 3) -> list[float]:
    """The median of each. They take turns, so that a noisy moment falls on all alike."""
    results = [[contender() for contender in contenders] for _ in range(rounds)]
    return [median(column) for column in zip(*results, strict=True)]
