"""What a line of a given shape can tell about a failure, before its digits and neighbours are read."""

import re
from enum import Enum, auto

from msgspec import Struct

from clusterconsole.logs.rules import Rule, Weight, has_words_of_a_rule, rules_for
from clusterconsole.logs.shapes import LONG_LINE, ShapeCache, without_escapes


class Signpost(Enum):
    """A line that changes how the next ones are read."""

    TRACEBACK = auto()
    IGNORED = auto()  # Python says that it swallowed the next exception
    MENTIONED = auto()  # an exception inside a warning, which ends one that was to be ignored
    CHAINED = auto()  # the last exception was caught, and another raised in its place
    FINISHED = auto()
    FORCED = auto()  # the launcher itself sends SIGKILL
    ROOT_CAUSE = auto()  # torchrun's summary begins
    HOST = auto()
    RANK = auto()


class Clue(Struct, frozen=True):
    rules: tuple[Rule, ...] = ()
    raised: bool = False  # the last line of a traceback
    signpost: Signpost | None = None


_SIGNPOSTS = (
    (Signpost.IGNORED, rb"exception ignored (?:in|on|while)|--- logging error ---|error in atexit|in _run_finalizers"),
    (Signpost.TRACEBACK, rb"traceback \(most recent call last\)"),
    (Signpost.CHAINED, rb"during handling of the above exception|the above exception was the direct cause"),
    (
        Signpost.FINISHED,
        rb"training (?:is |has )?(?:completed?|finished|done)\b|finished training|'train_samples_per_second'"
        rb"|`trainer.fit` stopped|exits successfully|job '[^']{1,80}' succeeded",
    ),
    (Signpost.FORCED, rb"forcefully exiting via"),
    (Signpost.ROOT_CAUSE, rb"root cause \(first observed failure\)"),
    (Signpost.HOST, rb"  host +: \S"),
    (Signpost.RANK, rb"  rank +: \d"),
)
_SIGNPOST = re.compile(b"|".join(b"(?P<%s>%s)" % (post.name.encode(), text) for post, text in _SIGNPOSTS))
# Most lines hold none of these, and are spared the regular expressions.
_SIGNPOST_WORDS = re.compile(
    rb"xcept|raceb|trainin|train_s|r\.fit|  : |succe|forcef|t cause|killed|g error|atexit|_finaliz"
)
_EXCEPTION_WORDS = re.compile(r"Error|Timeout|NotFound|Interrupt|StopIter|\.Empty|杀死".encode())
_EXCEPTION = re.compile(
    rb"(?<![\w.'\"`=/<-])(?:[A-Za-z_]\w{0,60}\.){0,8}"
    rb"(?:[A-Z_]\w{0,60}(?:Error|Exception|Timeout|NotFound)"
    rb"|Exception|KeyboardInterrupt|StopIteration|(?<=\.)(?:Error|Empty))"
    rb"(?:\(\w{1,60}\))?(?::(?!:| *\d+\.\d+\s*$)|\s*$)"
)
_CLASS_LIKE = re.compile(
    rb"(?:.{0,120}?(?:[\])|\dZ] |: ?))??(?:(?:\w{1,60}\.){1,8}[A-Z]|[A-Z][a-z]{1,30}[A-Z])\w{1,60}(?:: |$)"
)
_BOXED_SOURCE = re.compile(r"│ (?:❱| ) +\d+ ".encode())  # in a traceback drawn by rich
# Output that ends with no newline, so that an error can follow it on the same line.
_GLUED_TO = re.compile(rb"^[^\n]{0,400}?\d \[\d\d:[\d:]{2,9}[<,][^\]]{0,400}\]|warnings\.warn\(")
_BRACKETED = re.compile(rb"\[[^\[\]]{0,200}\]|\([^()]{0,200}\)")
_ARGUMENTS = re.compile(rb"\['[^\]]*")  # a command that a launcher quotes
_PROSE = re.compile(rb"[A-Za-z]{2} [a-z]{2}|\bexcept\b|\braises?\b")
_MILD = re.compile(
    rb"(?<!nccl )\bwarn(?:ing)?\b|[a-z]warning\b|nccl info|\[w\d{0,4} |\bw\d{4} \d\d:|\bdebug[\]:]"
    rb"|\bretrying\b|will retry|\bretry \d|fall(?:ing|s)?[ -]?back|\bskipping\b|\bignoring\b|be ignored|trying again"
    rb"|(?:trying|using|try) (?:another|next|port)|(?:^|[:\])|z] ?)\++ \w|/\.(?:bashrc|bash_profile|profile|zshrc):"
)
# What follows one of these has not happened; what comes before it has.
_ADVICE = re.compile(
    rb"\b(?:if (?:you|it|the|this|training)|to avoid|to prevent|in case of)\b"
    rb"|\b(?:may|might|could|can) (?:cause|lead|run)\b|\b(?:tips?|hint|note|solution|possible causes?):"
)
_SHELL_KILL = re.compile(
    rb"(?:^ ?|: ?|[|)\]] ?|\dz )(?:killed|\xe5\xb7\xb2\xe6\x9d\x80\xe6\xad\xbb)\s*$|line \d+: +\d+ killed"
)
_KILLED = Rule("host_oom", Weight.KILL, options=frozenset({"likely", "sigkill"}))
_LEAD_LIMIT = 600


