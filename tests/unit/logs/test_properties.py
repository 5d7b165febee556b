"""What must hold for any bytes at all, however they are cut into chunks."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clusterconsole.logs import marks
from clusterconsole.logs.causes import CAUSES
from clusterconsole.logs.diagnosis import Diagnoser
from clusterconsole.logs.metrics import MetricReader
from clusterconsole.logs.series import Series, seconds_left, steady
from tests.unit.logs.cases import load

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)

LOGS = [case.log for case in load("metrics", "failures", "healthy")]
LINES = [line for log in LOGS for line in log.splitlines(keepends=True)]
STRETCHES = [
    b"".join(b"step %d loss %s\n" % (step, b"nan" if step > turn else b"2.5") for step in range(1, 200))
    for turn in (20, 190, 999)
] + [b"gpu01:7:7 [0] NCCL INFO Channel 00\n" * 150]
SCRAPS = [b"step ", b"loss=", b"lr(1e-4):", b"/", b"1,000", b"9" * 40, b"1e999", b"nan", b"-", b".", b" ", b"0", b"%|"]
SCRAPS += [
    b" [00:01<00:02, ",
    b"1.5it/s",
    b"]",
    b"\x1b[A",
    b"\xff",
    b"\0",
    b"\r",
    b"\n",
    b"Error: ",
    b"epoch ",
    b"k ms",
]

logs = st.lists(st.sampled_from(LOGS) | st.sampled_from(LINES) | st.sampled_from(STRETCHES), max_size=6).map(b"".join)
noise = st.lists(st.sampled_from(SCRAPS) | st.binary(max_size=6) | st.sampled_from(LINES), max_size=40).map(b"".join)


def read(chunks):
    reader, series, diagnoser = MetricReader({"accuracy": r"acc=(\S+)"}), Series(10_000), Diagnoser()
    for chunk in chunks:
        series.add(reader.feed(chunk))
        diagnoser.feed(chunk)
    return reader, series.points, diagnoser.result()


def summary(chunks):
    reader, points, found = read(chunks)
    if found and found.cause == "nan_loss":
        found = found.cause  # of several NaN lines for one step, any may be quoted
    return repr((sorted(reader.last.items()), [sorted(point.items()) for point in points])), found


@seeded
@given(logs, st.sampled_from([1, 2, 7, 140]))
def test_chunking_changes_nothing(log, size):
    lines = log.splitlines(keepends=True)
    assert summary(b"".join(lines[at : at + size]) for at in range(0, len(lines), size)) == summary([log])


@seeded
@given(noise)
def test_any_bytes_give_numbers_and_printable_evidence(log):
    _, points, found = read([log])
    assert all(isinstance(value, int | float) for point in points for value in point.values())
    assert (seconds_left(points) or 0) >= 0
    assert (steady(points).it_per_s or 1) > 0
    assert marks.activity(log) in (None, "saving a checkpoint", "compiling", "evaluating")
    if found:
        assert found.cause in CAUSES
        assert found.evidence.isprintable() or not found.evidence.isascii()


@pytest.mark.timeout(60)  # one that backtracks would take hours
@pytest.mark.parametrize(
    "unit",
    [
        b"a",
        b" ",
        b"1",
        b"a.",
        b"1,",
        b"[",
        b"(",
        b": ",
        b"a/",
        b"\x1b[",
        b"loss ",
        b"1/1 [00:01, ",
        b"AaError",
        b'File "',
    ],
)
def test_a_huge_line_of_one_thing_is_read_through(unit):
    line = b"loss Error step 1 " + unit * (200_000 // len(unit)) + b" 5\n"
    reader, _, _ = read([line, b"step 7 loss 1.5\n"])
    assert reader.last["loss"] == 1.5
    assert marks.looks_like_error(line)
    assert marks.activity(line[-4000:]) is None
