"""Many logins at once, without the silent ones holding up the rest or the busy ones stalling the loop."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_TICK = 0.1
_ALL_QUIET = 0.25  # with no login heard from for this long, the wait is for dead nodes, not for a CPU
_ONE_QUIET = 2.0
_STEPS_A_TURN = 4
_BEATS = 16  # in a timeout
_TRICKLE_FACTOR = 8  # a server that keeps talking gets this many timeouts in all


def detached(work: Awaitable[V]) -> asyncio.Future[V]:
    """A task that runs to its end, and may fail with nobody left to see it."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


class Attempt:
    """The clock of one login. It runs out on silence, and stands still while we wait for a person.

    It counts beats of our own loop, so that a busy or sleeping console never blames the server.
    """

    def __init__(self, timeout: float) -> None:
        self.heard_at = monotonic()
        self._beat = timeout / _BEATS
        self._silent_beats = 0
        self._pauses = 0

    def heard(self) -> None:
        self.heard_at = monotonic()
        self._silent_beats = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self.heard()

    async def run(self, login: Coroutine[Any, Any, V]) -> V:
        """Raises TimeoutError."""
        task = asyncio.ensure_future(login)
        beats = 0
        try:
            while self._silent_beats < _BEATS and beats < _BEATS * _TRICKLE_FACTOR:
                await asyncio.wait([task], timeout=self._beat)
                if task.done():
                    return task.result()
                if not self._pauses:
                    beats += 1
                    self._silent_beats += 1
            raise TimeoutError
        finally:
            task.cancel()


class Gate:
    """Admits `width` logins at a time. Those that go quiet carry on, but give up their place."""

    def __init__(self, width: int) -> None:
        self._usual_width = self._width = width
        self._inside: set[Attempt] = set()
        self._queue: deque[tuple[Attempt, asyncio.Future[None]]] = deque()
        self._sweeper: asyncio.TimerHandle | None = None

    @property
    def crowd(self) -> int:
        return len(self._inside)

    async def run(self, attempt: Attempt, login: Callable[[], Coroutine[Any, Any, V]]) -> V:
        turn = asyncio.get_running_loop().create_future()
        self._queue.append((attempt, turn))
        self._admit()
        try:
            await turn
            return await attempt.run(login())
        finally:
            self._inside.discard(attempt)
            self._admit()

    def _admit(self) -> None:
        while self._queue and len(self._inside) < self._width:
            attempt, turn = self._queue.popleft()
            if not turn.done():
                attempt.heard()
                self._inside.add(attempt)
                turn.set_result(None)
        if not self._queue:
            self._width = self._usual_width
        elif self._sweeper is None:
            self._sweeper = asyncio.get_running_loop().call_later(_TICK, self._sweep)

    def _sweep(self) -> None:
        self._sweeper = None
        now = monotonic()
        if all(now - attempt.heard_at > _ALL_QUIET for attempt in self._inside):
            self._inside.clear()
            self._width *= 2
        else:
            self._inside = {attempt for attempt in self._inside if now - attempt.heard_at < _ONE_QUIET}
        self._admit()


class Steps:
    """Runs work in order, a little on each turn of the event loop."""

    def __init__(self) -> None:
        self._queue: deque[Callable[[], None]] = deque()

    def add(self, step: Callable[[], None]) -> None:
        if not self._queue:
            asyncio.get_running_loop().call_soon(self._turn)
        self._queue.append(step)

    def _turn(self) -> None:
        steps = [self._queue.popleft() for _ in range(min(_STEPS_A_TURN, len(self._queue)))]
        if self._queue:
            asyncio.get_running_loop().call_soon(self._turn)
        for step in steps:
            step()


class Shared(Generic[K, V]):
    """Work done once for all who ask. It outlives a caller that gives up; a failure is not kept."""

    def __init__(self) -> None:
        self._tasks: dict[K, asyncio.Future[V]] = {}

    async def get(
        self, key: K, work: Callable[[], Coroutine[Any, Any, V]], stale: Callable[[V], bool] | None = None
    ) -> V:
        task = self._tasks.get(key)
        if task and task.done():
            failed = task.cancelled() or task.exception()
            if not failed and not (stale and stale(task.result())):
                return task.result()
            task = None
        if task is None:
            task = self._tasks[key] = detached(work())
        return await asyncio.shield(task)

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
