"""`clean` ends what is ours and stale, and signals nothing else."""

import json
import signal

from tests.lab.support.needs import require
from tests.lab.support.nvml import Gpu
from tests.lab.support.runs import Detached, kill_keeper, run, shell
from tests.lab.support.waiting import wait_until

RANK = "env RANK=0 LOCAL_RANK=0 WORLD_SIZE=2 MASTER_PORT=29500"
# Any signal ends it, so a process that is still there was sent none.
SLEEPER = "python3 -c 'import time; time.sleep(300)'"


def leave_stale(lab, node, command=f"trap '' TERM; exec {SLEEPER} stale"):
    started = Detached(lab, shell(command, nodes=node.name, cards="none"))
    (process,) = wait_until(lambda: [each for each in node.processes("stale") if each.command.startswith("python3")])
    kill_keeper(lab)
    overseers = node.processes(started.id + "/code")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for overseer in overseers:
            node.signal(overseer.pid, number)
    return started, process.pid


def kinds(result):
    return {row["pid"]: (row["kind"], row["killed"]) for row in result.check().json["processes"]}


def test_clean_kills_the_stale_and_signals_nothing_else(lab):
    require("root")
    node = lab.n2
    started, stale = leave_stale(lab, node)
    Detached(lab, shell(f"exec {SLEEPER} live", nodes="n2"), "--no-check", machine="b")
    assert not node.processes("stale"), "a run clears our stale processes by itself"
    started, stale = leave_stale(lab, node)
    (live,) = [each.pid for each in node.processes("sleep(300) live")]
    unrelated, lookalike = node.spawn(f"exec {SLEEPER} mine"), node.spawn(f"exec {SLEEPER} lookalike")
    untagged, foreign = node.spawn(f"exec {RANK} {SLEEPER}"), node.spawn(f"exec {RANK} {SLEEPER}", user="other")
    node.set_nvidia(Gpu(memory_used_mib=9000, processes={lookalike: 9000}))
    # The dead run's record now names a pid that another process has taken.
    (status,) = node.path("~/.local").rglob(f"{started.id}/0.1/status.json")
    record = json.loads(status.read_text())
    status.write_text(json.dumps({**record, "launcher": [unrelated, record["launcher"][1] - 1]}))

    expected = {live: "live", stale: "stale", untagged: "untagged", foreign: "foreign", lookalike: "foreign"}
    assert kinds(lab.console("clean", "--json")) == {pid: (kind, False) for pid, kind in expected.items()}
    assert "add --yes" in lab.console("clean").stderr

    cleaned = kinds(lab.console("clean", "--yes", "--grace", "0.2", "--json"))
    assert [pid for pid, (_, killed) in cleaned.items() if killed] == [stale]
    assert {each.pid for each in node.processes("time.sleep")} == {live, unrelated, lookalike, untagged, foreign}

    lab.console("clean", "--yes", "--untagged").check()
    assert {each.pid for each in node.processes("time.sleep")} == {live, unrelated, lookalike, foreign}


def test_a_stale_process_is_previewed_with_its_port_and_fails_no_check(lab):
    listener = "import socket, time; s = socket.create_server(('', 29999)); time.sleep(300)"
    started, pid = leave_stale(lab, lab.n1, f'exec python3 -c "{listener}" stale')
    (row,) = wait_until(lambda: [row for row in lab.console("clean", "--json").json["processes"] if row["ports"]])
    assert (row["node"], row["pid"], row["run"], row["ports"]) == ("n1", pid, started.id, [29999])
    assert row["owner"] and row["age_s"] > 0 and "create_server" in row["command"]
    job = shell("true", port=29999)
    lab.console("check", lab.write_job(job)).check()
    assert run(lab, job)["state"] == "succeeded"
    assert not lab.n1.processes("stale")
