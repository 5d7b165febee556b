"""A two-way byte pipe to a command on a node, whatever carries it."""

import asyncio
from collections.abc import Callable
from typing import Protocol


class Receiver(Protocol):
    def output_received(self, data: bytes) -> None: ...

    def error_output_received(self, data: bytes) -> None: ...

    def pipe_closed(self, reason: str | None) -> None:
        """Called once, after the last output. `reason` is the carrier's; None when the command just ended."""


class Pipe(Protocol):
    def write(self, data: bytes) -> None: ...

    def close(self) -> None:
        """End the pipe and its connection without waiting for the node, which may be gone."""


class Batch:
    """Joins the writes of one turn of the event loop: a packet costs far more than its bytes do."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._waiting: list[bytes] = []

    def write(self, data: bytes) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        self._waiting.append(data)

    def _flush(self) -> None:
        data, self._waiting = b"".join(self._waiting), []
        self._send(data)
