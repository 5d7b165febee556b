"""One accelerator, or one CPU slot, at one moment. What was not observed is None."""

from typing import Literal

from msgspec import Struct

Kind = Literal["nvidia", "ascend", "amd", "cpu"]


class CardProcess(Struct, frozen=True):
    pid: int
    memory_mib: int | None = None


class Card(Struct, frozen=True):
    index: int
    kind: Kind
    name: str | None = None
    health: str | None = None  # the vendor's word
    util_percent: float | None = None
    memory_used_mib: int | None = None
    memory_total_mib: int | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    processes: tuple[CardProcess, ...] | None = None
    power_limit_w: float | None = None
    run: str | None = None  # the run that has claimed it
    error: str | None = None  # why this card could not be read


class Reading(Struct, frozen=True):
    """A node's cards."""

    cards: tuple[Card, ...] = ()
    error: str | None = None  # why the vendor's tool gave nothing new
    age_s: float = 0.0
    stale: bool = False

    @property
    def pids(self) -> list[int]:
        """What the driver says holds its cards. These may be pids of another PID namespace."""
        held = (card for card in self.cards if card.kind != "cpu")
        return sorted({process.pid for card in held for process in card.processes or ()})
