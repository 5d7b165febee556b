"""How soon the command answers."""

from collections.abc import Iterator

from benchmarks.costs import CONSOLE, cost_of, in_turns
from benchmarks.rows import Row, under


def measure() -> Iterator[Row]:
    (seconds,) = in_turns(lambda: cost_of([CONSOLE, "--help"]).wall_s, rounds=9)
    yield under("`--help`", seconds, 0.3, "s")
