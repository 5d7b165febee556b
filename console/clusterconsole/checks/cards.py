"""cards: choosing a node's cards, and comparing them across nodes."""

from collections.abc import Collection, Iterable, Mapping
from itertools import count, islice
from typing import NamedTuple

from clusterconsole.cards.card import Card
from clusterconsole.checks import health
from clusterconsole.checks.facts import Survey
from clusterconsole.checks.finding import Finding, or_pass
from clusterconsole.checks.health import numbered
from clusterconsole.checks.majority import odd_ones
from clusterconsole.checks.obstacles import grouped, held_by_runs, obstacle_to, rival_for, too_few
from clusterconsole.spec.job import Step
from clusterconsole.spec.node import Node
from clusterconsole.spec.placement import VISIBLE_DEVICES, Seat
from clusterconsole.text import one_line, plural, size

_ASK_LESS = "Correct `per_node`, `cards` or the node's `slots`, or leave the node out with --exclude."


class Choice(NamedTuple):
    findings: list[Finding]
    ranks: int | None
    kind: str | None = None
    cards: tuple[int, ...] = ()


def stated_ranks(step: Step, node: Node) -> int | None:
    return step.per_node or (len(step.cards) if isinstance(step.cards, tuple) else node.slots)


def choose(survey: Survey, step: Step, run: str, judge: bool = True, shared: Collection[int] = ()) -> Choice:
    """`shared` are cards that another entry for the same machine has been given: they are taken last."""
    kind, stated = survey.kind, stated_ranks(step, survey.node)
    ranks = stated or (1 if kind in ("cpu", None) else len(survey.reading.cards))
    named = step.cards if isinstance(step.cards, tuple) else ()
    if step.cards == "none":
        return Choice([], ranks)
    if kind is None or (judge and (survey.reading.stale or survey.reading.error)):
        if judge or not stated:
            return Choice([_unread(survey)], stated)
        return _choose_blind(survey, run, stated, named or tuple(range(stated)))
    if kind == "cpu":
        return _choose_slots(survey, step, run, ranks, judge)
    present = {card.index: card for card in survey.reading.cards}
    if shortage := _shortage(present, named, ranks):
        return Choice([Finding(survey.name, "cards", "fail", shortage, _ASK_LESS)], ranks, kind)
    pool = [present[index] for index in named] or list(present.values())
    obstacles = {card.index: found for card in pool if (found := obstacle_to(survey, card, step, run))}
    claimed = held_by_runs(survey, kind, present, run)
    pool.sort(key=lambda card: (card.index in claimed, card.index in obstacles, card.index in shared))
    taken = pool[: len(named) or ranks]
    # Ascend's list of visible devices must ascend; elsewhere the user's order is the order of ranks.
    chosen = named if named and kind != "ascend" else tuple(sorted(card.index for card in taken))
    in_the_way = {index: found for index, found in obstacles.items() if judge or index in claimed}
    if in_the_way.keys() & chosen:
        return Choice(too_few(survey.name, in_the_way, len(taken), len(pool), "card"), ranks, kind, chosen)
    problems = [*health.warnings(survey, taken), *_unmeasured(survey, taken, step)]
    for index, found in obstacles.items():
        if not found.busy and found.cause == "hardware_fault":
            problems.append(Finding(survey.name, "cards", "warn", f"card {index}: {found.text}; not used", found.fix))
    message = f"{len(taken)} x {taken[0].name or kind} free: {numbered('card', chosen)}"
    return Choice(or_pass(problems, survey.name, "cards", message), ranks, kind, chosen)


def overview(survey: Survey) -> list[Finding]:
    """With no job: faults fail, strangers on a card are worth a warning, and our own runs are neither."""
    cards, kind = survey.reading.cards, survey.kind
    if kind is None or survey.reading.stale or survey.reading.error:
        return [_unread(survey)]
    if kind == "cpu":
        return [Finding(survey.name, "cards", "pass", f"no accelerator; {plural(len(cards), 'CPU slot')}")]
    problems = health.warnings(survey, cards)
    if shortage := _shortage({card.index: card for card in cards}, (), survey.node.slots or 0):
        problems.append(Finding(survey.name, "cards", "fail", shortage, _ASK_LESS))
    obstacles = {card.index: found for card in cards if (found := obstacle_to(survey, card, Step("", "shell"), ""))}
    strange = {i: found for i, found in obstacles.items() if not (found.busy and rival_for(survey, kind, i, ""))}
    for found, indexes in grouped(strange).items():
        message = f"{numbered('card', indexes)}: {found.text}"
        problems.append(
            Finding(survey.name, "cards", "warn" if found.busy else "fail", message, found.fix, found.cause)
        )
    message = f"{len(cards)} x {cards[0].name or kind}, {len(cards) - len(obstacles)} free"
    return or_pass(problems, survey.name, "cards", message)


