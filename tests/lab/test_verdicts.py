"""A crash or a hang gets one verdict, which names where it began."""

import json
import signal

from tests.lab.support.needs import require
from tests.lab.support.nvml import LOST, Gpu
from tests.lab.support.runs import Detached, assert_nothing_left, blame, run, shell, training, until
from tests.lab.support.waiting import wait_until

STEPS = 'for step in 1 2 3 4 5; do echo "step: $step loss: 0.$step"; sleep 0.2; done'


def test_a_rank_that_raises_is_blamed_and_not_its_peer(lab):
    require("train")
    result = lab.console("run", lab.write_job(training(lab, "torchrun", "ddp.py", "--fault raise --log x")))
    assert result.returncode == 1
    assert "user_exception on n2, rank 1" in result.stderr and "KeyError: 'no such column'" in result.stderr
    why = lab.console("why", "--json").check().json
    assert (why["cause"], why["node"], why["rank"]) == ("user_exception", "n2", 1)
    assert_nothing_left(lab)


def test_a_killed_rank_resumes_from_its_checkpoint_and_each_attempt_keeps_its_record(lab):
    require("train")
    arguments = "--fault kill --steps 30 --checkpoint ~/checkpoint"
    status = run(lab, training(lab, "torchrun", "ddp.py", arguments, restarts=1, resume_args="--resume"))
    assert (status["state"], status["attempts"], status["verdict"]) == ("succeeded", 2, None)
    assert blame(status["steps"][0]["attempts"][0]) == ("rank_killed", "n2", 1)
    assert lab.console("why", "--attempt", "1", "--json").json["cause"] == "rank_killed"
    assert "resumed" not in lab.console("logs", "--attempt", "1").stdout
    assert lab.console("logs", "--attempt", "2", "--rank", "1").stdout.count("n2 r1 | step") == 20


def test_a_stopped_rank_and_a_sleeping_one_are_named_and_the_stall_clears_by_itself(lab):
    require("train")
    started = Detached(lab, training(lab, "torchrun", "ddp.py", stall_after="6s", notify="cat >> events"))
    started.wait_for_log("n2 r1 | step: 5 ")
    (rank,) = [each for each in lab.n2.processes("ddp.py") if each.command.startswith("python3 -u /")]

    lab.n2.signal(rank.pid, signal.SIGSTOP)
    status = started.wait_for_state("stalled")
    assert blame(status) == ("rank_stalled", "n2", 1) and "stopped" in status["verdict"]["evidence"]
    lab.n2.signal(rank.pid, signal.SIGCONT)
    assert started.wait_for_state("running")["verdict"] is None

    lab.n1.write("~/hang", "")
    assert blame(started.wait_for_state("stalled")) == ("rank_stalled", "n1", 0)
    lab.n1.path("~/hang").unlink()
    started.wait_for_state("running")

    started.console("stop").check()
    events = lab.work / "events"
    wait_until(lambda: events.read_text().count("\n") >= 3)
    assert [json.loads(line)["event"] for line in events.read_text().splitlines()] == ["stalled", "stalled", "stopped"]


def test_a_stall_ends_the_run_when_the_job_says_so_and_no_node_is_accused_without_evidence(lab):
    status = run(lab, shell(f"{STEPS}; sleep 300", stall_after="1s", on_stall="fail"))
    assert blame(status) == ("rank_stalled", None, None)
    assert "cannot tell" in status["verdict"]["evidence"]
    assert_nothing_left(lab)


def test_a_paused_helper_is_a_stall_only_once_the_steps_stop(lab):
    steps = "for step in $(seq 35); do echo step: $step loss: 1.0; sleep 0.2; done"
    status = run(lab, shell(f"sleep 300 & kill -STOP $!; {steps}; wait", on_stall="fail", nodes="n2"))
    assert (blame(status), status["metrics"]["step"]) == (("rank_stalled", "n2", None), 35)


def test_saving_a_checkpoint_is_no_stall(lab):
    command = f"{STEPS}; echo 'Saving model checkpoint to out/checkpoint-5'; {until('~/done')}"
    started = Detached(lab, shell(command, stall_after="1s", on_stall="fail"), "-n", "n1")
    assert started.wait_for(lambda status: status["activity"])["activity"] == "saving a checkpoint"
    lab.n1.write("~/done", "")
    started.wait_for_state("succeeded")


def test_a_node_that_fails_before_the_rendezvous_is_named_and_not_retried_if_a_retry_cannot_help(lab):
    command = "[ $NODE_RANK = 0 ] && exec sleep 300; python3 -c 'import no_such_module'"
    status = run(lab, shell(command, restarts=3, notify="cat > event"))
    assert (blame(status), status["attempts"]) == (("missing_module", "n2", None), 1)
    event = json.loads((lab.work / "event").read_text())
    assert (event["event"], event["verdict"]) == ("failed", status["verdict"])
    assert_nothing_left(lab)


def test_restarts_are_counted_and_run_out(lab):
    status = run(lab, shell("echo try $CLUSTERCONSOLE_ATTEMPT; exit 7", restarts=2, nodes="n2"))
    assert (status["attempts"], blame(status)) == (3, ("unknown", "n2", None))
    assert "status 7" in status["verdict"]["evidence"]
    assert lab.console("logs").stdout == "n2 | try 1\nn2 | try 2\nn2 | try 3\n"


def test_a_node_that_only_saw_its_peer_go_is_not_blamed_though_it_exited_first(lab):
    raised = "python3 -c 'raise ValueError(\"bad shard\")'; touch SHARED/raised; sleep 300"
    follows = f"{until('SHARED/raised')}; echo 'RuntimeError: Connection closed by peer [10.77.0.2]:1234'; exit 1"
    command = f"if [ $NODE_RANK = 1 ]; then {raised}; else {follows}; fi".replace("SHARED", str(lab.shared))
    assert blame(run(lab, shell(command))) == ("user_exception", "n2", None)


def test_a_lost_card_is_the_cause_of_an_unexplained_crash(lab):
    lab.n1.set_nvidia(Gpu())
    started = Detached(lab, shell(f"{until('~/crash')}; exit 1"), "-n", "n1")
    lab.n1.set_nvidia(Gpu(faults={"*": LOST}))
    lab.n1.write("~/crash", "")
    assert blame(started.wait_for_state("failed")) == ("hardware_fault", "n1", None)


def test_a_nan_loss_is_warned_of(lab):
    status = run(lab, shell(f"{STEPS}; echo 'step: 6 loss: nan'"))
    assert (status["state"], status["metrics"]["loss"]) == ("succeeded", "nan")
    assert "nan" in status["warnings"][0]
    assert lab.console("why", "--json").json["cause"] == "nan_loss"
