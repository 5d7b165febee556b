"""What a check has to say about one node, or about the whole job."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Status = Literal["pass", "warn", "fail", "unknown"]

CHECKS = (
    "ssh",
    "cards",
    "nic",
    "paths",
    "ports",
    "python",
    "versions",
    "limits",
    "config",
    "toolchain",
    "leftovers",
    "nodes",  # only for `nodes: N`
    "imports",  # these two only with --deep
    "allreduce",
)


class Finding(Struct, frozen=True):
    node: str | None  # None when it is about the job
    check: str
    status: Status
    message: str
    fix: str | None = None
    cause: str | None = None  # an id of logs/causes.py
    busy: bool = False  # waiting can cure it

    @property
    def blocks(self) -> bool:
        """Only what the job needs is ever unknown, so that stops a launch as a failure does."""
        return self.status in ("fail", "unknown")


class Folded(Struct, frozen=True):
    nodes: list[str]
    check: str
    status: Status
    message: str
    fix: str | None


def fold(findings: Iterable[Finding]) -> list[Folded]:
    """Equal findings as one, in the order of CHECKS."""
    folded: dict[tuple[str, Status, str, str | None], Folded] = {}
    for finding in in_order(findings):
        key = (finding.check, finding.status, finding.message, finding.fix)
        group = folded.setdefault(key, Folded([], *key))
        if finding.node is not None:
            group.nodes.append(finding.node)
    return list(folded.values())


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: CHECKS.index(finding.check))


def or_pass(problems: Iterable[Finding], node: str | None, check: str, message: str) -> list[Finding]:
    return list(problems) or [Finding(node, check, "pass", message)]
