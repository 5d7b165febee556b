"""NVIDIA's Xid errors in a kernel log, and which of them blame the hardware."""

import re
from collections.abc import Iterable

from clusterconsole.cards.card import Card, Xid
from clusterconsole.text import one_line

_LINE = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9A-Fa-f:.]{1,20})\): (\d{1,4})\b")
_ADDRESS = re.compile(r"([0-9a-f]+):([0-9a-f]+):([0-9a-f]+)", re.IGNORECASE)

_HARDWARE = {
    48: "an uncorrectable memory error",
    62: "a halted microcontroller",
    64: "a failure to retire bad memory",
    74: "an NVLink error",
    79: "the card fell off the bus",
    92: "a high rate of corrected memory errors",
    95: "an uncontained memory error",
    119: "the card's firmware (GSP) timed out",
    120: "an error in the card's firmware (GSP)",
    140: "an unrecovered memory error",
    143: "the card failed to initialize",
    149: "an NVLink error",
    155: "an NVLink error",
}
_OTHER = {
    13: "a program's kernel faulted",
    31: "a program used a bad address",
    43: "a program was stopped after its own fault",
    45: "a program's work was cleared away after an earlier error or a kill",
    63: "bad memory was marked for retirement",
    94: "a memory error that was contained to one program",
    154: "the driver named a recovery action for an earlier error",
}


def parse(lines: Iterable[str], cards: Iterable[Card] = ()) -> tuple[Xid, ...]:
    """One Xid a line that has one, in order. A code that we do not know accuses no hardware."""
    indexes = {_address(card.bus_id): card.index for card in cards if card.bus_id}
    indexes.pop(None, None)
    found = []
    for line in lines:
        if match := _LINE.search(line):
            bus_id, code = match[1], int(match[2])
            meaning = _HARDWARE.get(code) or _OTHER.get(code)
            hardware = code in _HARDWARE and "nonfatal" not in line.lower()
            text = one_line(line[match.start() :])
            found.append(Xid(code, bus_id, text, hardware, meaning, indexes.get(_address(bus_id))))
    return tuple(found)


def _address(bus_id: str) -> tuple[int, ...] | None:
    """The kernel and NVML pad a PCI address differently."""
    match = _ADDRESS.match(bus_id)
    return tuple(int(part, 16) for part in match.groups()) if match else None
