"""The wrapper around one rank, Ray daemon or driver: it gives it a log of its own and records how it ends."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from typing import Any

from . import processes, records
from .folders import TAG, Attempt
from .relay import Relay

LOCAL_RANK_PLACEHOLDER = "--local_rank={local_rank}"
_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def main(role: str, command: list[str]) -> None:
    attempt = Attempt(os.environ[TAG])
    record: dict[str, Any] = {"wrapper": processes.identify(os.getpid())}
    name = role
    if role == "rank":
        record.update(rank=int(os.environ["RANK"]), local_rank=int(os.environ["LOCAL_RANK"]))
        name = f"rank{record['rank']}"
        local_rank = f"--local_rank={record['local_rank']}"
        command = [local_rank if word == LOCAL_RANK_PLACEHOLDER else word for word in command]
    path = attempt.path(name + ".member")

    relay = Relay(attempt.path(name + ".log"), attempt.secrets(os.environ))
    try:
        child = subprocess.Popen(command, stdout=relay.sink, stderr=relay.sink, pass_fds=[relay.source])
    except OSError as error:
        os.write(relay.sink, os.fsencode(f"{command[0]}: {error.strerror}\n"))
        code = 127
    else:
        for number in _FORWARDED:
            signal.signal(number, lambda received, _: child.send_signal(received))
        relay.start()
        record["process"] = processes.identify(child.pid)
        records.write(path, record)
        code = child.wait()
    ended = time.time()
    records.write(path, dict(record, code=code, ended=ended, lost_output=not relay.drain()))

    status = attempt.status()
    processes.send(status["supervisor"], signal.SIGUSR1)
    if "end" in status:
        # Were the launcher to see this exit, it would cut short the other ranks' time to save a checkpoint.
        for number in _FORWARDED:
            signal.signal(number, signal.SIG_DFL)
        while processes.alive(status["supervisor"]):
            time.sleep(0.5)
    sys.exit(code if code >= 0 else 128 - code)
