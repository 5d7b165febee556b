import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clusterconsole.cards.card import Card, CardProcess
from clusterconsole.cards.npu_smi import parse_info, parse_link, parse_map

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)

TRAINING = """\
| npu-smi 24.1.rc1      Version: 24.1.rc1 |
+---+---+---+
| NPU Name | Health       | Power(W) Temp(C) Hugepages-Usage(page)|
| Chip     | Bus-Id       | AICore(%) Memory-Usage(MB) HBM-Usage(MB) |
+===+===+===+
| 3  910B1 | Warning      | 301.5  61   12 / 12 |
| 0        | 0000:41:00.0 | 88   900 / 15000   60123/ 65536 |
+===+===+===+
| NPU Chip | Process id | Process name | Process memory(MB) | Process id in container |
| 3   0    | 4001       | a|b          | 56000              | 17 |
| 3   0    | 4002       |              | NA                 | NA |
"""
EDGE = """\
| NPU  Name   | Health  | Power(W) Temp(C) Hugepages-Usage(page) |
| Chip Device | Bus-Id  | AICore(%) Memory-Usage(MB) |
| 0    310    | OK      | NA   -5   15 / 15 |
| 0    0      | NA      | 4    1500 / 7500 |
| 1    310    | UNKNOWN | NA   NA   NA / NA |
| 0    1      | NA      | NA   NA / NA |
"""


def cards(text):
    return [chip.card for chip in parse_info(text).chips]


@pytest.mark.parametrize("dress", [str, lambda text: text.replace("\n", "\r\n"), "a warning\n\x1b[0m{}".format])
def test_a_training_chip(dress):
    held = (CardProcess(4001, 56000), CardProcess(4002, None))
    expected = Card(0, "ascend", "910B1", "Warning", 88, 60123, 65536, 61, 301.5, held, bus_id="0000:41:00.0")
    assert cards(dress(TRAINING)) == [expected]
    assert parse_info(dress(TRAINING)).version == "24.1.rc1"


def test_chips_with_no_bus_id_no_hbm_and_no_process_table():
    assert cards(EDGE) == [Card(0, "ascend", "310", "OK", 4, 1500, 7500, -5), Card(1, "ascend", "310", "UNKNOWN")]


def test_a_blank_figure_is_not_mistaken_for_its_neighbour():
    (card,) = cards(TRAINING.replace("301.5", ""))
    assert (card.power_w, card.temperature_c, card.memory_used_mib) == (None, None, 60123)


def test_an_empty_hbm_column_gives_way_to_the_memory_that_the_chip_has():
    (card,) = cards(TRAINING.replace("60123/ 65536", "0 / 0"))
    assert (card.memory_used_mib, card.memory_total_mib) == (900, 15000)


def test_figures_follow_their_headings():
    (card,) = cards(TRAINING.replace("Power(W) Temp(C)", "Temp(C) Power(W)"))
    assert (card.power_w, card.temperature_c) == (61, 301.5)


def test_the_map_leaves_out_controllers():
    text = "\tNPU ID  Chip ID  Chip Logic ID  Chip Name\n\t-1  0  -  Mcu\n\t4  0  0  Ascend 310P3\n\t4  1  -  Mcu\n"
    assert parse_map(text) == {(4, 0): 0}


@pytest.mark.parametrize(("text", "link"), [("link status: UP\n", "UP"), ("link status: down", "DOWN"), ("no!", None)])
def test_links(text, link):
    assert parse_link(text) == link


@st.composite
def tables(draw):
    """Any mix of the ways in which releases differ, with what it should read as."""
    split_name, hugepages, hbm, listed = (draw(st.booleans()) for _ in range(4))
    gap = " " * draw(st.integers(1, 12))
    slash = draw(st.sampled_from(["/", "/ ", " / "]))
    addresses = [
        (npu, chip)
        for npu in sorted(draw(st.sets(st.integers(0, 2400), min_size=1, max_size=4)))
        for chip in range(1 if split_name else draw(st.integers(1, 2)))
    ]
    rows = [
        [
            "NPU ID | Name" if split_name else "NPU Name",
            "Health",
            "Power(W) Temp(C)" + " Hugepages-Usage(page)" * hugepages,
        ],
        [" | " if split_name else "Chip", "Bus-Id", "AICore(%) Memory-Usage(MB)" + " HBM-Usage(MB)" * hbm],
    ]
    holders, expected = [["NPU Chip", "Process id", "Process name", "Process memory(MB)"]], []
    for index, (npu, chip) in enumerate(addresses):
        name, health = draw(st.sampled_from(["310", "910B2C"])), draw(st.sampled_from(["OK", "Critical"]))
        power, bus = draw(st.sampled_from([None, 7.5, 410.0])), draw(st.sampled_from([None, "0000:C1:00.0"]))
        util, used, pids = draw(st.integers(0, 100)), draw(st.integers(0, 131072)), draw(st.lists(st.integers(1, 9**7)))
        upper = [str(power or "-"), "40", *[f"0{slash}0"] * hugepages]
        lower = [str(util), *[f"5{slash}9"] * hbm, f"{used}{slash}131072"]
        rows.append([f"{npu} {'|' * split_name} {name}", health, gap.join(upper)])
        rows.append([" | " if split_name else str(chip), bus or "NA", gap.join(lower)])
        holders += [[f"{npu} {'' if split_name else chip}", str(pid), "python", "12"] for pid in pids]
        held = tuple(CardProcess(pid, 12) for pid in pids) if listed else None
        expected.append(Card(index, "ascend", name, health, util, used, 131072, 40, power, held, bus_id=bus))
    return "".join(f"| {f'{gap}| '.join(row)}|\n+---+\n" for row in rows + holders * listed), expected


@seeded
@given(tables())
def test_any_layout_reads_back(table):
    text, expected = table
    assert cards(text) == expected


@seeded
@given(
    st.sampled_from([TRAINING, EDGE]),
    st.integers(0, 600),
    st.integers(0, 60),
    st.text("|/ \n-:.09²NA(\x1b", max_size=20),
)
def test_damage_never_raises_or_adds_unprintable_text(text, at, cut, noise):
    damaged = text[:at] + noise + text[at + cut :]
    found = cards(damaged)
    assert [card.index for card in found] == list(range(len(found)))
    assert all(f"{card.name}{card.health}".isprintable() for card in found)
    assert all(index >= 0 for index in parse_map(damaged).values())
    assert parse_link(damaged) is None