class Clues(ShapeCache[Clue | None]):
    def __init__(self) -> None:
        super().__init__(self._clue_in)
        self._long_lines = ShapeCache(_has_telling_words)

    def _clue_in(self, shape: bytes) -> Clue | None:
        if not (self._long_lines.of_outline(shape) if len(shape) > LONG_LINE else _has_telling_words(shape)):
            return None
        text = _GLUED_TO.sub(b" ", without_escapes(shape))
        return None if _BOXED_SOURCE.search(text) else _study(text)


def _has_telling_words(shape: bytes) -> bool:
    if b" NCCL INFO " in shape and b"Error" not in shape and b"WARN" not in shape:
        return False  # with NCCL_DEBUG there are millions, each with its own addresses
    text = without_escapes(shape)
    lower = text.lower()
    return bool(has_words_of_a_rule(lower) or _SIGNPOST_WORDS.search(lower) or _EXCEPTION_WORDS.search(text))


def is_class_like(shape: bytes) -> bool:
    """Whether it begins as an exception does, though with a name that does not say that it is one."""
    text = without_escapes(shape)
    return bool(
        _CLASS_LIKE.match(text) and not _EXCEPTION.search(text, 0, _LEAD_LIMIT) and not _MILD.search(text.lower())
    )


def _study(text: bytes) -> Clue | None:
    lower = text.lower()
    rules = rules_for(lower)
    if len(lower) < _LEAD_LIMIT and _SHELL_KILL.search(lower):
        rules.append(_KILLED)
    exception = _EXCEPTION.search(text, 0, _LEAD_LIMIT)
    lead = text[: exception.start()] if exception else text
    if advice := _ADVICE.search(lead.lower()):
        stated = rules_for(lower[: advice.start()])
        exception, rules = None, [rule for rule in rules if rule in stated or "warned" in rule.options]
    mild = _MILD.search(_ARGUMENTS.sub(b"", lead).lower()) is not None
    quoted = exception is not None and _PROSE.search(_BRACKETED.sub(b"", lead)) is not None
    raised = exception is not None and not mild and not quoted
    mild = mild or (quoted and not re.search(rb"(?i)error|fatal|critical|exception|terminate", lead))
    rules = [rule for rule in rules if not mild or "warned" in rule.options]
    if raised and exception:  # a launcher's report may be glued to its end
        rules = [rule for rule in rules if rule.weight > Weight.EXIT or rule.pieces[0] in exception[0].lower()]
    post = _SIGNPOST.search(lower)
    signpost = Signpost[post.lastgroup] if post and post.lastgroup else None
    if mild and signpost is Signpost.TRACEBACK:
        signpost = Signpost.IGNORED
    elif mild and exception and not signpost:
        signpost = Signpost.MENTIONED
    return Clue(tuple(rules), raised, signpost) if rules or raised or signpost else None
