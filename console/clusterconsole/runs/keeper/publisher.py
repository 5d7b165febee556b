"""Keeping the run's stored state current."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from clusterconsole.errors import LoginError
from clusterconsole.runs.keeper.keeping import Keeping, Resignation
from clusterconsole.runs.keeper.node_watch import NodeWatch
from clusterconsole.runs.keeper.watch import Watch
from clusterconsole.spec.ranges import fold

_EVERY_S = 0.2


class Publisher:
    def __init__(self, keeping: Keeping, share: Callable[[], Awaitable[None]]) -> None:
        self.watches: list[Watch] = []
        self._keeping = keeping
        self._share = share

    async def follow(self) -> None:
        sharing = self._keeping.spawn(self._keep_sharing())
        try:
            while True:
                self._keeping.note_stop(self._keeping.run.stop_request())
                self.publish()
                if not self._keeping.run.folder.exists():
                    raise Resignation
                nodes = self._open_nodes()
                if nodes and all(isinstance(node.error, LoginError) for node in nodes):
                    raise Resignation  # the next command brings its own agent, or asks for the password
                await asyncio.sleep(_EVERY_S)
        finally:
            sharing.cancel()

    def publish(self) -> None:
        keeping, state = self._keeping, self._keeping.state
        seen = [node.seen_at for watch in self.watches for node in watch.nodes if node.seen_at]
        state.observed_at = max([*seen, state.observed_at or 0]) or None
        nodes = self._open_nodes()
        self.watches[:] = [watch for watch in self.watches if not all(node.is_done for node in watch.nodes)]
        # Until a node has had the chance to answer, an earlier keeper's word on it stands.
        unheard = {node.name for node in nodes if node.report is None and node.error is None}
        state.unreachable = {name: why for name, why in state.unreachable.items() if name in unheard} | {
            node.name: node.error.message for node in nodes if node.error
        }
        keeping.is_behind = any(
            node.report and node.report.more and not (node.error or node.lacks_room) for node in nodes
        )
        self._note_mirror(nodes)
        if not state.is_over:
            self._note_phase()
        keeping.save()

    def _open_nodes(self) -> list[NodeWatch]:
        nodes = (node for watch in self.watches for node in watch.nodes if not node.is_done)
        return [node for node in nodes if node.has_started or node.is_due.is_set() or not self._keeping.leads]

    def _note_mirror(self, nodes: list[NodeWatch]) -> None:
        keeping, state = self._keeping, self._keeping.state
        if answering := [node.caught_up_at for node in nodes if not (node.error or node.lacks_room)]:
            state.mirrored_at = min(answering)
        elif nodes or state.is_over or (keeping.leads and (state.latest is None or state.latest.is_over)):
            state.mirrored_at = time.time()
        cramped = [node.name for node in nodes if node.lacks_room]
        warning = (
            f"the disk of {keeping.run.folder.parent} is full: the log waits on {fold(cramped)} until there is room"
        )
        if cramped or not any(node.report is None for node in nodes):
            keeping.warn("disk", warning if cramped else None)

    def _note_phase(self) -> None:
        state = self._keeping.state
        step = next((step for step in state.steps if not step.is_over), None)
        attempt = step.attempts[-1] if step and step.attempts else None
        if step and attempt and not attempt.is_over:
            step.state, step.verdict = attempt.state, attempt.verdict
        if step:
            state.state, state.verdict = step.state, step.verdict

    async def _keep_sharing(self) -> None:
        while True:
            await self._share()
            await asyncio.sleep(_EVERY_S)
