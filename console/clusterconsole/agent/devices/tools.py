"""The vendors' command-line tools: one call of each at a time, however many ask."""

from __future__ import annotations

import os
import shutil
import threading
import time

from .. import processes
from ..commands import run_bounded
from ..session import Json, RefusedError, Session, operation
from .background import Background

# A login that is not interactive often lacks these on its PATH.
_USUAL_FOLDERS = "/usr/local/bin:/usr/local/sbin:/usr/local/Ascend/driver/tools:/opt/rocm/bin:/opt/dtk/bin"
_KILL_AFTER_S = 60.0
_OUTPUT_LIMIT = 1 << 20

_turns: dict[str, threading.Lock] = {}
_calls: dict[tuple[str, ...], Background] = {}


def find(tool: str) -> str | None:
    return shutil.which(tool) or shutil.which(tool, path=_USUAL_FOLDERS)


def _run(session: Session, tool: str, *arguments: str) -> Json:
    program = find(tool)
    if not program:
        raise RefusedError("it is not installed")
    with _turns.setdefault(tool, threading.Lock()):
        finished = run_bounded(session, [program, *arguments], _KILL_AFTER_S)
        if finished.code is None:
            # One that is stuck in the driver survives SIGKILL, and more would only pile up behind it.
            while any(each.parent == os.getpid() and each.name == tool for each in processes.table().values()):
                time.sleep(5)
            raise RefusedError(f"it gave no answer in {_KILL_AFTER_S:.0f} s")
    return {"code": finished.code, "text": finished.output[:_OUTPUT_LIMIT].decode(errors="replace")}


def _call(session: Session, argv: list[str]) -> Background:
    return _calls.setdefault(tuple(argv), Background(lambda: _run(session, *argv)))


@operation
def outputs(session: Session, commands: list[list[str]], wait_s: float, reuse_s: float | None) -> Json:
    deadline = time.monotonic() + wait_s
    calls = [_call(session, argv) for argv in commands]
    for call in calls:
        call.start(reuse_s)
    return [call.outcome(deadline) for call in calls]
