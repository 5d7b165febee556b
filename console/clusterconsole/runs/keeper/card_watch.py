"""An attempt's cards over time: their history, the peak of memory, and one that is unlike its peers."""

import asyncio
import contextlib
import time
from statistics import median

from clusterconsole.cards.card import Card, Reading
from clusterconsole.cards.reading import read_cards
from clusterconsole.runs.keeper.keeping import Keeping
from clusterconsole.runs.store.run import CardSample
from clusterconsole.runs.store.state import Attempt

_USUAL_INTERVAL_S = 2.0  # at first it is shorter, so that a brief step has a peak too
_NODES_A_SECOND = 32
_SAMPLES_IN_ELAPSED = 300  # the history thins as the attempt ages
_ODD_FOR_S = 60.0
_LEAST_PEERS = 3
_HOTTER_C = 15.0
_BUSY_PERCENT = 50.0


class CardWatch:
    def __init__(self, keeping: Keeping, attempt: Attempt) -> None:
        self.readings: dict[str, Reading] = {}
        self._keeping = keeping
        self._attempt = attempt
        self._record_at = 0.0
        self._odd_s: dict[tuple[str, int], float] = {}

    async def follow(self) -> None:
        cluster, run_id = self._keeping.cluster, self._keeping.plan.id
        names = [name for name in self._attempt.nodes if name in cluster.agents]
        interval = 0.25
        while True:
            await asyncio.sleep(interval)
            fresh = (await cluster.each(read_cards, names, seconds=5)).values
            self.readings.clear()
            self.readings.update({name: reading for name, reading in fresh.items() if not reading.stale})
            ours = [(name, card) for name, each in self.readings.items() for card in each.cards if card.run == run_id]
            self._record(ours)
            self._compare(ours, interval)
            interval = max(min(interval * 1.2, _USUAL_INTERVAL_S), len(names) / _NODES_A_SECOND)

    def _record(self, cards: list[tuple[str, Card]]) -> None:
        attempt, now = self._attempt, time.time()
        used = [card.memory_used_mib for _, card in cards if card.memory_used_mib]
        attempt.peak_memory_mib = max([*used, attempt.peak_memory_mib or 0]) or None
        if cards and now >= self._record_at:
            self._record_at = now + (now - attempt.started_at) / _SAMPLES_IN_ELAPSED
            samples = [
                CardSample(round(now, 1), name, c.index, c.util_percent, c.memory_used_mib, c.temperature_c, c.power_w)
                for name, c in cards
            ]
            with contextlib.suppress(OSError):
                self._keeping.run.append_cards(attempt, samples)

    def _compare(self, cards: list[tuple[str, Card]], interval: float) -> None:
        odd = oddities([(name, card) for name, card in cards if card.kind != "cpu"])
        self._odd_s = {where: self._odd_s.get(where, 0) + interval for where in odd}
        lasting = [
            f"{name} card {index} {how}" for (name, index), how in odd.items() if self._odd_s[name, index] >= _ODD_FOR_S
        ]
        self._keeping.warn("cards", "; ".join(lasting[:4]) or None)


def oddities(cards: list[tuple[str, Card]]) -> dict[tuple[str, int], str]:
    """How each card that stands out does so. The words hold no figure, so that a warning stays the same."""

    def typical(field: str) -> float | None:
        values: list[float] = [value for _, card in cards if (value := getattr(card, field)) is not None]
        return median(values) if len(values) >= _LEAST_PEERS else None

    util, heat, power = typical("util_percent"), typical("temperature_c"), typical("power_w")
    are_busy = util is not None and util >= _BUSY_PERCENT
    found = {}
    for name, card in cards:
        if are_busy and util and card.util_percent is not None and card.util_percent < util / 2:
            found[name, card.index] = "is less than half as busy as its peers"
        elif heat and card.temperature_c and card.temperature_c > heat + _HOTTER_C:
            found[name, card.index] = f"runs over {_HOTTER_C:g} °C hotter than its peers"
        elif are_busy and power and card.power_w and card.power_w < power / 2:
            found[name, card.index] = "draws less than half the power of its peers"
    return found
