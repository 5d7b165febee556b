"""The history of runs and their states, as their keepers write them."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Sequence

from clusterconsole.errors import StoreError
from clusterconsole.runs.console import Console
from clusterconsole.runs.store.run import Run
from clusterconsole.runs.store.state import RunState

_READ_EVERY_S = 0.25
_LIST_EVERY_S = 2.0
_DISCOVER_EVERY_S = 15.0


class RunFeed:
    def __init__(self, console: Console) -> None:
        self.runs: list[Run] = []  # newest first
        self.shown: Sequence[Run] = ()  # these are kept current even when they are over
        self.current: Run | None = None  # the newest under way, else the last that was
        self.is_listed = False
        self._console = console
        self._states: dict[str, RunState] = {}
        self._by_id: dict[str, Run] = {}
        self._reviving: set[str] = set()

    def state(self, run: Run) -> RunState:
        return self._states[run.id]

    def named(self, run_id: str) -> Run | None:
        return self._by_id.get(run_id)

    @property
    def under_way(self) -> list[Run]:
        return [run for run in self.runs if not self._states[run.id].is_over]

    def add(self, run: Run) -> None:
        """A run that has just been launched here."""
        self._states[run.id] = run.state()
        self._take([run, *(other for other in self.runs if other.id != run.id)])
        self.current = run

    async def follow(
        self, spawn: Callable[[Coroutine[None, None, None]], object], on_news: Callable[[Run], None]
    ) -> None:
        """`on_news` hears of a run that has ended or stalled."""
        list_at = 0.0
        while True:
            if time.monotonic() >= list_at:
                await self._list()
                list_at = time.monotonic() + _LIST_EVERY_S
            for run in {run.id: run for run in (*self.under_way, *self.shown)}.values():
                with contextlib.suppress(StoreError):  # pruned meanwhile
                    before, state = self._states[run.id], run.state()
                    self._states[run.id] = state
                    if state.state != before.state and (state.is_over or state.verdict):
                        on_news(run)
                    if not (run.id in self._reviving or state.settled or run.is_kept()):
                        self._reviving.add(run.id)
                        spawn(self._revive(run))
            self._choose_current()
            await asyncio.sleep(_READ_EVERY_S)

    async def discover(self) -> None:
        while True:
            await self._console.discover()
            await self._list()
            await asyncio.sleep(_DISCOVER_EVERY_S)

    async def _list(self) -> None:
        def read() -> tuple[list[Run], dict[str, RunState]]:
            runs, states = self._console.history.runs(), {}
            for run in runs:
                with contextlib.suppress(StoreError):
                    states[run.id] = self._states.get(run.id) or run.state()
            return [run for run in runs if run.id in states], states

        before = self.runs
        runs, states = await asyncio.to_thread(read)
        if self.runs is before:  # else a later listing, or a launch, has overtaken this one
            self._states = states | self._states
            self._take(runs)

    def _take(self, runs: list[Run]) -> None:
        self.runs, self._by_id, self.is_listed = runs, {run.id: run for run in runs}, True
        self._choose_current()

    def _choose_current(self) -> None:
        self.current = next(iter(self.under_way), self.current and self.named(self.current.id))

    async def _revive(self, run: Run) -> None:
        try:
            await self._console.revive(run)
        finally:
            self._reviving.discard(run.id)
