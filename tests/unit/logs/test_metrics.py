import pytest

from clusterconsole.errors import UsageError
from clusterconsole.logs.metrics import MetricReader
from clusterconsole.logs.series import Series, Steady, seconds_left, steady


def test_steps_repeated_by_lagging_ranks_count_once():
    reader = MetricReader()
    log = b"".join(b"step %d loss 2.%d\n" % (step, step) for step in range(1, 30))
    points = [point for rank in range(4) for point in reader.feed(log, rank)]
    assert ([point["step"] for point in points], reader.advances) == (list(range(1, 30)), 29)


def test_a_counter_that_starts_again_begins_a_lap_once_for_all_ranks():
    reader = MetricReader()
    chunks = (b"step 1 loss 3\nstep 2 loss 2\n", b"step 1 loss 1\n")
    points = [point for chunk in chunks for rank in (0, 1) for point in reader.feed(chunk, rank)]
    assert [(point.get("lap"), point["step"]) for point in points] == [(None, 1), (None, 2), (1, 1)]


def test_a_redrawn_bar_is_no_progress_but_an_evaluation_is():
    reader = MetricReader()
    reader.feed(b"Epoch 0: 5%| | 5/100 [00:05<01:35, 1.00it/s, loss=2]\r")
    reader.feed(b"Epoch 0: 5%| | 5/100 [00:50<15:00, 9.00s/it, loss=2]\r")
    assert reader.advances == 1
    reader.feed(b"Validation: 50%| | 1/2 [00:01<00:01, 1.00it/s]\r")
    assert (reader.advances, reader.last["step"]) == (2, 5)


def test_a_rank_that_prints_the_same_rate_again_is_still_advancing():
    reader = MetricReader()
    for rate in (b"1.9", b"1.9", b"2.0", b"1.9"):
        for rank in (0, 1):
            reader.feed(b"it/s: %s MFU: 41.2%%\n" % rate, rank)
    assert (reader.advances, reader.last["it_per_s"]) == (4, 1.9)


def test_evaluation_loss_is_kept_apart():
    reader = MetricReader()
    reader.feed(b"step 5 loss 2.0\n{'eval_loss': 2.5, 'eval_samples_per_second': 9.0}\n")
    assert reader.last == {"step": 5, "loss": 2.0, "eval_loss": 2.5}


def test_unrounded_floats_of_any_length_are_read_exactly():
    reader = MetricReader()
    for step, loss in enumerate((0.1234567890123, 0.12345678901234568, 1.2345678901234e-07), 1):
        (point,) = reader.feed(f"step:{step} - {'other:1.5 - ' * 30}actor/pg_loss:{loss}\n".encode())
        assert point["loss"] == loss


def test_a_jobs_own_patterns_add_and_override():
    reader = MetricReader({"accuracy": r"acc=(\S+)", "loss": r"objective (\S+)"})
    reader.feed(b"step 1 loss 9 objective 1,200.5 acc=\x1b[1m0.5%\nacc=none\n")
    assert reader.last == {"step": 1, "loss": 1200.5, "accuracy": 0.5}


@pytest.mark.parametrize("pattern", ["acc=(", "acc=[0-9]+"])
def test_a_bad_pattern_is_named(pattern):
    with pytest.raises(UsageError, match="metric accuracy"):
        MetricReader({"accuracy": pattern})


def test_a_series_stays_small_and_keeps_its_ends_and_rare_figures():
    series = Series(100)
    series.add({"step": step, "loss": 1.0} | ({"eval_loss": 2.0} if step == 4321 else {}) for step in range(10_000))
    steps = [point["step"] for point in series.points]
    assert 50 <= len(steps) <= 101
    assert (steps[0], steps[-1], steps) == (0, 9999, sorted(steps))
    assert sum("eval_loss" in point for point in series.points) == 1


def test_steady_figures_leave_out_the_warm_up():
    points = [{"step_time_s": 30.0, "tokens_per_s": 10.0}] + [{"step_time_s": 0.5, "tokens_per_s": 600.0}] * 2
    assert steady(points) == Steady(2.0, 600.0, None)


def test_time_left_comes_from_arrival_times_when_the_log_gives_no_pace():
    points = [{"step": step, "total_steps": 100, "time": 2.0 * step} for step in range(1, 11)]
    assert seconds_left(points) == 180
    assert seconds_left([{"step": 5, "it_per_s": 1.0}]) is None


def test_long_lines_are_read_exactly_whatever_the_lengths_and_signs_of_their_numbers():
    losses = [0.123456789012345, -3.5e-07, 12.0, -0.25, float("nan"), 1 / 3]
    filler = " - ".join(f"response_length/{name}:{1 / 7}" for name in "abcdefgh")
    lines = [
        f"(Runner pid={step}) step:{10**step} - {filler} - actor/pg_loss:np.float64({loss}) - actor/lr(1e-4):0.5\n"
        for step, loss in enumerate(losses)
    ]
    points = MetricReader().feed("".join(lines).encode())
    assert [(point["step"], repr(point["loss"]), point["lr"]) for point in points] == [
        (10**step, repr(loss), 5e-05) for step, loss in enumerate(losses)
    ]
