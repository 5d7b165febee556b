"""Whether training goes on, and whether its loss is still a number."""

import math
import re

from clusterconsole.logs.metrics import MetricReader, Point
from clusterconsole.logs.shapes import LINE_LIMIT

_NOT_FINITE = re.compile(rb"(?i)(?:loss|norm)\b[^a-z]{1,24}(?:(?:tensor|np.float\d\d)\()?(?:nan|inf)\b")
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
        self._loss_is_nan = False

    @property
    def diverged(self) -> bool:
        return self.nan_line is not None and (self._loss_is_nan or self.nan_points > 1)

    def feed(self, lines: list[bytes]) -> None:
        """Only how a long stretch ends matters, so its middle is read only while there are no figures."""
        if len(lines) <= 2 * _END_LINES or not self._read(lines[-_END_LINES:]):
            self._read(lines)

    def _read(self, lines: list[bytes]) -> bool:
        points = self._reader.feed(b"\n".join(lines), stream=0)
        for point in points:
            self._count(point)
        if self.nan_points and self.nan_line is None:
            found = [line for line in lines if _NOT_FINITE.search(line, 0, LINE_LIMIT)]
            self.nan_line = found[-self.nan_points :][0] if found else None
        return any("loss" in point for point in points)

    def _count(self, point: Point) -> None:
        position = (point.get("lap", 0), point["step"]) if "step" in point else None
        is_new = position is None or position != self._position
        self._position = position
        if is_new and point.get("step") != 0:
            self.score += 1 if point.keys() <= {"step", "total_steps", "lap", "it_per_s", "step_time_s"} else 2
        loss = point.get("loss")
        # Hugging Face prints a NaN loss as 0.0 and Megatron leaves it out: only the gradient norm tells.
        hidden = not loss and math.isnan(point.get("grad_norm", 0))
        if loss is not None and not math.isfinite(loss):
            self._loss_is_nan = True
            self.nan_points += is_new or not self.nan_points
        elif hidden and (loss == 0 or point.get("step", 0) > _SETTLING_STEPS):
            self.nan_points += is_new or not self.nan_points
        elif loss is not None:
            self.sound_losses += 1
            self.nan_points, self.nan_line, self._loss_is_nan = 0, None, False
