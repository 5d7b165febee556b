"""Listening TCP ports, and who holds them."""

from __future__ import annotations

import contextlib
import os

from .processes import read_proc

_LISTENING = b"0A"


def listeners() -> dict[str, int]:
    """The port of each listening socket, by the name that it has among a process's open files."""
    rows = [line.split() for table in ("net/tcp", "net/tcp6") for line in read_proc(table).splitlines()[1:]]
    return {f"socket:[{row[9].decode()}]": int(row[1].rpartition(b":")[2], 16) for row in rows if row[3] == _LISTENING}


def open_files(pid: int) -> list[str]:
    targets = []
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                targets.append(os.readlink(f"/proc/{pid}/fd/{name}"))
    return targets


def ports_of(pid: int, listening: dict[str, int]) -> list[int]:
    return sorted({listening[target] for target in open_files(pid) if target in listening})
