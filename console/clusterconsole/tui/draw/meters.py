"""Shares drawn as shapes, so that they read without colour. An unknown share is never drawn as an empty one."""

from collections.abc import Iterable

from clusterconsole.tui.draw.lines import Line, Span

LEVELS = "▁▂▃▄▅▆▇█"


def share(part: float | None, whole: float | None) -> float | None:
    if part is None or not whole or not 0 <= part / whole < float("inf"):
        return None
    return min(1.0, part / whole)


def bar(value: float | None, width: int, role: str) -> Line:
    if value is None:
        return [(" " * width, "")]
    whole, half = divmod(round(value * width * 2), 2)
    return [("━" * whole + "╸" * half, role), ("┄" * (width - whole - half), "faint")]


def level(value: float | None) -> Span:
    if value is None:
        return "?", "muted"
    role = "muted" if value < 0.05 else "cool" if value < 0.5 else "accent" if value < 0.85 else "good"
    return LEVELS[min(7, int(value * 8))], role


def sparkline(values: Iterable[float | None], width: int) -> str:
    """The latest on the right, with a gap where there was no reading."""
    return "".join(" " if value is None else level(value)[0] for value in list(values)[-width:]).rjust(width)


def memory_role(value: float | None) -> str:
    return "warn" if value is not None and value > 0.95 else "violet"
