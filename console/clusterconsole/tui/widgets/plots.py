"""Metrics of one or more attempts, side by side. They are read and drawn again only when they have changed."""

import string
import time
from collections.abc import Sequence

from clusterconsole.runs.store.run import Run
from clusterconsole.runs.store.state import Attempt
from clusterconsole.tui.draw.lines import Line, Span, beside
from clusterconsole.tui.draw.plot import Curve, Points, metrics_in, plot, series
from clusterconsole.tui.themes import SERIES
from clusterconsole.tui.widgets.canvas import Canvas

_POINTS_A_SECOND = 400  # longer curves are read less often


def letter_of(place: int) -> Span:
    return string.ascii_uppercase[place % 26], SERIES[place % len(SERIES)]


class Plots(Canvas):
    def __init__(self) -> None:
        super().__init__()
        self.metrics: list[str] = []
        self._curves: list[Points] = []
        self._subjects: object = None
        self._read_at = 0.0
        self._second = 0
        self._drawn: tuple[object, list[Line]] = None, []

    def show(self, attempts: Sequence[tuple[Run, Attempt | None]]) -> None:
        subjects = [(run.id, attempt and (attempt.key, attempt.digested)) for run, attempt in attempts]
        may_grow = any(attempt and not attempt.digested for _, attempt in attempts)
        rest_s = max(1, sum(map(len, self._curves)) / _POINTS_A_SECOND)
        if subjects != self._subjects or (may_grow and time.monotonic() - self._read_at >= rest_s):
            self._subjects, self._read_at = subjects, time.monotonic()
            curves: list[Points] = [run.curve(attempt) if attempt else [] for run, attempt in attempts]
            if curves != self._curves:
                self._curves, self._drawn = curves, (None, [])
                self.metrics = metrics_in([point for curve in curves for point in curve])

    def next_metric(self) -> None:
        self._second += 1

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if (shape := (width, height, self._second)) != self._drawn[0]:
            first, *rest = self.metrics or ["loss"]
            shown = [first, rest[self._second % len(rest)]] if rest else [first]
            widths = [width // len(shown), width - width // len(shown)]
            blocks = [plot(metric, self._of(metric), room, height) for metric, room in zip(shown, widths, strict=False)]
            self._drawn = shape, beside(blocks)
        return self._drawn[1]

    def _of(self, metric: str) -> list[Curve]:
        if len(self._curves) == 1:
            return [Curve(series(self._curves[0], metric), "accent" if metric == "loss" else "good")]
        letters = map(letter_of, range(len(self._curves)))
        return [
            Curve(series(points, metric), role, letter)
            for points, (letter, role) in zip(self._curves, letters, strict=True)
        ]
