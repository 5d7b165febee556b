"""A node and its cards at four sizes: a panel, a row, a tile and a dot."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from clusterconsole.cards.card import Card
from clusterconsole.cards.occupancy import is_idle
from clusterconsole.text import duration, plural
from clusterconsole.tui.draw.lines import Line, Span, box, cell, fit, joined, merged, restyled, wrap
from clusterconsole.tui.draw.meters import bar, level, memory_role, share, sparkline
from clusterconsole.tui.live.cards import NodeView

RunNamer = Callable[[str], str]

SIGNS: dict[str, Span] = {
    "connecting": ("·", "muted"),
    "unreachable": ("×", "bad bold"),
    "unread": ("!", "warn bold"),
    "stale": ("~", "warn"),
}
_HOT_C = 85


class Load(NamedTuple):
    """Of one card, or of several together."""

    util: float | None
    used_mib: float | None
    total_mib: float | None
    temperature_c: float | None
    power_w: float | None

    @property
    def memory(self) -> float | None:
        return share(self.used_mib, self.total_mib)


def load_of(cards: Sequence[Card]) -> Load:
    def over(combine: Callable[[list[float]], float], values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return combine(known) if known else None

    sized = [card for card in cards if card.memory_used_mib is not None] or cards
    return Load(
        share(over(fmean, (card.util_percent for card in cards)), 100),
        over(sum, (card.memory_used_mib for card in sized)),
        over(sum, (card.memory_total_mib for card in sized)),
        over(max, (card.temperature_c for card in cards)),
        over(sum, (card.power_w for card in cards)),
    )


def holder(node: NodeView, card: Card, name_of: RunNamer) -> Span:
    if card.error:
        return card.error, "bad"
    if card.health not in (None, "OK"):
        return f"health: {card.health}", "bad"
    if card.run:
        return name_of(card.run), "accent"
    if card.processes:
        found = node.holders.get(pid := card.processes[0].pid)
        whose = found and ("stale" if found.kind == "stale" else found.owner)
        return f"{whose or 'pid'} {pid}", "warn"
    idle = is_idle(card)
    return ("idle", "muted") if idle else ("in use", "warn") if idle is False else ("", "")


def status(node: NodeView) -> Line:
    """Nothing for a node whose reading is current."""
    condition = node.condition
    if condition == "fresh":
        return []
    sign, role = SIGNS[condition]
    age = f" {duration(node.age_s)}" if node.cards else ""
    return [(f"{sign} {'no reading' if condition == 'unread' else condition}{age}", role)]


def panel(node: NodeView, title: Line, width: int, height: int, name_of: RunNamer, *, is_chosen: bool) -> list[Line]:
    cards = node.cards
    kind = [(f"{len(cards)} × {cards[0].name or cards[0].kind}".replace("NVIDIA ", ""), "muted")] if cards else []
    return box(title, status(node) or kind, panel_body(node, width, name_of), width, height, is_chosen=is_chosen)


def panel_body(node: NodeView, width: int, name_of: RunNamer) -> list[Line]:
    cards, is_fresh = node.cards, node.condition == "fresh"
    digits = len(str(max((card.index for card in cards), default=0)))
    body = [
        [
            (f"{card.index:>{digits + (width > 44)}} ", "muted"),
            *_gauges(load_of([card]), node.history[card.index], width - digits - 4, is_fresh and not card.error),
            holder(node, card, name_of),
        ]
        for card in cards
    ]
    if not is_fresh:
        role = SIGNS[node.condition][1].split()[0]
        why = wrap(node.trouble, width - 3, role, (" ", "")) if node.trouble else []
        fix = wrap(node.error.fix, width - 3, "muted", (" ", "")) if node.error and node.error.fix else []
        body = [*why, *fix, *(restyled(line, "muted") for line in body)]
    return body


def row(node: NodeView, width: int, slots: int, name_of: RunNamer) -> Line:
    """All that follows the node's name."""
    if node.condition != "fresh":
        return fit(joined([status(node), [(node.trouble, "muted")] if node.trouble else []], (": ", "muted")), width)
    held = [holder(node, card, name_of) for card in node.cards]
    busy = list(dict.fromkeys(span for span in held if span[0] not in ("idle", "")))
    idle = held.count(("idle", "muted"))
    holders = [[span] for span in busy] + [[(f"{idle} idle" if busy else "idle", "muted")]] * bool(idle)
    history = (_mean(values) for values in zip(*node.history.values(), strict=False))
    gauges = _gauges(load_of(node.cards), history, width - slots - 1, True)
    return fit([*tile(node, slots), (" ", ""), *gauges, *joined(holders, (", ", "muted"))], width)


