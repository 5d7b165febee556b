"""The keeper's role on the machine that launched the run: it places each attempt, and its word is final."""

import asyncio
import contextlib
import random
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from clusterconsole.errors import ConsoleError
from clusterconsole.runs.keeper.keeping import Keeping
from clusterconsole.runs.preflight.preflight import Report
from clusterconsole.runs.preparing import Listener, prepare
from clusterconsole.runs.starting import claim, release
from clusterconsole.runs.store.state import Attempt, Phase, StepState, StopRequest
from clusterconsole.runs.verdicts.refusals import check_verdict, not_started
from clusterconsole.runs.verdicts.verdict import Verdict
from clusterconsole.spec.job import Step
from clusterconsole.spec.placement import Placement
from clusterconsole.text import one_line

_CARDS_TO_EMPTY_S = 30.0  # a driver frees memory some time after the exit
_NODE_TO_RETURN_S = 600.0
_HCCL_TO_RESET_S = 10.0
_CLAIM_RACES = 5


class Leader:
    def __init__(self, keeping: Keeping, first_placement: Placement | None) -> None:
        self._keeping = keeping
        self._first_placement = first_placement
        self._claimed: list[str] = []
        self._shared: object = None

    def concluded(self, attempt: Attempt) -> Attempt | None:
        return None

    async def review(self, attempt: Attempt, phase: Phase) -> None:
        """A leader has nobody to ask."""

    async def begin(self, index: int) -> Attempt | None:
        """The step's next attempt, claimed and recorded; or None, with the step brought to its end."""
        keeping = self._keeping
        record = keeping.state.steps[index]
        try:
            placement = await self._place(index)
            if isinstance(placement, Placement):
                return await self._record(index, placement)
            verdict = placement
        except ConsoleError as error:
            verdict = Verdict("unknown", error.message, own_summary="The step could not start", own_fix=error.fix)
        finally:
            keeping.state.activity = keeping.state.activity if keeping.state.lacks else None
        self._refuse(record, verdict)
        return None

    async def share(self) -> None:
        """Leave the state on the nodes, for other machines, if it has changed in what they need."""
        state = self._keeping.state
        latest = state.latest
        gist = (
            state.state,
            len(state.hosts),
            [step.state for step in state.steps],
            latest and (latest.key, latest.state),
        )
        if gist != self._shared:
            await self._leave(state.hosts, None, seconds=3)
            self._shared = gist

    async def finish(self) -> None:
        await asyncio.gather(self._release(), self.share())

    def _refuse(self, record: StepState, verdict: Verdict | None) -> None:
        if verdict is None:
            record.state, record.verdict = "stopped", None
            return
        self._keeping.tell(f"{record.name} cannot start: {verdict.where or 'the job'}: {verdict.evidence}")
        record.state = "failed"
        record.verdict = record.attempts[-1].verdict if record.attempts else verdict  # the first cause stands

    async def _place(self, index: int) -> Placement | Verdict | None:
        """None when the run is stopped first."""
        keeping = self._keeping
        record, step = keeping.state.steps[index], keeping.plan.job.steps[index]
        placement, self._first_placement = self._first_placement, None
        with_sync, races, began = self._must_sync(index), 0, time.monotonic()
        earlier = self._earlier_nodes(step)
        await self._let_hccl_reset()
        while not await self._is_stopped():
            keeping.require_secrets(step)
            if placement is None:
                report = await prepare(
                    keeping.cluster,
                    replace(step, nodes=earlier) if earlier else step,
                    Listener(keeping.tell),
                    keeping.secrets,
                    run=keeping.plan.id,
                    attempt=len(record.attempts) + 1,
                    judge=keeping.plan.checked,
                    with_sync=with_sync,
                )
                with_sync &= any(finding.check == "ssh" and finding.blocks for finding in report.findings)
                if not report.ok:
                    if earlier and not (report.busy and time.monotonic() - began < _CARDS_TO_EMPTY_S):
                        earlier, with_sync = None, True  # spares may do, and may lack the files
                        continue
                    if time.monotonic() - began >= self._patience_s(record, report):
                        return check_verdict(report.findings)
                    await self._wait(record, report, time.monotonic() - began)
                    continue
                placement = report.placement
            assert placement
            await self._release(keep=placement.names)
            if (obstacle := await claim(keeping.cluster, keeping.plan.id, placement)) is None:
                self._claimed = placement.names
                return placement
            placement, races = None, races + 1
            if races >= _CLAIM_RACES and not keeping.plan.queue:
                raise ConsoleError(obstacle, "Try again, or wait for the cards with --queue.")
            await asyncio.sleep(random.uniform(0.1, 0.5))
        return None

    def _earlier_nodes(self, step: Step) -> tuple[str, ...] | None:
        """A count prefers the nodes that it had before, in their order: its checkpoints and caches are there."""
        attempts = reversed(self._keeping.state.attempts) if isinstance(step.nodes, int) else ()
        return next((tuple(each.nodes) for each in attempts if self._keeping.step_of(each).nodes == step.nodes), None)

    def _must_sync(self, index: int) -> bool:
        """Once a folder, so that edits made during the run do not reach its later steps and attempts."""
        steps, records = self._keeping.plan.job.steps, self._keeping.state.steps
        started = (step for step, record in zip(steps, records, strict=True) if record.attempts)
        return not any((step.sync, step.nodes) == (steps[index].sync, steps[index].nodes) for step in started)

    def _patience_s(self, record: StepState, report: Report) -> float:
        if report.busy:
            is_first = self._keeping.state.latest is None
            return float("inf") if self._keeping.plan.queue else 0 if is_first else _CARDS_TO_EMPTY_S
        is_away = any(finding.check == "ssh" and finding.blocks for finding in report.findings)
        return _NODE_TO_RETURN_S if record.attempts and is_away else 0

    async def _wait(self, record: StepState, report: Report, waited_s: float) -> None:
        keeping = self._keeping
        reason = check_verdict(report.findings)
        record.state = "waiting"
        keeping.state.activity = one_line(f"waiting: {reason.where or 'the job'}: {reason.evidence}")
        await self._release()
        if not keeping.state.hosts:
            await self._introduce(list(keeping.cluster.agents))
        deadline = time.monotonic() + min(15.0, 1 + waited_s / 20)
        while time.monotonic() < deadline and not keeping.stop:
            await asyncio.sleep(0.1)

    async def _is_stopped(self) -> bool:
        keeping = self._keeping
        keeping.note_stop(keeping.run.stop_request())
        if not keeping.stop:
            asked = await keeping.cluster.each(
                lambda agent: agent.ask("runs.stop_request", StopRequest | None, run=keeping.plan.id),  # type: ignore[arg-type]
                keeping.state.hosts,
                seconds=2,
            )
            for request in asked.values.values():
                keeping.note_stop(request)
        return keeping.stop is not None

    async def _let_hccl_reset(self) -> None:
        latest = self._keeping.state.latest
        placement = self._keeping.run.placement(latest) if latest and latest.state != "succeeded" else None
        if latest and latest.ended_at and placement and placement.seats[0].kind == "ascend":
            await asyncio.sleep(min(_HCCL_TO_RESET_S, latest.ended_at + _HCCL_TO_RESET_S - time.time()))

    async def _record(self, index: int, placement: Placement) -> Attempt | None:
        keeping = self._keeping
        record = keeping.state.steps[index]
        for name, error in (await self._introduce(placement.names)).items():
            self._refuse(record, not_started(name, error))
            return None
        attempt = Attempt(index, len(record.attempts) + 1, placement.names, time.time(), len(keeping.log))
        try:
            keeping.run.write(f"{attempt.key}.placement.json", placement)
        except OSError as error:
            raise ConsoleError(f"cannot write to {keeping.run.folder}: {error.strerror}", "Make room.") from error
        return attempt

    async def _introduce(self, names: list[str]) -> dict[str, Any]:
        """Give the run a folder on each of these nodes. Returns their errors."""
        hosts = self._keeping.state.hosts
        new = [name for name in names if name not in hosts]
        errors = await self._leave(new, msgspec.to_builtins(self._keeping.plan.for_nodes()), seconds=60)
        hosts += [name for name in new if name not in errors]
        return errors

    async def _leave(self, names: list[str], plan: object, seconds: float) -> dict[str, Any]:
        keeping = self._keeping
        state = msgspec.to_builtins(replace(keeping.state, events=[], hosts=[*{*keeping.state.hosts, *names}]))
        left = await keeping.cluster.each(
            lambda agent: agent.tell("runs.record", run=keeping.plan.id, plan=plan, state=state), names, seconds
        )
        return left.errors

    async def _release(self, keep: list[str] | None = None) -> None:
        names, self._claimed = [name for name in self._claimed if name not in (keep or ())], []
        with contextlib.suppress(ConsoleError):
            await release(self._keeping.cluster, self._keeping.plan.id, names)
