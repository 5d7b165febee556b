"""Short-lived commands, bounded in time and output."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import time
from typing import Mapping, NamedTuple, Sequence

from .session import Json, Session, WithBlob, operation

_OUTPUT_LIMIT = 32 << 20


class Finished(NamedTuple):
    code: int | None  # None when it ran out of time
    output: bytes  # standard output and error together
    dropped: int  # bytes past the limit


def run_bounded(
    session: Session,
    argv: Sequence[str],
    seconds: float | None,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
) -> Finished:
    """Run to the end. Its process group is killed at the deadline, or if the console goes away first."""
    child = subprocess.Popen(
        argv,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )

    def kill() -> None:
        if child.returncode is None:  # not yet waited for, so the group's id is still ours
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)

    session.on_close.add(kill)
    try:
        return _collect(child, time.monotonic() + (float("inf") if seconds is None else seconds))
    finally:
        kill()
        session.on_close.discard(kill)


def _collect(child: subprocess.Popen[bytes], deadline: float) -> Finished:
    assert child.stdout
    output, dropped = bytearray(), 0
    with child.stdout:
        while time.monotonic() < deadline:
            # Something that it left in the background may hold the pipe open, or write to it, for ever.
            if child.poll() is not None:
                deadline = min(deadline, time.monotonic() + 0.1)
            if select.select([child.stdout], [], [], 0.1)[0]:
                data = os.read(child.stdout.fileno(), 1 << 20)
                if not data:
                    break
                room = _OUTPUT_LIMIT - len(output)
                output += data[:room]
                dropped += max(0, len(data) - room)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(min(max(0.0, deadline - time.monotonic()), 1e9))
    return Finished(child.returncode, bytes(output), dropped)


@operation
def bash(session: Session, script: str, seconds: float | None) -> Json:
    finished = run_bounded(session, ["bash", "--norc", "-c", script], seconds)
    return WithBlob({"code": finished.code, "dropped": finished.dropped}, finished.output)
