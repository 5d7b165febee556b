"""Seeing one attempt through: start its nodes, end all when one fails, and wait until nothing is left."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from clusterconsole.errors import NodeError, UnreachableError
from clusterconsole.runs.keeper.keeping import Keeping
from clusterconsole.runs.keeper.node_watch import NodeWatch
from clusterconsole.runs.keeper.starter import Starter
from clusterconsole.runs.store.state import Attempt, Phase
from clusterconsole.runs.verdicts.outcome import Fate, phase_of
from clusterconsole.runs.verdicts.refusals import not_started

_TICK_S = 0.25
_GIVE_UP_AFTER_S = 10.0  # on a node that does not answer, once the attempt is ending anyway


class Watch:
    """For an attempt that is over, it fetches only what is still owed."""

    def __init__(self, keeping: Keeping, attempt: Attempt) -> None:
        self.attempt = attempt
        self.nodes = [
            NodeWatch(keeping, attempt, name) for name in (attempt.owed if attempt.is_over else attempt.nodes)
        ]
        self._keeping = keeping
        self._step = keeping.step_of(attempt)
        self._news = asyncio.Event()
        self._tending: list[asyncio.Task[None]] = []
        placement = keeping.run.placement(attempt) if keeping.leads and not attempt.is_over else None
        self._starter = placement and Starter(keeping, attempt, placement, self.nodes)
        by_name = {node.name: node for node in self.nodes}
        for source in keeping.log.node_offsets:
            if attempt.owns(source) and (node := by_name.get(keeping.plan.names[source.node])):
                node.resume(source)

    def fates(self) -> list[Fate]:
        return [node.fate() for node in self.nodes]

    async def until_over(self, on_tick: Callable[[float], None], leaders_word: Callable[[], Phase | None]) -> Phase:
        """`on_tick` is given the seconds just watched, for as long as the attempt is not ending."""
        self._begin()
        while True:
            watched_s = await self._tick()
            self._take_stock(watched_s)
            decided = leaders_word()
            head_decides = self._step.launcher == "ray"
            phase = "failed" if self.attempt.doomed else phase_of(self.fates(), self._keeping.stop, head_decides)
            if ending := phase or decided:
                self._order_end(ending)
                if self._is_complete(ending, may_give_up=self._keeping.leads or decided is not None):
                    self.attempt.owed = [node.name for node in self.nodes if not node.is_done]
                    return decided or ending
            else:
                if self._starter:
                    self._starter.call_the_next()
                on_tick(watched_s)

    async def catch_up(self) -> None:
        """Fetch what is owed by the nodes that answer."""
        self._order_end("failed")
        self._begin()
        while not all(node.is_done or node.error or node.lacks_room for node in self.nodes):
            await self._tick()
        self.attempt.owed = [node.name for node in self.nodes if not node.is_done]

    async def settle(self) -> None:
        """Wait for the others too."""
        await asyncio.gather(*self._tending)
        self.attempt.owed = []

    def _begin(self) -> None:
        self._tending = [self._keeping.spawn(self._tend(node)) for node in self.nodes]
        self._news.set()

    async def _tick(self) -> float:
        began = time.monotonic()
        await asyncio.sleep(0.01)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._news.wait(), _TICK_S)
        self._news.clear()
        return min(time.monotonic() - began, 4 * _TICK_S)  # any longer, and we were asleep

    async def _tend(self, node: NodeWatch) -> None:
        if self._starter and not node.has_started:
            await node.is_due.wait()
        while not node.is_done:
            is_first = node.report is None
            try:
                if self._starter and not (node.has_started or node.order):
                    await self._starter.start(node)
                await node.deliver()
                await node.poll()
            except NodeError as error:
                node.error = error
            if is_first or node.has_finished or (node.report and node.report.end):
                self._news.set()
            await node.rest()

    def _take_stock(self, watched_s: float) -> None:
        attempt = self.attempt
        started = [node.name for node in self.nodes if node.has_started]
        if started != attempt.launched:
            attempt.launched = started
            self._keeping.save()
        if attempt.state == "starting" and len(started) >= min(len(self.nodes), self._step.parallel or len(self.nodes)):
            attempt.state = "running"
        for node in self.nodes:
            node.silent_s += watched_s if node.error else 0
            if self._starter and node.error and not (node.has_started or node.order or attempt.doomed):
                refused = not isinstance(node.error, UnreachableError)
                if refused or node.silent_s >= _GIVE_UP_AFTER_S:
                    attempt.doomed, attempt.verdict = True, not_started(node.name, node.error)

    def _order_end(self, phase: Phase) -> None:
        head_is_gone = self._step.launcher == "ray" and self.nodes[0].has_finished
        patient = phase in ("stopped", "timed_out") and not head_is_gone
        reason = {"timed_out": "timeout", "failed": "run_failed", "succeeded": "run_succeeded"}.get(phase, phase)
        order = (reason, self._step.stop_grace_s if patient else 0)
        for node in self.nodes:
            if node.order != order and not node.is_done:
                node.order = order
                node.is_due.set()
                if node.has_started and not node.has_finished:
                    self._keeping.spawn(_deliver_now(node))

    def _is_complete(self, phase: Phase, *, may_give_up: bool) -> bool:
        stop = self._keeping.stop
        if phase == "stopped" and not (stop and stop.force) and not any(node.has_finished for node in self.nodes):
            return False  # it may be we who are cut off
        return all(
            node.is_done
            or (node.has_finished and node.lacks_room)
            or (may_give_up and node.silent_s >= _GIVE_UP_AFTER_S)
            for node in self.nodes
        )


async def _deliver_now(node: NodeWatch) -> None:
    """Ahead of the node's own loop, which waits in a poll, and which tries again if this fails."""
    with contextlib.suppress(NodeError):
        await node.deliver()
