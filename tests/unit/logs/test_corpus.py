"""Every log in corpus/, as it is and as launchers and platforms dress it."""

import math

import pytest

from clusterconsole.logs.diagnosis import Diagnoser
from clusterconsole.logs.metrics import MetricReader
from tests.unit.logs.cases import load

PREFIXES = [
    b"gpu7: ",
    b"[rank3]:",
    b"\x1b[36m(WorkerDict pid=12, ip=192.0.2.1)\x1b[0m ",
    b"2025-03-04T10:11:12.123456Z ",
    b"[2308] ",
    b"gpu01 r3 | ",
]
UNFINISHED_BAR = b"Loading checkpoint shards:  50%|#    | 1/2 [00:10<00:10,  1.00it/s]"
AFTERMATH = b"""\
[rank7]: RuntimeError: [pair.cc:534] Connection closed by peer [192.0.2.1]:4100
W0101 10:00:00.000 5 torch/distributed/elastic/multiprocessing/api.py:897] Sending process 8 closing signal SIGTERM
E0101 10:00:01.000 5 torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 1
Traceback (most recent call last):
  File "/env/bin/torchrun", line 8, in <module>
    sys.exit(main())
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""


def each(*names):
    return pytest.mark.parametrize("case", load(*names), ids=lambda case: case.name)


def dressed(log):
    return [log, *(b"".join(prefix + line for line in log.splitlines(keepends=True)) for prefix in PREFIXES)]


def diagnose(log):
    diagnoser = Diagnoser()
    diagnoser.feed(log)
    return diagnoser.result()


@each("metrics")
def test_metrics_are_all_found_and_none_is_made_up(case):
    expected = {key: float(value) for key, value in case.expected.items()}
    for log in dressed(case.log):
        reader = MetricReader()
        reader.feed(log)
        found = {key: value for key, value in reader.last.items() if key not in ("lap", "eval_loss")}
        assert found == pytest.approx(expected, nan_ok=True), log
    if not any(map(math.isnan, expected.values())):
        assert diagnose(case.log) is None


@each("failures")
def test_the_cause_is_found_beneath_what_surrounds_it(case):
    for log in (*dressed(case.log), UNFINISHED_BAR + case.log, case.log + AFTERMATH):
        assert diagnose(log).cause == case.words[0], log
    found = diagnose(case.log)
    assert {key: str(getattr(found, key)) for key in case.expected} == case.expected


@each("healthy")
def test_a_healthy_log_is_not_accused_and_hides_no_later_failure(case):
    for log in dressed(case.log):
        assert diagnose(log) is None, log
    crash = b'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    f()\nKeyError: 3\n'
    assert diagnose(case.log + crash).evidence == "KeyError: 3"
