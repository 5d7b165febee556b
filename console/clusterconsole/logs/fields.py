"""Where the labelled numbers of a line are, and how to read them."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from clusterconsole.logs.labels import PLAIN, WEAK, Meaning, meaning_of

Convert = Callable[[bytes], float]


class Field(NamedTuple):
    key: str
    where: slice
    convert: Convert
    rank: int
    total_of: slice | None = None  # the count that stands before it, in a fraction


_VALUE = re.compile(
    rb"(?=[-+.\dni])(?<![\w.])(?<!\(1e-)(?!1e-\d\d?\)[:=])(?<![\w\]]-)"
    rb"(?:(?P<clock>\d{4}-\d\d-\d\dt[\d:.]{8,18}z?|\d{1,4}(?::\d\d){1,3}(?:[.,]\d+)?(?![\d.])"
    rb"|\d{1,4}[-/]\d\d[-/]\d{1,4}|\d\d/\d\d(?= \d\d:\d\d:\d\d(?! \xe2\x80\xa2)))"
    rb"|(?P<number>[-+]?(?:(?:\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,30})(?:\.\d{1,40})?|\.\d{1,40})(?:e[-+]?\d{1,3})?"
    rb"|[-+]?(?:nan|inf)\b)(?:(?<=[nf])\.0)?(?!\.?\d)"  # Lightning prints nan.0
    rb"(?: {0,8}(?:/| of ) {0,12}(?P<total>\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?![\d.]))?)"
)
# What may stand between a label and its value: `': '`, `=[`, `:np.float64(`, `=tensor([`.
_JOINT_BACKWARDS = re.compile(rb"(?:\((?:\d\dtaolf|\d\dtni)\.pn|\(rosnet|\x9a\xbc\xef|[\s:='\"\[(#~])*")
_LABEL_BACKWARDS = re.compile(rb"(?:(?! - |  )[^|,;{}:='\"\]\t>])*")
_UNIT = re.compile(
    rb"(?P<size>[km]\b)? ?(?:(?P<time>ms|s|secs?|seconds|min|h)\b(?!/)"
    rb"|(?:% (?:\w+ )?|model_)?(?P<rate>[a-z]+/[a-z/]+|tflops|mfu|tps)\b"
    rb"(?![:=_]| *[:=]| +[\d.,]+(?:$|[ ,|]+(?![a-z]+/))))?"
)
_SIZES = {b"k": 1e3, b"m": 1e6}
_SECONDS = {b"ms": 1e-3, b"min": 60.0, b"h": 3600.0}
COUNTS = ("step", "total_steps", "epoch")
_LABEL_LIMIT = 96
_TIMESTAMP_DIGITS = 10


def find_fields(line: bytes, start: int, end: int) -> dict[str, Field]:
    """The best field for each metric in a stretch of a lower-case line."""
    best: dict[str, Field] = {}
    for field in _candidates(line, start, end):
        if field.key not in best or field.rank > best[field.key].rank:
            best[field.key] = field
    total = best.get("total_steps")
    if total and total.rank == WEAK and total.total_of not in (None, best.get("step", total).where):
        del best["total_steps"]  # it belongs to another counter
    return best


def make_field(meaning: Meaning, match: re.Match[bytes], group: str) -> Field:
    where = slice(*match.span(group))
    return Field(meaning.key, where, _converter(meaning, match[group]), meaning.rank)


def _candidates(line: bytes, start: int, end: int) -> Iterator[Field]:
    for match in _VALUE.finditer(line, start, end):
        before, start = line[max(start, match.start() - _LABEL_LIMIT) : match.start()], match.end()
        if match["clock"]:
            continue
        label = _label(before)
        meaning = meaning_of(label) if label else None
        if match["total"]:
            yield from _fraction(meaning, label, match)
            continue
        unit = _UNIT.match(line, start, end)
        assert unit
        by_unit = meaning_of(unit["rate"].decode()) if unit["rate"] else None
        if by_unit and (meaning is None or meaning.key == "step_time_s" or meaning.key == by_unit.key):
            meaning, start = by_unit, unit.end()
        elif meaning and meaning.key == "step_time_s" and unit["time"]:
            meaning, start = meaning._replace(scale=_SECONDS.get(unit["time"], 1.0)), unit.end()
        elif not label and unit["time"] == b"ms" and before.endswith(b"| "):
            meaning, start = Meaning("step_time_s", WEAK, 1e-3), unit.end()
        if meaning is None or not _is_plausible(meaning, match["number"]):
            continue
        if unit["size"] and (meaning.key.endswith("_per_s") or (unit["size"] == b"k" and meaning.key == "step_time_s")):
            meaning = meaning._replace(scale=meaning.scale * _SIZES[unit["size"]])
        yield make_field(meaning, match, "number")


def _fraction(meaning: Meaning | None, label: str, match: re.Match[bytes]) -> Iterator[Field]:
    """`step 5/100`, `epoch 1/3`, or a bare `[5/100]`, which is a step if the line has no other."""
    is_labelled = meaning is not None
    if meaning is None and (not label[-1:].isalpha() or label.endswith(("info", "train", "training", "progress"))):
        meaning = Meaning("step", WEAK)
    if meaning and _is_plausible(meaning, match["number"]):
        count = make_field(meaning, match, "number")
        yield count._replace(rank=max(count.rank, PLAIN)) if is_labelled and meaning.key == "step" else count
        if meaning.key == "step":
            yield make_field(Meaning("total_steps", meaning.rank), match, "total")._replace(total_of=count.where)


def _label(before: bytes) -> str:
    """The words that end just before a value. Reading backwards keeps this linear."""
    backwards = before[::-1]
    joint = _JOINT_BACKWARDS.match(backwards)
    assert joint
    label = _LABEL_BACKWARDS.match(backwards, joint.end())
    assert label
    return label[0][::-1].decode(errors="ignore").replace("，", " ").strip()


def _is_plausible(meaning: Meaning, text: bytes) -> bool:
    """Judged by the number's shape alone, since the answer is kept for every line of that shape."""
    if meaning.key in COUNTS:
        return text.replace(b",", b"").isdigit()
    if meaning.key == "step_time_s":
        return len(text.partition(b".")[0]) < _TIMESTAMP_DIGITS
    return not (meaning.key == "mfu_percent" and text.startswith(b"-"))  # nanoGPT's stand-in for "not yet known"


def _converter(meaning: Meaning, text: bytes) -> Convert:
    parse: Convert = int if meaning.key in COUNTS else float
    scale = meaning.scale
    if b"," in text:
        return lambda digits: parse(digits.replace(b",", b"")) * (1 if scale == 1 else scale)
    if scale == 1 or parse is int:
        return parse
    if scale < 1:
        divisor = round(1 / scale)  # dividing by 1000 gives 0.68841 where multiplying by 0.001 need not
        return lambda digits: float(digits) / divisor
    return lambda digits: round(float(digits) * scale, 9)
