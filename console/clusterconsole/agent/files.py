"""The node's side of `sync`. Files appear whole or not at all, and nothing is ever deleted."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import uuid
from typing import Any

from .session import Json, RefusedError, Session, operation

_UPLOAD = uuid.uuid4().hex[:12]  # nodes that share a filesystem never share a temporary file


def digest(path: str) -> str:
    total = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            total.update(block)
    return total.hexdigest()


def _target(root: str, path: str) -> str:
    return os.path.join(os.path.expanduser("~"), root, path)


@operation
def compare(session: Session, root: str, entries: list[dict[str, Any]]) -> Json:
    """The entries that may differ here. One that differs only in its time comes with our digest."""
    os.makedirs(_target(root, ""), exist_ok=True)
    differing: dict[str, str | None] = {}
    for entry in entries:
        target = _target(root, entry["path"])
        try:
            found = os.lstat(target)
        except (FileNotFoundError, NotADirectoryError):
            differing[entry["path"]] = None
            continue
        if entry["link"] is not None:
            if not stat.S_ISLNK(found.st_mode) or os.readlink(target) != entry["link"]:
                differing[entry["path"]] = None
        elif (
            not stat.S_ISREG(found.st_mode) or found.st_size != entry["size"] or (found.st_mode ^ entry["mode"]) & 0o100
        ):
            differing[entry["path"]] = None
        elif found.st_mtime_ns != entry["mtime_ns"]:
            differing[entry["path"]] = digest(target)
    return differing


@operation
def put(session: Session, root: str, pieces: list[dict[str, Any]], blob: bytes = b"") -> Json:
    position = 0
    for piece in pieces:
        entry = piece["entry"]
        target = _target(root, entry["path"])
        if os.path.isdir(target) and not os.path.islink(target):
            raise RefusedError(f"{target} is a folder there and a file here")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        _put_piece(session, target, entry, piece, blob[position : position + piece["length"]])
        position += piece["length"]


def _put_piece(session: Session, target: str, entry: dict[str, Any], piece: dict[str, Any], data: bytes) -> None:
    temporary = os.path.join(os.path.dirname(target), f".clusterconsole-{_UPLOAD}")
    _unfinished.add(temporary)
    session.on_close.add(_discard_unfinished)
    if not piece["offset"]:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
    if entry["link"] is not None:
        os.symlink(entry["link"], temporary)
    else:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
            file.write(data)
        if not piece["last"]:
            return
        os.chmod(temporary, entry["mode"])
        os.utime(temporary, ns=(entry["mtime_ns"], entry["mtime_ns"]))
    os.replace(temporary, target)
    _unfinished.discard(temporary)


_unfinished: set[str] = set()


def _discard_unfinished() -> None:
    for path in list(_unfinished):
        with contextlib.suppress(OSError):
            os.unlink(path)
