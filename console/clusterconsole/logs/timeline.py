"""One sequence of steps out of many ranks' lines, which repeat, lag and start again each epoch."""

from collections.abc import Hashable
from typing import TypeVar

Point = dict[str, float]
Kept = TypeVar("Kept")

_REMEMBERED = 8192
_STREAMS = 16_384
_SMALL_LAG = 8


class _Recent(dict[Hashable, Kept]):
    """A dict that forgets its older half when it is full."""

    def trim(self) -> None:
        if len(self) > _REMEMBERED:
            newer = list(self.items())[-_REMEMBERED // 2 :]
            self.clear()
            self.update(newer)


class Timeline:
    """When the step counter starts again (an epoch, a resumed run), later points carry `lap`: 1, 2, ..."""

    def __init__(self) -> None:
        self.last: Point = {}
        self.advances = 0
        self.changes: list[Point] = []
        self._head: Point = {}  # the point of the furthest step
        self._head_is_shared = False  # it went out with an earlier chunk, so it must not change
        self._step = -1.0
        self._epoch = -1.0
        self._lap = 0
        self._counter: Hashable = None
        self._steps = _Recent[Point]()
        self._texts = _Recent[Hashable]()  # the stream that printed each first
        self._stream: Hashable = None
        self._positions: dict[Hashable, float] = {}  # of this stream, by counter
        self._stream_lap = 0
        self._streams: dict[Hashable, tuple[int, dict[Hashable, float]]] = {}
        self._other_bar: tuple[float, float | None] | None = None

    def begin(self, stream: Hashable) -> None:
        """Start on a chunk."""
        self.changes = []
        self._head_is_shared = True
        self._steps.trim()
        self._texts.trim()
        if self._stream in self._streams or len(self._streams) < _STREAMS:
            self._streams[self._stream] = self._stream_lap, self._positions
        self._stream = stream
        self._stream_lap, self._positions = self._streams.get(stream) or (self._lap, {})

    def start_over(self) -> None:
        """What was counted so far has turned out not to be training."""
        self._new_lap()
        self._positions.clear()
        for key in ("step", "total_steps", "it_per_s", "step_time_s"):
            self.last.pop(key, None)

    def add_step(self, point: Point, counter: Hashable) -> None:
        step = point["step"]
        previous = self._positions.get(counter, -1)
        self._positions[counter] = step
        if "epoch" in point:
            epoch = point.pop("epoch")
            if epoch < self._epoch and (self._stream is None or step >= previous):
                return
            if epoch > self._epoch >= 0 and step <= self._step and counter == self._counter:
                self._new_lap()
            elif step < previous:
                self._went_back(point, previous)
            if epoch >= self._epoch or self._stream_lap == self._lap:
                self._epoch = epoch
                self._stream_lap = self._lap
        elif step < previous or (step < self._step and self._ends_a_pass(point)):
            self._went_back(point, previous)
        if self._stream_lap < self._lap:
            return
        if step > self._step:
            if self._lap:
                point["lap"] = self._lap
            self._step, self._counter, self._head, self._head_is_shared = step, counter, point, False
            self._steps[step] = point
            self.last.update(point)
            self.changes.append(point)
            self.advances += 1
        elif step == self._step:
            self._amend(point)
        elif counter != self._counter:  # a slower counter: its figures are current, its step is not
            del point["step"]
            if "total_steps" in self.last:
                point.pop("total_steps", None)
            self._amend(point)

    def add_stepless(self, point: Point, text: bytes) -> None:
        point.pop("epoch", None)
        is_new = self._is_new(text)
        # Ranks repeat each other's lines; but a lone rank that repeats itself has taken another step.
        self.advances += is_new or (self._stream is not None and self._texts[hash(text)] == self._stream)
        # A loss seldom recurs, but a rounded rate does.
        if is_new or ("loss" not in point and not point.items() <= self.last.items()):
            self._attach(point)

    def add_aside(self, point: Point, text: bytes) -> None:
        point.pop("epoch", None)
        if point.keys() <= {"total_steps"}:
            self.last.update(point)
        elif self._is_new(text):
            self.advances += 1
            self._attach(point)

    def add_other_bar(self, count: float, total: float | None) -> None:
        if (count, total) != self._other_bar:
            self._other_bar = count, total
            self.advances += self._is_new((self._lap, self._step, count, total))

    def _ends_a_pass(self, point: Point) -> bool:
        """With no stream named, a first step after the last one is the only sign of a new epoch."""
        return self._stream is None and point["step"] <= 1 and self._step + 1 >= point.get("total_steps", 1e18)

    def _went_back(self, point: Point, previous: float) -> None:
        if self._stream is not None:
            self._stream_lap += 1
            if self._stream_lap > self._lap:
                self._new_lap()
            return
        # Ranks may share this chunk: only a long way back, to figures not seen before, is a fresh start.
        step = point["step"]
        seen = self._steps.get(step)
        repeated = seen is not None and all(seen.get(key) == value or value != value for key, value in point.items())
        if not repeated and (step <= 1 < self._step - 1 or previous - step > _SMALL_LAG):
            self._new_lap()

    def _new_lap(self) -> None:
        self._lap = self._stream_lap = self._lap + 1
        self._step = -1
        self._steps.clear()

    def _is_new(self, what: Hashable) -> bool:
        key = hash(what)
        if key in self._texts:
            return False
        self._texts[key] = self._stream
        return True

    def _attach(self, point: Point) -> None:
        if self._step >= 0:
            self._amend(point)
        else:
            self.last.update(point)
            self.changes.append(point)

    def _amend(self, point: Point) -> None:
        head = self._head
        if point.items() <= head.items():
            return
        if self._head_is_shared:
            if all(repr(head.get(key)) == repr(value) for key, value in point.items()):
                return  # NaN never equals itself
            head = self._head = self._steps[self._step] = dict(head)
            self._head_is_shared = False
            self.changes.append(head)
        head.update(point)
        self.last.update(point)
