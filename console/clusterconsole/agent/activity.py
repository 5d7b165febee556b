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

_COMPILER = re.compile(r"cc1(plus)?|nvcc|cicc|ptxas|ninja|ld|clang(\+\+)?|hipcc|ccec|bisheng")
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


def _ranks(attempt: Attempt, everything: list[Process]) -> list[Process]:
    """Those that we wrapped; else the topmost processes that a script's own launcher gave a RANK."""
    members = [member for name, member in attempt.members().items() if name != "ray"]
    if members:
        return [process for process in (processes.alive(member.get("process")) for member in members) if process]
    numbers = {process.pid: _number(process, "RANK") for process in everything}
    return [each for each in everything if numbers[each.pid] not in (None, numbers.get(each.parent))]


def _number(process: Process, variable: str) -> int | None:
    value = processes.environment(process.pid).get(variable, "")
    return int(value) if value.isdecimal() else None


def _describe(process: Process, stack: list[str]) -> dict[str, Any]:
    return {
        "rank": _number(process, "RANK"),
        "local_rank": _number(process, "LOCAL_RANK"),
        "pid": process.pid,
        "state": process.state,
        "waits_in": processes.read_proc(f"{process.pid}/wchan").decode(errors="replace"),
        "stack": stack,
    }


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

    ranks = _ranks(attempt, everything)
    with ThreadPoolExecutor(8) as pool:
        stacks = list(pool.map(lambda process: _stack(session, process.pid), ranks))
    return {
        "cpu_cores": sum(rate[0] for rate in rates.values()) / processes.TICKS_PER_SECOND,
        "written_per_s": sum(rate[1] for rate in rates.values()),
        "read_per_s": sum(rate[2] for rate in rates.values()),
        "compiling": any(_COMPILER.fullmatch(process.name) and process.state != "T" for process in everything)
        or any(rates.get(worker.pid, [0])[0] > 10 for worker in workers),
        "ranks": [_describe(process, stack) for process, stack in zip(ranks, stacks)],
    }


_listed: dict[str, tuple[float, list[Process]]] = {}  # by attempt: until when the list is good, and the list


@operation
def stopped(session: Session, run: str, key: str) -> Json:
    """The attempt's processes that a signal has stopped. Listing them is dear, so it is done less as it ages."""
    attempt = Attempt.of(session, run, key)
    now = time.time()
    if now >= _listed.get(attempt.folder, (0, []))[0]:
        _listed[attempt.folder] = now + min(60, (now - attempt.status().get("started", now)) / 10), attempt.processes()
    found = (processes.alive(process.identity) for process in _listed[attempt.folder][1])
    return [_describe(process, []) for process in found if process and process.state == "T"]
