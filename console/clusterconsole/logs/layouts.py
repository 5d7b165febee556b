"""What kind of line this is (training, evaluation, a bar or none of those), and which fields count."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from clusterconsole.logs.fields import Field, find_fields, make_field
from clusterconsole.logs.labels import EVALUATION, PLAIN, WEAK, Meaning
from clusterconsole.logs.shapes import blank_escapes


class Kind(Enum):
    TRAINING = auto()
    ASIDE = auto()  # figures that are no progress in training: an evaluation, the planned number of steps
    TRAINING_BAR = auto()
    PLAIN_BAR = auto()  # its name does not say what it counts
    OTHER_BAR = auto()


class Layout(NamedTuple):
    kind: Kind
    fields: dict[str, Field]


_COMMON_HINTS = b"loss|step|iter|reward"
_RARE_HINTS = "/s|s/|mfu|persec|per_sec|batch=|l_grad_norm|损失".encode()
_HINTS = (*_COMMON_HINTS.split(b"|"), *_RARE_HINTS.split(b"|"))
# Prose is full of the common ones, but seldom just before a colon or a number.
_HINT_AS_LABEL = re.compile(
    rb"(?:%s)(?:[^:=]{0,40}[:=]|[^ ]{0,40}(?: [^ ]{1,12})?[^a-z]{0,40}(?:\d|nan|inf))|%s" % (_COMMON_HINTS, _RARE_HINTS)
)
_BAR = re.compile(
    rb"(?<![\w.])(?P<count>\d{1,15})(?:/(?P<total>\d{1,15})|it|/\?) \[[\d:]{4,12}(?:<[\d:?-]{1,14})?(?=[,\]])"
    rb"(?:, {1,8}(?:(?P<rate>\d{1,12}\.\d{1,6})|\?) ?(?P<unit>[a-z ]{1,20}/[a-z ]{1,20}))?(?P<postfix>[^\]]{0,2000})\]?"
)
_BYTES_BAR = re.compile(rb"(?<![\w.])(?P<count>[\d.]{1,8})[kmgt]?/[\d.]{1,8}[kmgt]? \[\d\d:")
_BAR_NAME = re.compile(rb"(?:^|: |\) |\] |\| )(?P<name>(?:(?!: |\| ).){1,80}?)(?:: *)+(?:\d{1,3}%|\||$)")
_HOST = re.compile(rb"^(?!epoch|step)[a-z][a-z._-]{0,60}\d[\w.-]{0,60}: ")  # as pdsh puts it before each line
_STEP_UNIT = re.compile(rb"(?:s/)? ?(?:it|iter|step|batch|update)(?:s|es)?(?:/s)?")
_NOT_TRAINING = re.compile(
    rb"(?<![a-z])(?:" + EVALUATION.encode() + rb"(?![a-z])|testing|predict|sanity|(?:down|up)?load|fetch|map\b"
    rb"|filter|generat|token|pars|resolv|extract|convert|process|preprocess|sav|writ|captur|compil|pack|cast"
    rb"|encod|rollout|sampling|infer|warm|scan|read|build|creat|comput|format|apply|truncat|group|shard|make"
    rb"|adding|collect|merg|index|cach|quantiz|calibrat|finding|skip|(?:train )?epochs?$|episode)"
)
_TRAINING = re.compile(rb"(?<![a-z])(?:(?:pre)?train|epoch|steps?\b|iter|fine.?tun)")
_EVALUATING = re.compile(rb"(?<![\w/.=-])" + EVALUATION.encode() + rb"(?![\w/.=-])")
_NO_PROGRESS = re.compile(
    rb"train_(?:samples|steps)_per_second|train_runtime +="
    rb"|namespace\(|arguments\(|config\(|file \".{1,300}\", line|^.{0,80}\w  +=  +\S+$"
    rb"|\b(?:final|best|lowest)[ _](?:train\w* )?loss|training (?:is )?(?:complete|finished|done)"
    rb"|wandb: |peak flops"
    rb"|(?:prompt|generation|gen|input) throughput|est\. speed"  # an inference engine, inside an RL job
)
_BOOKKEEPING = re.compile(
    rb"sav(?:e|ing)|checkpoint|resum|load|profil|error|warn|skip|wait|start"
    # A step of a set-up script, or of a model's answer:
    rb"|step [\d/]{1,9}\]?\*{0,2} ?[-:.]?\*{0,2} [a-z]{2,30}(?: [a-z]|\.\.\.|\W{0,3}$)"
)
_MEASURED = {"loss", "grad_norm", "tokens_per_s", "samples_per_s", "it_per_s", "tflops", "mfu_percent", "reward"}
_BARS_A_LINE = 64


def may_hold_figures(line: bytes) -> bool:
    return any(map(line.lower().__contains__, _HINTS))


def layouts_of(line: bytes) -> list[Layout]:
    """The line's layouts, in order: bars are often glued to each other and to the next message."""
    text = blank_escapes(line.lower())
    if not _HINT_AS_LABEL.search(text):
        return []
    return [layout for layout in _parts(text, nested=b"\x1b[A" in line) if layout]


