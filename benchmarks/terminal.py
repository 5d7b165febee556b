"""A program on a 200x50 pseudo-terminal, whose output is timed as it arrives."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Mapping, Sequence
from pathlib import Path


class Terminal:
    def __init__(self, argv: Sequence[object], env: Mapping[str, str]) -> None:
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        env = {**env, "TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        self._process = subprocess.Popen(["setsid", "--ctty", *map(str, argv)], env=env, **streams)
        os.close(theirs)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._ours)

    def drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._read(deadline):
            pass

    def wait_for(self, pattern: str, seconds: float = 30) -> None:
        deadline, recent = time.monotonic() + seconds, b""
        while not re.search(pattern.encode(), recent):
            if not (data := self._read(deadline)):
                raise TimeoutError(f"{pattern!r} was not painted; the output ends: {recent[-2000:]!r}")
            recent = recent[-4096:] + data

    def time_of(self, key: str, effect: str) -> float:
        began = time.perf_counter()
        os.write(self._ours, key.encode())
        self.wait_for(effect)
        return time.perf_counter() - began

    def cpu_s(self) -> float:
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory_mb(self) -> float:
        return int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6

    def _read(self, deadline: float) -> bytes:
        left = deadline - time.monotonic()
        return os.read(self._ours, 1 << 20) if left > 0 and select.select([self._ours], [], [], left)[0] else b""
