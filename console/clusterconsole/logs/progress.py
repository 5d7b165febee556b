"""Whether training goes on, and whether its loss is still a number."""

import math
import re

from clusterconsole.logs.layouts import may_hold_figures
from clusterconsole.logs.metrics import MetricReader, Point
from clusterconsole.logs.shapes import LINE_LIMIT

_NOT_FINITE = re.compile(rb"(?i)(?:loss|norm)\b[^a-z]{1,24}(?:(?:tensor|np.float\d\d)\()?(?:nan|inf)\b")
_BAR_KEYS = {"step", "total_steps", "lap", "it_per_s", "step_time_s"}
_END_LINES = 64
_SETTLING_STEPS = 50  # fp16 skips steps until it has found its loss scale


class Progress:
    def __init__(self) -> None:
        self.score = 0  # rises by 2 for a line of figures and by 1 for a bar, which is redrawn after a crash too
        self.sound_losses = 0
        self.nan_points = 0  # since the last sound loss
        self.nan_line: bytes | None = None
        self._reader = MetricReader()
        self._position: tuple[float, float] | None = None
        self._scored = 0
        self._counted_nan = False
        self._loss_is_nan = False

    @property
    def diverged(self) -> bool:
        return self.nan_line is not None and (self._loss_is_nan or self.nan_points > 1)

    def feed(self, lines: list[bytes], is_awaited: bool) -> None:
        """Unless an error awaits the answer, a long stretch that ends in sound losses need not be read through."""
        end = lines[-_END_LINES:]
        is_enough = len(lines) > 2 * _END_LINES and not is_awaited and not _NOT_FINITE.search(b"\n".join(end))
        if not (is_enough and self._read(end)):
            self._read(lines)

    def _read(self, lines: list[bytes]) -> bool:
        text = b"\n".join(lines)
        points = self._reader.feed(text, stream=0) if may_hold_figures(text) else []
        for point in points:
            self._count(point)
        if self.nan_points and self.nan_line is None:
            found = [line for line in lines if _NOT_FINITE.search(line, 0, LINE_LIMIT)]
            self.nan_line = found[-self.nan_points :][0] if found else None
        return any("loss" in point for point in points)

    def _count(self, point: Point) -> None:
        position = (point.get("lap", 0), point["step"]) if "step" in point else None
        if position is None or position != self._position:
            self._position, self._scored, self._counted_nan = position, 0, False
        # A step comes again when a later line adds to it, and must count as it would have in one piece.
        worth = 0 if point.get("step") == 0 else 1 if point.keys() <= _BAR_KEYS else 2
        self.score += max(0, worth - self._scored)
        self._scored = max(worth, self._scored)
        loss = point.get("loss")
        # Hugging Face prints a NaN loss as 0.0 and Megatron leaves it out: only the gradient norm tells.
        hidden = not loss and math.isnan(point.get("grad_norm", 0))
        is_nan = loss is not None and (hidden or not math.isfinite(loss))
        if is_nan or (hidden and point.get("step", 0) > _SETTLING_STEPS):
            self._loss_is_nan |= is_nan
            self.nan_points += not (self._counted_nan and self.nan_points)
            self._counted_nan = True
        elif loss is not None:
            self.sound_losses += 1
            self.nan_points, self.nan_line, self._loss_is_nan = 0, None, False
