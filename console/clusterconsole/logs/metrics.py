"""Training metrics from ordinary log lines."""

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from clusterconsole.errors import UsageError
from clusterconsole.logs.fields import COUNTS, Convert
from clusterconsole.logs.labels import WEAK
from clusterconsole.logs.layouts import Kind, Layout, layouts_of, may_hold_figures
from clusterconsole.logs.shapes import LONG_LINE, ShapeCache, split, without_escapes
from clusterconsole.logs.templates import WIDTH, Template
from clusterconsole.logs.timeline import Point as Point
from clusterconsole.logs.timeline import Timeline

_HEX_DIGITS = b"0abcdef"
_UNROUNDED = re.compile(rb"\.\d{10}")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf)", re.IGNORECASE)


class _Plan(NamedTuple):
    """A layout, cut down to what reading a line needs."""

    kind: Kind
    fields: tuple[tuple[str, slice, Convert], ...]
    counter: Hashable  # tells apart the step counters of one log: a bar, the engine's, the script's
    start: int


class MetricReader:
    """Turns chunks of whole lines into points. `custom` maps names to regexes whose group 1 is the value."""

    def __init__(self, custom: Mapping[str, str] | None = None) -> None:
        self._custom = {name: _compile(name, pattern) for name, pattern in (custom or {}).items()}
        self._plans = ShapeCache(self._plan)
        self._hinting = ShapeCache(may_hold_figures)
        self._templates = ShapeCache(self._template)
        self._well_labelled: set[str] = set()
        self._timeline = Timeline()
        self._bar_total: float | None = None  # of the bar taken for the training bar
        self._bar_done = True
        self._bar_was_preparation = False  # it seems: it had no name, and ended before any loss was printed
        self._rival_total: float | None = None  # of the latest bar, if it was plain and was turned away

    @property
    def last(self) -> Point:
        """The latest value of each metric."""
        return self._timeline.last

    @property
    def advances(self) -> int:
        """How often the job has moved forward, in training or otherwise. Repeats do not count."""
        return self._timeline.advances

    def feed(self, chunk: bytes, stream: Hashable = None) -> list[Point]:
        """New and amended points. Naming the `stream` tells a lagging rank from a counter that began again."""
        timeline, plans, custom, training = self._timeline, self._plans, self._custom, Kind.TRAINING
        timeline.begin(stream)
        for line, shape in zip(*split(chunk), strict=True):
            own = self._own_metrics(line) if custom else None
            found = plans.get(shape)
            if found is None:
                line, found = self._learn(line, shape)
            if own and not found:
                found = (_Plan(training, (), None, 0),)
            for kind, fields, counter, start in found:
                point = {}
                for key, where, convert in fields:
                    point[key] = convert(line[where])
                if own:
                    point.update(own)
                if kind is not training:
                    self._take_other(kind, point, counter, line[start:])
                elif "step" in point:
                    if self._bar_was_preparation and "loss" in point:
                        self._forget_bar(point)
                    timeline.add_step(point, counter)
                else:
                    self._take_stepless(point, line[start:])
        return timeline.changes

    def _learn(self, line: bytes, shape: bytes) -> tuple[bytes, tuple[_Plan, ...]]:
        words = shape.translate(None, _HEX_DIGITS)  # ids and addresses give chatter ever new shapes
        if not (self._hinting[words] if words in self._hinting else self._hinting.learn(words, line)):
            return line, ()
        if len(line) > LONG_LINE and (known := self._templates.of_outline(line)):
            template, plans = known
            if columns := template.columns(line):
                return columns, plans
        return line, self._plans.learn(shape, line)

    def _template(self, line: bytes) -> tuple[Template, tuple[_Plan, ...]] | None:
        """For a training line with numbers of many lengths, and the plan for reading its columns."""
        plans = self._plan(line) if _UNROUNDED.search(line) else ()
        if len(plans) != 1 or plans[0].kind is not Kind.TRAINING:
            return None
        fields = sorted(plans[0].fields, key=lambda field: field[1].start)
        template = Template(line, [(where, key in COUNTS) for key, where, _ in fields])
        moved = ((key, slice(at * WIDTH, (at + 1) * WIDTH), convert) for at, (key, _, convert) in enumerate(fields))
        return template, (plans[0]._replace(fields=tuple(moved), start=0),)

    def _forget_bar(self, point: Point) -> None:
        if point["step"] + 1 < self.last.get("step", 0):
            self._timeline.start_over()
            self._bar_total = None
        self._bar_was_preparation = False

    def _take_stepless(self, point: Point, text: bytes) -> None:
        if self._rival_total and "loss" in point and "loss" not in self.last:
            self._bar_total = self._rival_total  # losses are printed under the training bar
            self._timeline.start_over()
            self._rival_total = None
        self._timeline.add_stepless(point, text)

    def _take_other(self, kind: Kind, point: Point, counter: Hashable, text: bytes) -> None:
        if kind is Kind.ASIDE:
            self._timeline.add_aside(point, text)
        elif kind is Kind.TRAINING_BAR or (kind is Kind.PLAIN_BAR and self._is_training_bar(point)):
            total = point.get("total_steps")
            if (
                total not in (self._bar_total, self.last.get("total_steps"))
                and "step" in self.last
                and "loss" not in self.last
            ):
                self._timeline.start_over()
            self._bar_total, self._bar_done, self._rival_total = total, point["step"] == total, None
            self._bar_was_preparation = self._bar_done and kind is Kind.PLAIN_BAR and "loss" not in self.last
            self._timeline.add_step(point, counter)
        else:
            self._rival_total = point.get("total_steps") if kind is Kind.PLAIN_BAR else None
            self._timeline.add_other_bar(point["step"], point.get("total_steps"))

    def _is_training_bar(self, point: Point) -> bool:
        """Hugging Face names neither its training bar nor its evaluation bar: only their totals differ."""
        total = point.get("total_steps")
        if total is None:
            return False
        if total == self._bar_total:
            return True
        last = self.last
        if "loss" not in last:
            return self._bar_done or total > (self._bar_total or 0)
        if self._bar_total is None and "step" in last:
            is_in_step = point["step"] > 1 and abs(point["step"] - last["step"]) <= max(1, last["step"] / 20)
            return is_in_step or total == last.get("total_steps")
        return self._bar_total is None or (total > self._bar_total and point["step"] > self._bar_total)

    def _plan(self, line: bytes) -> tuple[_Plan, ...]:
        plans = (self._cut_down(layout, line) for layout in layouts_of(line))
        return tuple(plan for plan in plans if plan.fields)

    def _cut_down(self, layout: Layout, line: bytes) -> _Plan:
        kind, fields = layout
        if kind is not Kind.OTHER_BAR:
            good = {key for key, field in fields.items() if field.rank > WEAK}
            if kind is Kind.PLAIN_BAR:
                good -= {"step", "total_steps"}
            if not good <= self._well_labelled:
                self._well_labelled |= good
                self._plans.clear()  # they may hold weak fields that have now met their better
                self._templates.clear()
            fields = {
                key: field for key, field in fields.items() if field.rank > WEAK or key not in self._well_labelled
            }
        if kind is Kind.TRAINING and fields.keys() <= {"eval_loss", "epoch", "total_steps"}:
            kind = Kind.ASIDE
        start = min((field.where.start for field in fields.values()), default=0)
        counter = "bar"
        if kind is Kind.TRAINING and "step" in fields:
            before = line[: fields["step"].where.start].translate(None, b"0123456789 ")
            counter = before[-12:].decode(errors="replace")
        return _Plan(kind, tuple(field[:3] for field in fields.values()), counter, start)

    def _own_metrics(self, line: bytes) -> Point:
        text = without_escapes(line).decode(errors="replace")
        point: Point = {}
        for name, pattern in self._custom.items():
            match = pattern.search(text)
            number = _NUMBER.match((match[1] or "").replace(",", "").strip()) if match else None
            if number and name not in ("step", "total_steps"):
                point[name] = float(number[0])
            elif number and number[0].isdecimal():
                point[name] = int(number[0][:18])
        return point


def _compile(name: str, pattern: str) -> re.Pattern[str]:
    fix = "Write a regular expression whose first group is the value, such as 'acc=([0-9.]+)'."
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"metric {name}: {error}", fix) from None
    if not compiled.groups:
        raise UsageError(f"metric {name}: the pattern has no group", fix)
    return compiled
