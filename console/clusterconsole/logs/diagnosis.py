"""The first cause of a failure, from a log."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from clusterconsole.logs.clues import Clue, Signpost, clue_in
from clusterconsole.logs.origins import origin_of
from clusterconsole.logs.progress import Progress
from clusterconsole.logs.rules import Rule, Weight
from clusterconsole.logs.shapes import ShapeCache, split, without_escapes
from clusterconsole.text import one_line

_EXCEPTION = Rule("user_exception", Weight.EXCEPTION)
_TRACEBACK = Rule("unknown", Weight.EXIT)
_DIVERGED = Rule("nan_loss", Weight.SUSPECT)
_FRAME = re.compile(rb'File "[^"]{1,400}", line \d')
_FAILED_BY_ITSELF = re.compile(rb"(?:exitcode:|return code =|exit code) (?:[12]|-6)\b")
_CONTEXT_LINES = 16
_EVIDENCE_LIMIT = 400
_OUTLIVED = 2  # in Progress.score
_LATE_OUTPUT = 400  # how far a dead rank's buffered steps may trail its error


class Diagnosis(Struct, frozen=True):
    cause: str
    evidence: str
    node: str | None = None
    rank: int | None = None
    weight: int = Weight.EXIT
    likely: bool = False  # inferred, not stated by the log
    from_signal: bool = False  # inferred from an exit by SIGKILL and nothing else

    @property
    def follow_on(self) -> bool:
        """This is what a rank sees when the fault is another's."""
        return self.weight <= Weight.TIMEOUT


class _Finding(NamedTuple):
    rule: Rule
    line: bytes
    score: int
    sound_losses: int


def first_cause(diagnoses: Iterable[Diagnosis | None]) -> Diagnosis | None:
    """The weightiest diagnosis; of equals, the first."""
    return max(filter(None, diagnoses), key=lambda diagnosis: diagnosis.weight, default=None)