def tile(node: NodeView, slots: int) -> Line:
    """A cell a card."""
    if (condition := node.condition) != "fresh":
        return [(SIGNS[condition][0] * slots, SIGNS[condition][1])]
    cells = [SIGNS["unread"] if _is_faulty(card) else level(share(card.util_percent, 100)) for card in node.cards]
    return merged([*cells[:slots], (" " * (slots - len(cells)), "")])


def dot(node: NodeView) -> Span:
    if (condition := node.condition) != "fresh":
        return SIGNS[condition]
    if any(map(_is_faulty, node.cards)):
        return SIGNS["unread"]
    return level(share(_mean(card.util_percent for card in node.cards), 100))


def totals(nodes: Sequence[NodeView]) -> Line:
    """Only current readings count."""
    conditions: list[str] = [node.condition for node in nodes]
    cards = [card for node, each in zip(nodes, conditions, strict=True) if each == "fresh" for card in node.cards]
    load = load_of([card for card in cards if not card.error])
    idle = sum(1 for card in cards if not card.run and is_idle(card))
    parts = [[(plural(len(nodes), "node"), "bold")]]
    for condition, (sign, role) in SIGNS.items():
        parts += [[(f"{sign} {count} {condition}", role)]] if (count := conditions.count(condition)) else []
    parts += [[(f"{plural(len(cards), 'card')}, {idle} idle", "")]] if cards else []
    parts += [[(f"{load.util:.0%} load", "")]] if load.util is not None else []
    parts += [[(_watts(load.power_w), "")]] if load.power_w is not None else []
    return joined(parts)


def _is_faulty(card: Card) -> bool:
    return bool(card.error) or card.health not in (None, "OK")


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _gauges(load: Load, history: Iterable[float | None], width: int, is_current: bool) -> Line:
    """Leaves some of `width` for the holder. Bars and history shrink before any figure is left out."""
    is_roomy = width >= 60
    memory = _gib(load.used_mib) + (f"/{_gib(load.total_mib)}" if is_roomy else "")
    spare = max(4, width - (28 if is_roomy else 21) - max(6, min(26, width // 5)))
    spark = min(40, spare // 3) if spare >= 11 else 0
    bars = min(40, (spare - spark - bool(spark)) // 2)
    is_hot = (load.temperature_c or 0) >= _HOT_C
    line = [
        *bar(load.util, bars, level(load.util)[1]),
        (("-" if load.util is None else f"{load.util:.0%}").rjust(4) + " ", ""),
        *([(sparkline(history, spark) + " ", "cool")] if spark else []),
        *bar(load.memory, bars, memory_role(load.memory)),
        (cell(memory.rjust(10 if is_roomy else 4), 10 if is_roomy else 4), ""),
        (("-" if load.temperature_c is None else f"{load.temperature_c:.0f}°").rjust(4), "bad bold" if is_hot else ""),
        (_watts(load.power_w).rjust(6 if is_roomy else 5) + " ", ""),
    ]
    return line if is_current else restyled(line, "muted")


def _gib(mib: float | None) -> str:
    if mib is None:
        return "-"
    if mib >= 999 * 1024:
        return f"{mib / 1024**2:.1f}T"
    return f"{mib / 1024:.0f}G" if mib >= 9.9 * 1024 else f"{mib / 1024:.1f}G"


def _watts(power_w: float | None) -> str:
    if power_w is None:
        return "-"
    return f"{power_w:.0f}W" if power_w < 1000 else f"{power_w / 1000:.{0 if power_w >= 9950 else 1}f}kW"
