"""Whether a card is free for a new run."""

from clusterconsole.cards.card import Card

# What a card holds with nothing running. NVIDIA's allows for a desktop, and for older drivers that count what they
# reserve as used. An Ascend chip keeps about 3 GB for itself, and a 950 about 5 GB.
_RESTING_MIB = {"nvidia": 1024, "amd": 1024, "ascend": 4096}
_RESTING_SHARE = {"nvidia": 0.02, "amd": 0.02, "ascend": 0.07}


def resting_memory_mib(card: Card) -> int:
    """The most memory that is in use on this card when it is idle."""
    share = _RESTING_SHARE.get(card.kind, 0.0) * (card.memory_total_mib or 0)
    return max(_RESTING_MIB.get(card.kind, 0), int(share))


def free_memory_mib(card: Card) -> int | None:
    if card.memory_free_mib is not None:
        return card.memory_free_mib
    if card.memory_total_mib is None or card.memory_used_mib is None:
        return None
    return max(0, card.memory_total_mib - card.memory_used_mib)


def is_idle(card: Card) -> bool | None:
    """Whether nothing is using it, whoever has claimed it; None when the reading cannot tell.

    Memory counts as well as processes, since a card can be full with none listed, as from inside a container.
    """
    if card.error:
        return None
    if card.processes:
        return False
    if card.memory_used_mib is None:
        return None if card.processes is None else True
    return card.memory_used_mib <= resting_memory_mib(card)
