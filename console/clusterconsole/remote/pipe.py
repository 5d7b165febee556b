"""A two-way byte pipe to a command on a node, whatever carries it."""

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
