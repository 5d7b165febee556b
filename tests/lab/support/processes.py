"""Process tables, and commands that run in other namespaces."""

import contextlib
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.lab.support.waiting import wait_until


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    state: str  # R, S, D, T or Z
    command: str  # the arguments, joined by spaces


def read_processes(proc=Path("/proc")):
    found = []
    for pid in filter(str.isdigit, os.listdir(proc)):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            state, parent = (proc / pid / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            command = (proc / pid / "cmdline").read_bytes().replace(b"\0", b" ").strip()
            found.append(Process(int(pid), int(parent), state.decode(), command.decode(errors="replace")))
    return found


def children_of(pid):
    return [process.pid for process in read_processes() if process.parent == pid]


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: str
    stderr: str

    @property
    def json(self):
        try:
            return json.loads(self.stdout)
        except ValueError:
            raise AssertionError(f"the output is not JSON: {self}") from None

    def check(self):
        """Itself, provided that the command succeeded."""
        assert self.returncode == 0, f"exit {self.returncode}\n{self.stdout}\n{self.stderr}"
        return self


class Entered(subprocess.Popen):
    """A command under nsenter, which passes on no signal: `send_signal` goes to the command itself."""

    def __init__(self, argv, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        super().__init__(argv, **{**pipes, "encoding": "utf-8", "errors": "replace", **options})

    def send_signal(self, number):
        wait_until(lambda: self.poll() is not None or children_of(self.pid))
        for pid in children_of(self.pid) if self.returncode is None else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def run_entered(argv, env, stdin="", timeout=120):
    process = Entered(argv, env=env, stdin=subprocess.PIPE)
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired as late:
        process.kill()
        said = ((late.stdout or b"") + (late.stderr or b"")).decode(errors="replace")
        raise AssertionError(f"still running after {timeout} s: {argv}\n{said[-4000:]}") from None
    return Result(process.returncode, stdout, stderr)
