import pytest

from clusterconsole.cards.card import Card, CardProcess
from clusterconsole.cards.occupancy import free_memory_mib, is_idle


@pytest.mark.parametrize(
    ("kind", "used", "total", "processes", "idle"),
    [
        ("nvidia", 600, 81920, (), True),
        ("nvidia", 3400, 81920, (), False),
        ("nvidia", 4, 81920, (CardProcess(1),), False),
        ("nvidia", None, None, (), True),
        ("nvidia", None, None, None, None),
        ("ascend", 3400, 65536, (), True),
        ("ascend", 5300, 131072, None, True),
        ("ascend", 9800, 32768, (), False),
        ("amd", 290, 196592, (), True),
        ("cpu", 0, 16000, (), True),
    ],
)
def test_idle_allows_for_what_each_vendor_keeps(kind, used, total, processes, idle):
    assert is_idle(Card(0, kind, memory_used_mib=used, memory_total_mib=total, processes=processes)) is idle


def test_old_figures_say_nothing():
    assert is_idle(Card(0, "nvidia", memory_used_mib=0, processes=(), error="no answer")) is None


def test_free_memory_is_the_drivers_own_figure_where_it_has_one():
    assert free_memory_mib(Card(0, "nvidia", memory_used_mib=1, memory_total_mib=10, memory_free_mib=7)) == 7
    assert free_memory_mib(Card(0, "ascend", memory_used_mib=1, memory_total_mib=10)) == 9
    assert free_memory_mib(Card(0, "nvidia")) is None
