import json

from hypothesis import given, settings
from hypothesis import strategies as st

from clusterconsole.cards.card import Card, CardProcess
from clusterconsole.cards.rocm_smi import parse_places, parse_report

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)

MI300 = {
    "Card Series": "N/A",
    "Device Name": "Instinct MI300X",
    "Temperature (Sensor edge) (C)": "N/A",
    "Temperature (Sensor junction) (C)": "48.0",
    "Current Socket Graphics Package Power (W)": "140.5",
    "Max Graphics Package Power (W)": "750.0",
    "GPU use (%)": "12",
    "VIS_VRAM Total Memory (B)": "1048576",
    "VRAM Total Memory (B)": str(196592 << 20),
    "VRAM Total Used Memory (B)": str((284 << 20) + 1048575),
}


def test_a_card_with_no_edge_sensor_and_a_socket_power():
    expected = Card(0, "amd", "Instinct MI300X", None, 12, 284, 196592, 48, 140.5, power_limit_w=750)
    assert parse_report(json.dumps({"card0": MI300})).cards == (expected,)


def test_a_fork_with_other_words_and_units():
    report = {"card0": {"HCU use (%)": 3.5, "vram Total Memory (MiB)": "32752", "": ""}}
    assert parse_report(json.dumps(report)).cards == (Card(0, "amd", util_percent=3.5, memory_total_mib=32752),)


def test_warnings_and_several_objects():
    system = {"Driver version": "6.8.5", "PID7": "a, b, 1, 2097152, 0, 0", "PID8": "idle, 0, 0, 0, 0"}
    text = f"WARNING: {{low power}}\n{json.dumps({'card0': MI300})}\n{json.dumps({'system': system})}\nERROR: GPU[0]"
    found = parse_report(text)
    assert (len(found.cards), found.driver_version, found.unplaced) == (1, "6.8.5", (CardProcess(7, 2),))


def test_places():
    text = "PID 5 is using 0 DRM device(s)\nPID 6 is using 2 DRM device(s):\n0 3 \n=====\n"
    assert parse_places(text) == {5: [], 6: [0, 3]}


@seeded
@given(st.dictionaries(st.integers(0, 63), st.integers(0, 1 << 40), min_size=1), st.sampled_from([str.lower, str]))
def test_cards_come_in_numeric_order_whatever_the_case_of_keys(used, case):
    text = json.dumps({f"card{number}": {"VRAM Total Used Memory (B)": str(size)} for number, size in used.items()})
    assert [card.memory_used_mib for card in parse_report(case(text)).cards] == [used[n] >> 20 for n in sorted(used)]


values = st.none() | st.floats() | st.integers() | st.text(max_size=12) | st.lists(st.integers(), max_size=1)
sections = values | st.dictionaries(st.sampled_from([*MI300, "PID3"]), values)


@seeded
@given(st.dictionaries(st.sampled_from(["card0", "card1", "system", "x"]), sections), st.integers(0, 900))
def test_any_report_whole_or_cut_short_gives_finite_figures(report, length):
    for text in (json.dumps(report), json.dumps(report)[:length]):
        assert parse_places(text) == {}
        for card in parse_report(text).cards:
            assert abs(card.power_w or 0) < float("inf")
            assert "\x1b" not in (card.name or "")
