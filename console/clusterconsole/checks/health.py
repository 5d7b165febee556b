"""cards: whether each is fit to train on."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from clusterconsole.cards.card import Card
from clusterconsole.checks.facts import Survey
from clusterconsole.checks.finding import Finding, Status
from clusterconsole.spec.ranges import fold
from clusterconsole.text import plural

FIX = "Have the card reset or replaced; meanwhile use other cards, or leave the node out with --exclude."
_COOLING = "Check its cooling and power supply: the slowest card sets the pace of all."
_BAD_HEALTH = ("alarm", "critical", "fault", "lost")


def fault(card: Card) -> str | None:
    """Why it must not be used."""
    if card.error:
        return f"cannot be read: {card.error}"
    if (card.health or "").lower() in _BAD_HEALTH:
        return f"its health is {card.health}"
    if card.ecc_uncorrected:
        return plural(card.ecc_uncorrected, "uncorrected ECC error")
    return "bad memory could not be retired (row remapping failed)" if card.row_remap == "failed" else None


def warnings(survey: Survey, cards: Sequence[Card]) -> list[Finding]:
    found = [
        Finding(survey.name, "cards", "warn", f"card {card.index}: {text}", fix, "hardware_fault")
        for card in cards
        if not fault(card)
        for text, fix in _doubts(card)
    ]
    # An Xid is history: the card may have been reset since. One with no card is from a card that has gone.
    used = {None, *(card.index for card in cards)}
    for xid in {(x.bus_id, x.code): x for x in survey.reading.xids or () if x.hardware and x.card in used}.values():
        where = f"the card at {xid.bus_id}" if xid.card is None else f"card {xid.card}"
        message = f"{where}: Xid {xid.code} in the last day's kernel log, {xid.meaning}"
        found.append(Finding(survey.name, "cards", "warn", message, FIX, "hardware_fault"))
    return found


def links(cards: Mapping[str, Sequence[Card]]) -> list[Finding]:
    """Ascend chips reach other nodes by ports of their own. If none at all is up, they may be joined another way."""
    status: Status = "fail" if any(card.link == "UP" for own in cards.values() for card in own) else "warn"
    down = {node: [card.index for card in own if card.link == "DOWN"] for node, own in cards.items()}
    fix = "See `hccn_tool -i N -link -g`, and check the cable and the switch port."
    return [
        Finding(node, "cards", status, f"{numbered('card', indexes)}: the network link is DOWN", fix, "hardware_fault")
        for node, indexes in down.items()
        if indexes
    ]


def numbered(noun: str, indexes: Collection[int]) -> str:
    return f"{noun}{'s' * (len(indexes) > 1)} {fold(map(str, indexes)).strip('[]')}"


def _doubts(card: Card) -> Iterator[tuple[str, str]]:
    if card.health and card.health.upper() != "OK":
        yield f"its health is {card.health}", FIX
    if card.row_remap == "pending":
        yield "bad memory is waiting to be retired (row remapping is pending)", FIX
    if card.throttle_reasons:
        yield f"it is throttled: {', '.join(card.throttle_reasons)}", _COOLING
