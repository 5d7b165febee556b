"""How findings, verdicts and runs read in plain text."""

from collections.abc import Iterable, Mapping
from typing import TextIO, TypeVar

from clusterconsole.checks.finding import Finding, fold
from clusterconsole.cli.output import figure, tinted
from clusterconsole.runs.store.figures import Figures
from clusterconsole.runs.verdicts.verdict import Verdict
from clusterconsole.spec import ranges

Message = TypeVar("Message")


def by_message(messages: Mapping[str, Message]) -> list[tuple[str, Message]]:
    """Each distinct message once, with its nodes folded into ranges."""
    nodes: dict[Message, list[str]] = {}
    for name, message in messages.items():
        nodes.setdefault(message, []).append(name)
    return [(ranges.fold(names), message) for message, names in nodes.items()]


def finding_lines(findings: Iterable[Finding], stream: TextIO) -> list[str]:
    lines = []
    for group in fold(findings):
        where = f"{ranges.fold(group.nodes)}: " if group.nodes else ""
        lines.append(f"{tinted(group.status.ljust(7), stream)} {group.check:<9} {where}{group.message}")
        if group.fix:
            lines.append(f"{'':<17} fix: {group.fix}")
    return lines


def verdict_lines(verdict: Verdict) -> list[str]:
    return [f"why: {verdict.headline}", f"  evidence: {verdict.evidence}", f"  fix: {verdict.fix}"]


def figures_line(figures: Figures) -> str:
    rest = {key: value for key, value in figures.items() if key not in ("step", "total_steps", "lap", "time")}
    total = f"/{figure(figures['total_steps'])}" if "total_steps" in figures else ""
    step = [f"step {figure(figures['step'])}{total}"] if "step" in figures else []
    return ", ".join([*step, *(f"{key} {figure(value)}" for key, value in rest.items())])
