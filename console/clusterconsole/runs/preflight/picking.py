"""`nodes: N`: finding N nodes that are free and sound, with spares in place of those that are not."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from clusterconsole.checks import cards
from clusterconsole.checks.facts import Survey
from clusterconsole.checks.finding import Finding
from clusterconsole.runs.preflight.trial import Order, Trial
from clusterconsole.spec.node import Node
from clusterconsole.spec.placement import Placement
from clusterconsole.text import plural

_MOST_TRIALS = 6


class Picker:
    def __init__(self, order: Order, count: int, nodes: Sequence[Node], surveys: Mapping[str, Survey]) -> None:
        self._order, self._count, self._surveys = order, count, surveys
        self._nodes = sorted(nodes, key=self._is_in_use)
        self._rejected: dict[str, list[Finding]] = defaultdict(list)

    async def pick(self, surveyed: Iterable[Finding]) -> tuple[list[Finding], Placement | None]:
        order = self._order
        self._reject(surveyed)
        for survey in self._surveys.values():
            self._reject(cards.choose(survey, order.step, order.run, order.judge).findings)
        findings: list[Finding] = []
        for attempt in range(_MOST_TRIALS):
            if attempt == 1 and order.judge and len(self._fit()) not in (0, self._count):
                spares = Trial(order, self._fit(), self._surveys)
                await spares.screen()
                self._reject(spares.findings)
            chosen = self._fit()[: self._count]
            if len(chosen) < self._count:
                return self._too_few(surveyed), None
            trial = Trial(order, chosen, self._surveys)
            placement = await trial.run()
            names = {node.name for node in chosen}
            findings = [finding for finding in surveyed if finding.node in names] + trial.findings
            is_jobs_fault = any(finding.blocks and finding.node is None for finding in findings)
            if placement or is_jobs_fault or len(self._nodes) == self._count:
                return findings + self._passed_over(self._rejected), placement
            self._reject(findings)
        return findings, None

    def _is_in_use(self, node: Node) -> bool:
        """Unused nodes are preferred, since a CPU node may never be full."""
        claims = self._surveys[node.name].machine.claims if node.name in self._surveys else {}
        return any(run != self._order.run for run in claims.values())

    def _fit(self) -> list[Node]:
        return [node for node in self._nodes if node.name in self._surveys and node.name not in self._rejected]

    def _reject(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.blocks and finding.node:
                self._rejected[finding.node].append(finding)

    def _passed_over(self, names: Iterable[str]) -> list[Finding]:
        """A fault that a spare makes up for is still worth knowing of; a node that is only busy is not."""
        return [
            replace(finding, status="warn", message=f"passed over: {finding.message}")
            for name in names
            for finding in self._rejected[name]
            if not finding.busy
        ]

    def _too_few(self, surveyed: Iterable[Finding]) -> list[Finding]:
        fit = len(self._fit())
        busy = {name for name, reasons in self._rejected.items() if all(reason.busy for reason in reasons)}
        can_wait = fit + len(busy) >= self._count
        message = f"the job needs {plural(self._count, 'node')}; {fit} of {len(self._nodes)} can take it now"
        fix = "Wait for them with --queue." if can_wait else "Mend the faults on the others, or lower `nodes`."
        shown = [name for name in self._rejected if name in busy or not can_wait]
        return [
            *(finding for finding in surveyed if not finding.blocks),
            *(finding for name in shown for finding in self._rejected[name]),
            *self._passed_over(name for name in self._rejected if can_wait and name not in busy),
            Finding(None, "nodes", "fail", message, fix, busy=can_wait),
        ]
