"""asyncssh, without the work that it does for features that we never use."""

import asyncio
import ctypes.util
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _nothing(*_: object, **__: object) -> None:
    return None


async def _construct_here(cls: Any, /, options: object = None, **settings: object) -> object:
    return cls(options, loop=asyncio.get_running_loop(), **settings)


@contextmanager
def _without_extras() -> Iterator[None]:
    """Its search for optional C libraries runs ldconfig, gcc and ld; with X.509, that is half of its import."""
    sys.modules.setdefault("asyncssh.crypto.x509", None)  # type: ignore[arg-type]
    find_library, ctypes.util.find_library = ctypes.util.find_library, _nothing
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about old ciphers
            yield
    finally:
        ctypes.util.find_library = find_library


with _without_extras():
    import asyncssh

# It words a log entry for every packet before it asks whether anyone listens.
asyncssh.logging.SSHLogger.log = _nothing  # type: ignore[method-assign]
asyncssh.packet.SSHPacketLogger.log_sent_packet = _nothing  # type: ignore[method-assign]
asyncssh.packet.SSHPacketLogger.log_received_packet = _nothing  # type: ignore[method-assign]
# It reads each connection's options in a thread, in case they name files. Ours name none.
asyncssh.SSHClientConnectionOptions.construct = classmethod(_construct_here)  # type: ignore[assignment,method-assign]

__all__ = ["asyncssh"]
