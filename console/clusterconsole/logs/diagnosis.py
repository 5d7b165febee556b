"""The first cause of a failure, from a log."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from clusterconsole.logs.clues import Clue, Clues, Signpost, is_class_like
from clusterconsole.logs.origins import origin_of
from clusterconsole.logs.progress import Progress
from clusterconsole.logs.rules import Rule, Weight
from clusterconsole.logs.shapes import ShapeCache, split, without_escapes
from clusterconsole.text import one_line

_EXCEPTION = Rule("user_exception", Weight.EXCEPTION)
_TRACEBACK = Rule("unknown", Weight.EXIT)
_ENDED = Rule("unknown", Weight.EXIT)
_DIVERGED = Rule("nan_loss", Weight.SUSPECT)
_FRAME = re.compile(rb'File "[^"]{1,400}", line \d')
_TOP_FRAME = re.compile(rb"in (?:<module>|_run_module_as_main|_bootstrap|_wrap|main|wrapper)")
# An exception that only carries another from a worker. The real one follows the worker's frames.
_WRAPPER = re.compile(rb"(?:RayTaskError\(|Caught )(\w+)(?:\)| in (?:DataLoader worker|replica|pin memory))")
_ACCOMPANIED = frozenset({"accompanied"})
_FAILED_BY_ITSELF = re.compile(rb"(?:exitcode:|return code =|exit code) (?:[12]|-6)\b")
_CONTEXT_LINES = 16
_FRAME_LINES = 3  # its place, its source and the carets under that
_MESSAGE_LINES = 2
_EVIDENCE_LIMIT = 400
_WRAPPER_LIMIT = 160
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
    wrapper: bytes = b""


def first_cause(diagnoses: Iterable[Diagnosis | None]) -> Diagnosis | None:
    """The weightiest diagnosis; of equals, the first."""
    return max(filter(None, diagnoses), key=lambda diagnosis: diagnosis.weight, default=None)


class Diagnoser:
    """Reads one stream or file, as chunks of whole lines."""

    def __init__(self) -> None:
        self._clues = Clues()
        self._class_like = ShapeCache(is_class_like)
        self._progress = Progress()
        self._findings: dict[Weight, _Finding] = {}  # the first of each weight since training last went on
        self._outlived: _Finding | None = None
        self._before: list[bytes] = []
        self._pending: Signpost | None = None
        self._last_raised: bytes | None = None
        self._finished = False
        self._forced = False
        self._failed_by_itself = False
        self._in_summary = False
        self._summary: tuple[str | None, int | None] = (None, None)

    def feed(self, chunk: bytes) -> None:
        lines, shapes = split(chunk)
        distinct = set(shapes)
        clues = self._clues.of(distinct)
        has_frames = b'File "' in chunk or any(map(_FRAME.search, self._before[-_FRAME_LINES:]))
        class_like = self._class_like.of(distinct) if has_frames else {}
        lines[:0] = self._before
        start = len(self._before)
        if clues or class_like:
            for at, shape in enumerate(shapes, start):
                clue = clues.get(shape)
                if shape in class_like and self._ends_a_traceback(lines[max(0, at - _FRAME_LINES) : at]):
                    clue = replace(clue or Clue(), raised=True)
                if clue:
                    self._go_on(lines[start:at])
                    start = at + clue.raised
                    self._read(clue, lines[at], lines[max(0, at - _CONTEXT_LINES) : at])
        self._go_on(lines[start:])
        self._before = lines[-_CONTEXT_LINES:]

    def result(self) -> Diagnosis | None:
        """The diagnosis so far; None for a healthy log."""
        findings = list(self._findings.values())
        if not any(held.rule.stands_alone for held in findings):
            findings = []
        if self._finished and all(held.rule is _TRACEBACK or held.rule.weight is Weight.FOLLOW_ON for held in findings):
            findings = []  # ranks part untidily at the end
        late = self._outlived
        if late and findings and all(held.rule.weight <= Weight.HINT for held in findings):
            findings += [late] if self._failed_by_itself or late.rule.weight is Weight.KILL else []
        if self._progress.diverged and self._progress.nan_line:
            findings.append(_Finding(_DIVERGED, self._progress.nan_line, 0, 0))
        return first_cause(map(self._describe, findings))

    def _go_on(self, lines: list[bytes]) -> None:
        if not lines:
            return
        progress = self._progress
        score = progress.score
        progress.feed(lines, is_awaited=bool(self._findings or self._outlived or self._finished))
        self._finished &= progress.score == score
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
        if strongest.rule.weight > Weight.HINT and strongest.rule.stands_alone:
            self._outlived = strongest
        self._pending, self._forced, self._failed_by_itself, self._summary = None, False, False, (None, None)

    def _read(self, clue: Clue, raw: bytes, before: list[bytes]) -> None:
        line = without_escapes(raw)
        if clue.signpost:
            self._follow(clue.signpost, line)
        if not clue.raised and before and b"    " in line and _FRAME.search(before[-1]):
            return  # a traceback is quoting source code
        # An exception's message may run on for a few lines.
        rule = _first_match(clue, line, before, clue.raised or self._last_raised in before[-_MESSAGE_LINES:])
        wrapper = b""
        if clue.raised:
            rule = rule or _EXCEPTION
            pending, self._pending = self._pending, None
            since_last = before[before.index(self._last_raised) :] if self._last_raised in before else before
            if pending is Signpost.IGNORED or _was_logged_as_warning(since_last):
                self._findings = {
                    weight: held for weight, held in self._findings.items() if held.rule is not _TRACEBACK
                }
                if pending is not Signpost.IGNORED:
                    self._last_raised = raw
                    self._note(replace(rule, weight=min(rule.weight, Weight.HINT), options=_ACCOMPANIED), line)
                elif {"warned", "accompanied"} <= rule.options:
                    self._note(rule, line)
                return
            wrapper = self._unwrap(line)
            self._last_raised = raw
            if pending is Signpost.CHAINED and rule is _EXCEPTION:
                self._findings.pop(Weight.EXCEPTION, None)
        if rule is None or ("not_after_timeout" in rule.options and Weight.TIMEOUT in self._findings):
            return
        if self._forced and "sigkill" in rule.options:
            rule = _ENDED
        if rule.weight is Weight.EXIT and _FAILED_BY_ITSELF.search(line):
            self._failed_by_itself = True
        self._note(rule, line, wrapper)

    def _unwrap(self, line: bytes) -> bytes:
        """The last exception, if it only carried the one that has now come. It is no longer a finding itself."""
        wrapper = without_escapes(self._last_raised or b"")
        carried = _WRAPPER.search(wrapper)
        if not carried or carried[1] not in line:
            return b""
        self._findings = {weight: held for weight, held in self._findings.items() if held.line != wrapper}
        return wrapper

    def _ends_a_traceback(self, last: list[bytes]) -> bool:
        return bool(self._findings) and self._last_raised not in last and any(map(_FRAME.search, last))

    def _note(self, rule: Rule, line: bytes, wrapper: bytes = b"") -> None:
        held = self._findings.get(rule.weight)
        if held is None or (
            rule is not _TRACEBACK and (held.rule is _TRACEBACK or rule.stands_alone > held.rule.stands_alone)
        ):
            progress = self._progress
            self._findings[rule.weight] = _Finding(rule, line, progress.score, progress.sound_losses, wrapper)

    def _follow(self, signpost: Signpost, line: bytes) -> None:
        node, rank = self._summary
        if signpost in (Signpost.IGNORED, Signpost.CHAINED):
            self._pending = signpost
        elif signpost is Signpost.TRACEBACK and self._pending is not Signpost.IGNORED:
            self._note(_TRACEBACK, line)
        elif signpost is Signpost.MENTIONED and self._pending is Signpost.IGNORED:
            self._pending = None
        elif signpost is Signpost.FINISHED and not self._failed_by_itself:
            self._finished = True
            if self._findings:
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

    def _describe(self, finding: _Finding) -> Diagnosis:
        rule, line, wrapper = finding.rule, finding.line, finding.wrapper
        node, rank = origin_of(one_line(wrapper or line, len(wrapper or line) + 1))
        lead = one_line(wrapper, _WRAPPER_LIMIT) + " … " if wrapper else ""
        diagnosis = Diagnosis(
            rule.cause,
            lead + _quote(rule, line),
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


def _was_logged_as_warning(before: list[bytes]) -> bool:
    """A fatal traceback may follow a warning too, but it starts at the top of the program."""
    start = next((at for at in range(len(before) - 2, 0, -1) if b"Traceback (most" in before[at]), None)
    return start is not None and b"WARNING" in before[start - 1] and not _TOP_FRAME.search(before[start + 1])


def _first_match(clue: Clue, line: bytes, before: list[bytes], in_exception: bool) -> Rule | None:
    lower = line.lower()
    for rule in clue.rules:
        if (in_exception or "raised" not in rule.options) and rule.matches(lower):
            context = b"\n".join([*before, line]).lower() if rule.near else b""
            if not rule.near or any(word in context for word in rule.near):
                return rule
    return None


def _quote(rule: Rule, line: bytes) -> str:
    """The line, or the part of a long one that holds the decisive words."""
    at = line.lower().find(rule.pieces[0]) if rule.pieces else 0
    if at > _EVIDENCE_LIMIT * 3 // 4:
        return "…" + one_line(line[at - _EVIDENCE_LIMIT // 4 :], _EVIDENCE_LIMIT - 1)
    return one_line(line, _EVIDENCE_LIMIT)
