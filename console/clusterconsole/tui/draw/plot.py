"""Curves in braille dots."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from clusterconsole.text import figure
from clusterconsole.tui.draw.lines import Line, box, merged, spread

Points = Sequence[Mapping[str, float]]

_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # by row and column within a cell
_RATES = ("tokens_per_s", "samples_per_s", "it_per_s", "step_time_s")
_POSITIONS = ("step", "total_steps", "lap", "time")


class Curve(NamedTuple):
    points: list[tuple[float, float]]
    role: str
    letter: str = ""  # written on the curve, to tell it from others without colour


def metrics_in(points: Points) -> list[str]:
    """Loss, the best measure of throughput, and then the rest."""
    keys = dict.fromkeys(key for point in points for key in point if key not in _POSITIONS)
    rate = next((key for key in _RATES if key in keys), None)
    return sorted(keys, key=lambda key: (key != "loss", key != rate))


def series(points: Points, metric: str) -> list[tuple[float, float]]:
    """By step, where steps only rise; else in the order of arrival."""
    having = [point for point in points if metric in point]
    steps = [point.get("step", math.nan) for point in having]
    by_step = all(map(math.isfinite, steps)) and all(before <= after for before, after in pairwise(steps))
    return [(steps[number] if by_step else number + 1, point[metric]) for number, point in enumerate(having)]


def plot(title: str, curves: Sequence[Curve], width: int, height: int) -> list[Line]:
    latest = curves[0].points[-1][1] if len(curves) == 1 and curves[0].points else None
    note = [] if latest is None else [(figure(latest), "bold" if math.isfinite(latest) else "bad bold")]
    finite = [curve._replace(points=[(x, y) for x, y in curve.points if abs(y) < 1e300]) for curve in curves]
    name = title.replace("_per_s", "/s")
    return box([(name, "bold")], note, _chart(finite, width - 2, height - 2), width, height)


def _chart(curves: Sequence[Curve], width: int, height: int) -> list[Line]:
    xs, ys = ([point[axis] for curve in curves for point in curve.points] for axis in (0, 1))
    if not xs or height < 2:
        return [[(" no figures yet", "muted")]]
    low, high, first, last = min(ys), max(ys), min(xs), max(xs)
    rows = height - (height > 4)
    labels = {rows // 2: figure(high - (high - low) * (rows // 2) / (rows - 1))} if rows > 6 or low == high else {}
    labels |= {0: figure(high), rows - 1: figure(low)} if low < high else {}
    margin = min(12, max(map(len, labels.values())) + 1)
    columns = max(1, width - margin - 1)
    dots = [[0] * columns for _ in range(rows)]
    roles = [[""] * columns for _ in range(rows)]
    letters: dict[tuple[int, int], str] = {}
    for number, curve in enumerate(curves):
        path = [
            (_scaled(x, first, last, 2 * columns), _scaled(y, high, low, 4 * rows))
            for x, y in _averaged(curve.points, (last - first) / (2 * columns))
        ]
        for x, y in _stroke(path):
            dots[y // 4][x // 2] |= _DOTS[y % 4][x % 2]
            roles[y // 4][x // 2] = curve.role
        if curve.letter and path:
            x, y = path[len(path) * (number + 1) // (len(curves) + 1)]
            letters[y // 4, x // 2] = curve.letter
    lines = [
        [
            (labels.get(y, "")[:margin].rjust(margin), "muted"),
            ("┤" if y in labels else "│", "faint"),
            *merged(
                (letters.get((y, x)) or (chr(0x2800 + dot) if dot else " "), roles[y][x]) for x, dot in enumerate(row)
            ),
        ]
        for y, row in enumerate(dots)
    ]
    return [*lines, spread([(" " * (margin + 1) + figure(first), "muted")], [(f"{figure(last)} ", "muted")], width)]


def _scaled(value: float, start: float, end: float, steps: int) -> int:
    return steps // 2 if start == end else max(0, min(steps - 1, round((value - start) / (end - start) * (steps - 1))))


def _averaged(points: list[tuple[float, float]], stride: float) -> list[tuple[float, float]]:
    """A point a column of dots, or noise would fill the plot."""
    buckets: dict[int, list[tuple[float, float]]] = {}
    for x, y in points:
        buckets.setdefault(int(x / stride) if stride else 0, []).append((x, y))
    return [(bucket[-1][0], sum(y for _, y in bucket) / len(bucket)) for bucket in buckets.values()]


def _stroke(path: list[tuple[int, int]]) -> list[tuple[int, int]]:
    stroke = path[:1]
    for (x0, y0), (x1, y1) in pairwise(path):
        count = max(abs(x1 - x0), abs(y1 - y0))
        stroke += [(x0 + round((x1 - x0) * i / count), y0 + round((y1 - y0) * i / count)) for i in range(1, count + 1)]
    return stroke
