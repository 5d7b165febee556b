"""What a quiet attempt's processes are doing: the evidence for telling work from a hang."""

from __future__ import annotations

import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import processes
from .commands import run_bounded
from .folders import Attempt
from .processes import Process
from .session import Json, Session, operation

_COMPILERS = {
    "cc1",
    "cc1plus",
    "nvcc",
    "cicc",
    "ptxas",
    "ninja",
    "ld",
    "clang",
    "clang++",
    "hipcc",
    "ccec",
    "bisheng",
}
_SAMPLE_S = 1.0


def _bytes_moved(process: Process, field: bytes) -> int:
    match = re.search(rb"^" + field + rb": (\d+)", processes.read_proc(f"{process.pid}/io"), re.MULTILINE)
    return int(match.group(1)) if match else 0


def _counters(process: Process) -> tuple[int, int, int]:
    return process.cpu_ticks, _bytes_moved(process, b"write_bytes"), _bytes_moved(process, b"read_bytes")


def _stack(session: Session, pid: int) -> list[str]:
    """The main thread's frames, innermost first, where the node has py-spy and may use it."""
    spy = shutil.which("py-spy", path=processes.environment(pid).get("PATH")) or shutil.which("py-spy")
    if not spy:
        return []
    dump = run_bounded(session, [spy, "dump", "--nonblocking", "--pid", str(pid)], 5).output.decode(errors="replace")
    threads = dump.split("\nThread ")[1:]
    main = next((thread for thread in threads if "MainThread" in thread.partition("\n")[0]), "".join(threads[:1]))
    return [line.strip() for line in main.splitlines()[1:41] if line.strip()]


@operation
def observe(session: Session, run: str, key: str) -> Json:
    attempt = Attempt.of(session, run, key)
    before = {process.pid: _counters(process) for process in attempt.processes()}
    time.sleep(_SAMPLE_S)
    everything = attempt.processes()
    rates = {
        process.pid: [(now - then) / _SAMPLE_S for now, then in zip(_counters(process), before[process.pid])]
        for process in everything
        if process.pid in before
    }
    workers = [process for process in everything if "compile_worker" in " ".join(processes.command_line(process.pid))]

    def describe(name: str, member: dict[str, Any]) -> dict[str, Any] | None:
        process = processes.alive(member.get("process"))
        if not process or name == "ray":
            return None
        return {
            "rank": member.get("rank"),
            "local_rank": member.get("local_rank"),
            "state": process.state,
            "waits_in": processes.read_proc(f"{process.pid}/wchan").decode(errors="replace"),
            "stack": _stack(session, process.pid),
        }

    members = attempt.members()
    with ThreadPoolExecutor(8) as pool:
        described = list(pool.map(describe, members, members.values()))
    return {
        "cpu_cores": sum(rate[0] for rate in rates.values()) / processes.TICKS_PER_SECOND,
        "written_per_s": sum(rate[1] for rate in rates.values()),
        "read_per_s": sum(rate[2] for rate in rates.values()),
        "compiling": any(process.name in _COMPILERS and process.state != "T" for process in everything)
        or any(rates.get(worker.pid, [0])[0] > 10 for worker in workers),
        "ranks": [member for member in described if member],
    }