class Diagnoser:
    """Reads one stream or file, as chunks of whole lines."""

    def __init__(self) -> None:
        self._clues = ShapeCache(clue_in)
        self._progress = Progress()
        self._findings: dict[Weight, _Finding] = {}  # the first of each weight since training last went on
        self._outlived: _Finding | None = None
        self._before: list[bytes] = []
        self._pending: Signpost | None = None
        self._forced = False
        self._failed_by_itself = False
        self._in_summary = False
        self._summary: tuple[str | None, int | None] = (None, None)

    def feed(self, chunk: bytes) -> None:
        lines, shapes = split(chunk)
        known = self._clues
        clues = {
            shape: clue
            for shape in set(shapes)
            if (clue := known[shape] if shape in known else known.learn(shape, shape))
        }
        lines[:0] = self._before
        start = len(self._before)
        if clues:
            for at, shape in enumerate(shapes, start):
                if shape in clues:
                    self._go_on(lines[start:at])
                    start = at if clues[shape].signpost is None and not clues[shape].raised else at + 1
                    self._read(clues[shape], lines[at], lines[max(0, at - _CONTEXT_LINES) : at])
        self._go_on(lines[start:])
        self._before = lines[-_CONTEXT_LINES:]

    def result(self) -> Diagnosis | None:
        """The diagnosis so far; None for a healthy log."""
        findings = [(finding.rule, finding.line) for finding in self._findings.values()]
        if all(rule.weight is Weight.HINT for rule, _ in findings):
            findings = []
        late = self._outlived
        if late and self._failed_by_itself and all(rule.weight <= Weight.HINT for rule, _ in findings):
            findings.append((late.rule, late.line))
        if self._progress.diverged and self._progress.nan_line:
            findings.append((_DIVERGED, self._progress.nan_line))
        return first_cause(self._describe(rule, line) for rule, line in findings)

    def _go_on(self, lines: list[bytes]) -> None:
        if not lines:
            return
        progress = self._progress
        progress.feed(lines)
        if self._outlived and progress.score - self._outlived.score > _LATE_OUTPUT:
            self._outlived = None
        over = [
            finding
            for finding in self._findings.values()
            if progress.score - finding.score >= _OUTLIVED
            and (finding.rule.cause != "nan_loss" or progress.sound_losses > finding.sound_losses)
        ]
        if over:
            self._outlive(over)

    def _outlive(self, findings: list[_Finding]) -> None:
        for finding in findings:
            del self._findings[finding.rule.weight]
        strongest = max(findings, key=lambda finding: finding.rule.weight)
        if strongest.rule.weight > Weight.HINT:
            self._outlived = strongest
        self._pending, self._forced, self._failed_by_itself, self._summary = None, False, False, (None, None)

    def _read(self, clue: Clue, line: bytes, before: list[bytes]) -> None:
        line = without_escapes(line)
        if clue.signpost:
            self._follow(clue.signpost, line)
        if not clue.raised and before and b"    " in line and _FRAME.search(before[-1]):
            return  # a traceback is quoting source code
        rule = self._rule_for(clue, line, before)
        if clue.raised:
            pending, self._pending = self._pending, None
            if pending is Signpost.IGNORED:
                return
            if pending is Signpost.CHAINED and rule is _EXCEPTION:
                self._findings.pop(Weight.EXCEPTION, None)
        if rule is None or (self._forced and "sigkill" in rule.options):
            return
        if rule.weight is Weight.EXIT and _FAILED_BY_ITSELF.search(line):
            self._failed_by_itself = True
        self._note(rule, line)

    def _rule_for(self, clue: Clue, line: bytes, before: list[bytes]) -> Rule | None:
        lower = line.lower()
        for rule in clue.rules:
            if rule.matches(lower):
                context = b"\n".join([*before, line]).lower() if rule.near else b""
                if not rule.near or any(word in context for word in rule.near):
                    return rule
        return _EXCEPTION if clue.raised else None

    def _note(self, rule: Rule, line: bytes) -> None:
        held = self._findings.get(rule.weight)
        if held is None or (held.rule is _TRACEBACK and rule is not _TRACEBACK):
            self._findings[rule.weight] = _Finding(rule, line, self._progress.score, self._progress.sound_losses)

    def _follow(self, signpost: Signpost, line: bytes) -> None:
        node, rank = self._summary
        if signpost in (Signpost.IGNORED, Signpost.CHAINED):
            self._pending = signpost
        elif signpost is Signpost.TRACEBACK and self._pending is not Signpost.IGNORED:
            self._note(_TRACEBACK, line)
        elif signpost is Signpost.FINISHED and self._findings and not self._failed_by_itself:
            self._outlive(list(self._findings.values()))
        elif signpost is Signpost.FORCED:
            self._forced = True
        elif signpost is Signpost.ROOT_CAUSE:
            self._in_summary = rank is None
        elif signpost is Signpost.HOST and self._in_summary:
            self._summary = one_line(line.rpartition(b": ")[2]), rank
        elif signpost is Signpost.RANK and self._in_summary:
            number = re.search(rb"(?i)rank +: (\d{1,7})", line)
            self._summary, self._in_summary = (node, int(number[1]) if number else None), False

    def _describe(self, rule: Rule, line: bytes) -> Diagnosis:
        node, rank = origin_of(one_line(line, len(line) + 1))
        diagnosis = Diagnosis(
            rule.cause,
            _quote(rule, line),
            node,
            rank,
            int(rule.weight),
            likely="likely" in rule.options or (rule is _DIVERGED and self._progress.nan_points < 2),
            from_signal="sigkill" in rule.options,
        )
        blamed_node, blamed_rank = self._summary
        if blamed_rank is not None and (rank == blamed_rank or (rank is None and node in (None, blamed_node))):
            return replace(diagnosis, node=node or blamed_node, rank=blamed_rank)
        return diagnosis


def _quote(rule: Rule, line: bytes) -> str:
    """The line, or the part of a long one that holds the decisive words."""
    at = line.lower().find(rule.pieces[0]) if rule.pieces else 0
    if at > _EVIDENCE_LIMIT * 3 // 4:
        return "…" + one_line(line[at - _EVIDENCE_LIMIT // 4 :], _EVIDENCE_LIMIT - 1)
    return one_line(line, _EVIDENCE_LIMIT)