def _parts(line: bytes, nested: bool) -> Iterator[Layout | None]:
    if b" [" not in line:
        yield _text(line, 0, len(line))
        return
    start = 0
    for bar in list(_BAR.finditer(line))[-_BARS_A_LINE:]:
        brace = line.rfind(b"}", start, bar.start()) + 1
        if brace:
            yield _text(line, start, brace)
        yield _bar(line, max(start, brace), bar, nested and not line[bar.end() :].strip())
        start = bar.end()
    if not start and (download := _BYTES_BAR.search(line)):
        yield Layout(Kind.OTHER_BAR, {"step": Field("step", slice(*download.span("count")), hash, WEAK)})
    else:
        yield _text(line, start, len(line))


def _bar(line: bytes, start: int, bar: re.Match[bytes], nested: bool) -> Layout:
    start = max(start, bar.start() - 1000)
    titled = _BAR_NAME.search(_HOST.sub(b"", line[start : bar.start()]))
    name = titled["name"].strip() if titled else b""
    fields = find_fields(line, *bar.span("postfix"))
    counts = {"step": make_field(Meaning("step"), bar, "count")}
    if bar["total"]:
        counts["total_steps"] = make_field(Meaning("total_steps"), bar, "total")
    named = find_fields(line, start, bar.start())
    fields = {**named, **fields, **counts}
    counts_epochs = name.endswith((b"epoch", b"epochs"))
    if not _STEP_UNIT.fullmatch((bar["unit"] or b"it").strip()) or (
        _NOT_TRAINING.search(name) and not (counts_epochs and "loss" in fields)
    ):
        return Layout(Kind.OTHER_BAR, counts)
    if bar["rate"]:
        key = "step_time_s" if bar["unit"].startswith(b"s/") else "it_per_s"
        fields.setdefault(key, make_field(Meaning(key, WEAK), bar, "rate"))
    if "loss" in fields or _TRAINING.search(name):
        return Layout(Kind.TRAINING_BAR, fields)
    return Layout(Kind.OTHER_BAR, counts) if nested else Layout(Kind.PLAIN_BAR, fields)


def _text(line: bytes, start: int, end: int) -> Layout | None:
    fields = find_fields(line, start, end)
    if not fields or _NO_PROGRESS.search(line[start:end]):
        return None
    if not fields.keys() & {"loss", "lr"} and "step" in fields and fields["step"].rank == WEAK:
        fields = {key: field for key, field in fields.items() if key not in ("step", "total_steps")}
    if "epoch" in fields and "step" not in fields and "step_time_s" in fields and fields["step_time_s"].rank == WEAK:
        del fields["step_time_s"]  # the time of a whole epoch
    measured = fields.keys() & _MEASURED
    last_figure = max((fields[key].where.start for key in measured & {"loss"} or measured), default=start)
    if _EVALUATING.search(line, start, last_figure) and not (
        "eval_loss" in fields and fields["eval_loss"].where.start < last_figure and "step" in fields
    ):
        loss = fields.get("eval_loss") or fields.get("loss")
        return Layout(Kind.ASIDE, {"eval_loss": loss._replace(key="eval_loss")}) if loss else None
    if "eval_loss" in fields:
        if not measured or "loss" not in fields:
            return Layout(Kind.ASIDE, {"eval_loss": fields["eval_loss"]})
        if measured == {"loss"}:  # an estimate of both losses, made while evaluating
            fields = {key: field._replace(rank=PLAIN if key == "eval_loss" else WEAK) for key, field in fields.items()}
    if measured or _is_bare_step(fields, line[start:end]):
        return Layout(Kind.TRAINING, fields)
    if "total_steps" in fields and "step" not in fields:
        return Layout(Kind.ASIDE, {"total_steps": fields["total_steps"]})
    return None


def _is_bare_step(fields: dict[str, Field], text: bytes) -> bool:
    """A step with no measurement is progress, unless the line is about something else that names a step."""
    if "step" not in fields:
        return False
    if "lr" in fields or "step_time_s" in fields:
        return True
    return not _BOOKKEEPING.search(text) and not _EVALUATING.search(text.replace(b"/", b" ").replace(b"-", b" "))
