"""What all parts of a keeper share: the run, its state, its log and the nodes."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from typing import Any

from clusterconsole.remote.cluster import Cluster
from clusterconsole.runs.store.logbook import LogWriter
from clusterconsole.runs.store.run import Run
from clusterconsole.runs.store.state import Attempt, Event, StopRequest
from clusterconsole.spec.job import Step

_KEPT_EVENTS = 100


class Resignation(Exception):
    """The keeper lacks something that the next command may bring."""


class Keeping:
    def __init__(self, run: Run, cluster: Cluster, secrets: dict[str, str]) -> None:
        self.run = run
        self.plan = run.plan
        self.state = run.state()
        self.cluster = cluster
        self.secrets = secrets
        self.log = LogWriter(run.folder)
        self.leads = not self.plan.is_mirror
        self.is_behind = False  # some node has more log than we have fetched
        self.stop: StopRequest | None = None  # its time is by our clock
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks: set[asyncio.Task[Any]] = set()

    def step_of(self, attempt: Attempt) -> Step:
        return self.plan.job.steps[attempt.step]

    def title(self, attempt: Attempt) -> str:
        name = self.step_of(attempt).name
        return name if attempt.number == 1 else f"{name} (attempt {attempt.number})"

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Work in the background. If it raises, so does the keeper."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def dismiss(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self.failure.done():
            self.failure.set_exception(error)

    def save(self) -> None:
        """On a full disk the state stays as it was, and the next save tries again."""
        self.state.saved_at = time.time()
        with contextlib.suppress(OSError):
            self.run.write("state.json", self.state)

    def tell(self, text: str) -> None:
        events = self.state.events
        events.append(Event(events[-1].number + 1 if events else 1, time.time(), text))
        del events[:-_KEPT_EVENTS]

    def warn(self, topic: str, text: str | None) -> None:
        """Raise a warning, or withdraw it with None."""
        if text is None:
            self.state.warnings.pop(topic, None)
        else:
            self.state.warnings[topic] = text

    def note_stop(self, request: StopRequest | None) -> None:
        if request and (not self.stop or request.force or request.at < self.stop.at):
            self.stop = request

    def require_secrets(self, step: Step) -> None:
        if self.state.lacks:
            self.state.activity = None
        self.state.lacks = [name for name in step.secrets if name not in self.secrets]
        if self.state.lacks:
            names = ", ".join(self.state.lacks)
            self.state.activity = f"needs {names}: export it on {self.plan.machine}, then run `clusterconsole status`"
            raise Resignation
