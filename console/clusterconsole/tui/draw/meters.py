"""Shares drawn as shapes, so that they read without colour. An unknown share is never drawn as an empty one."""

from collections.abc import Iterable

from clusterconsole.tui.draw.lines import Line, Span

LEVELS = "▁▂▃▄▅▆▇"  # short of a full block, so that rows stay apart
_LEFT_DOTS, _RIGHT_DOTS = (0x40, 0x44, 0x46, 0x47), (0x80, 0xA0, 0xB0, 0xB8)  # of a braille cell, by height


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
    return LEVELS[min(6, int(value * 7))], role


def sparkline(values: Iterable[float | None], width: int) -> str:
    """Two readings a cell, the latest on the right, with a gap where there was none."""
    recent = [*[None] * 2 * width, *values][-2 * width :]
    cells = (
        sum(dots[round(value * 3)] for dots, value in ((_LEFT_DOTS, left), (_RIGHT_DOTS, right)) if value is not None)
        for left, right in zip(recent[::2], recent[1::2], strict=True)
    )
    return "".join(chr(0x2800 + dots) if dots else " " for dots in cells)


def memory_role(value: float | None) -> str:
    return "warn" if value is not None and value > 0.95 else "violet"
