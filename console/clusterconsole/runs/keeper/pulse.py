"""The rhythm of an attempt's progress."""

from collections import deque
from statistics import median

from clusterconsole.logs.marks import Activity, activity
from clusterconsole.runs.store.logbook import Entry, Source

_SAME_BURST_S = 0.1
_DIGITS = b"0123456789"
_LINES_OF_A_LOOP = 3


class Pulse:
    def __init__(self, started_at: float) -> None:
        self.beats = 0  # steps; or any output, until there are steps
        self.has_steps = False
        self._latest_step_at = started_at
        self._start_up_s = 0.0
        self._intervals: deque[float] = deque(maxlen=50)
        self._shapes: dict[Source, list[bytes]] = {}
        self._is_looping = False
        self._latest_chunks: deque[bytes] = deque(maxlen=16)

    @property
    def has_begun(self) -> bool:
        """Start-up is over: there are steps, or lines that differ only in their numbers."""
        return self.has_steps or self._is_looping

    @property
    def step_s(self) -> float:
        """The median time between reports of progress. Until there are two, start-up hints at it."""
        return median(self._intervals) if self._intervals else self._start_up_s / 5

    @property
    def announced(self) -> Activity | None:
        """What the log last said is under way."""
        return activity(b"".join(self._latest_chunks))

    def note(self, entry: Entry, chunk: bytes, *, has_advanced: bool) -> None:
        self._latest_chunks.append(chunk[-1024:])
        if has_advanced:
            interval = entry.time - self._latest_step_at
            if not self.has_steps:
                self._start_up_s = interval
            elif interval > _SAME_BURST_S:
                self._intervals.append(interval)
            self.has_steps, self._latest_step_at = True, entry.time
        self.beats += has_advanced or not self.has_steps
        if not self.has_begun and not entry.is_preview:
            shapes = self._shapes.setdefault(entry.source, [])
            shapes += chunk[-1024:].translate(None, _DIGITS).splitlines()
            del shapes[:-_LINES_OF_A_LOOP]
            self._is_looping = shapes.count(shapes[-1]) == _LINES_OF_A_LOOP and bool(shapes[-1].strip())