def compare(surveys: Iterable[Survey], step: Step | None) -> list[Finding]:
    """The ranks of one process group need one kind of card, and a card that has dropped out is easily missed."""
    if step is None or step.cards == "none" or step.launcher not in ("deepspeed", "torchrun"):
        return []
    kinds = {survey.name: survey.kind for survey in surveys}
    if odd := odd_ones(kinds):
        if len(odd) == len(kinds):  # with no majority, suspect a missing driver
            odd = [each for each in odd if each.value == "cpu"] or odd
        fix = "If the node has cards, repair its driver; otherwise leave it out with --exclude."
        return [Finding(each.node, "cards", "fail", f"the cards are {each.contrast}", fix) for each in odd]
    counts = {s.name: str(len(s.reading.cards)) for s in surveys if not stated_ranks(step, s.node) and kinds[s.name]}
    fix = "If a card has dropped out, have the node looked at; if not, set `per_node` or the node's `slots`."
    odd = [each for each in odd_ones(counts) if int(each.value) < int(each.usual) and kinds[each.node] != "cpu"]
    return [Finding(each.node, "cards", "warn", f"the number of cards is {each.contrast}", fix) for each in odd]


def judge_visible(seat: Seat, env: Mapping[str, str]) -> list[Finding]:
    """A job that picks its own cards would use ones that were neither checked nor claimed."""
    variable = VISIBLE_DEVICES.get(seat.kind or "", "")
    value = env.get(variable)
    if not seat.cards or value is None or set(value.split(",")) == set(map(str, seat.cards)):
        return []
    message = f"the job sets {variable}={one_line(value, 60)}, but it is given {numbered('card', seat.cards)}"
    return [Finding(seat.node, "cards", "warn", message, f"Choose them with `cards: [...]` instead of {variable}.")]


def _choose_blind(survey: Survey, run: str, ranks: int, indexes: tuple[int, ...]) -> Choice:
    """With --no-check, the job's word is taken for cards that cannot be read."""
    kind = survey.reading.kind
    held = held_by_runs(survey, kind or "", indexes, run)
    findings = too_few(survey.name, held, len(indexes), len(indexes), "card") if held else []
    return Choice(findings, ranks, kind, indexes if kind else ())


def _choose_slots(survey: Survey, step: Step, run: str, ranks: int, judge: bool) -> Choice:
    """Only a node with `slots` ever runs out of them. A job with more ranks than slots takes the whole node."""
    room = survey.node.slots and max(survey.node.slots, ranks)
    named = step.cards if isinstance(step.cards, tuple) and len(step.cards) >= ranks else ()
    pool = named or (range(room) if room else count())
    wanted = len(named) or ranks
    chosen = tuple(islice((index for index in pool if not rival_for(survey, "slot", index, run)), wanted))
    if len(chosen) < wanted:
        held = held_by_runs(survey, "slot", pool, run)
        return Choice(too_few(survey.name, held, wanted, len(held) + len(chosen), "CPU slot"), ranks, "cpu")
    problems = []
    needed, available = (step.needs.card_memory_mib or 0) << 20, survey.machine.ram_available
    if judge and available is not None and needed > available:
        message = f"no accelerator was found, and `card_memory` of {size(needed)} is more than the free RAM"
        fix = "If the node has cards, repair its driver; otherwise lower `needs.card_memory`."
        problems.append(Finding(survey.name, "cards", "fail", message, fix, "device_oom"))
    message = f"no accelerator: {plural(ranks, 'rank')} on the CPU"
    return Choice(or_pass(problems, survey.name, "cards", message), ranks, "cpu", chosen)


def _unread(survey: Survey) -> Finding:
    message = f"the cards cannot be read: {survey.reading.error or 'the driver has not answered'}"
    is_pending = survey.reading.stale or not survey.reading.error
    fix = "Try nvidia-smi, npu-smi or rocm-smi on the node; a job that uses no card can say `cards: none`."
    return Finding(survey.name, "cards", "unknown" if is_pending else "fail", message, fix)


def _shortage(present: Mapping[int, Card], named: tuple[int, ...], ranks: int) -> str | None:
    if absent := [index for index in named if index not in present]:
        return f"there is no {numbered('card', absent)}: the node has {plural(len(present), 'card')}"
    if ranks > len(named or present):
        return f"{ranks} cards are needed, but {'`cards` names' if named else 'the node has'} {len(named or present)}"
    return None


def _unmeasured(survey: Survey, cards: list[Card], step: Step) -> list[Finding]:
    blind = [card for card in cards if card.memory_used_mib is None]
    if unseen := [card.index for card in blind if step.needs.card_memory_mib or card.processes is None]:
        message = f"{numbered('card', unseen)}: the driver does not say how much memory is free"
        return [Finding(survey.name, "cards", "warn", message, "Make sure yourself that nothing else is using it.")]
    return []
