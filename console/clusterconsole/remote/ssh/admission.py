"""When a login may start, and whether it gets another try."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from clusterconsole.remote.ssh.failures import Dropped
from clusterconsole.remote.ssh.pacing import Attempt, Gate
from clusterconsole.remote.ssh.target import Target

V = TypeVar("V")

_AT_ONCE = 48
_AT_ONCE_A_SERVER = 8  # by default, sshd starts to drop connections at 10 unfinished logins
_TRIES = 3
_TRIES_IN_A_CROWD = 8  # many addresses may be one sshd, which our own logins keep busy
_FIRST_DELAY = 0.1


class Admission:
    def __init__(self) -> None:
        self._gate = Gate(_AT_ONCE)
        self._servers: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_AT_ONCE_A_SERVER))

    def turn_at(self, server: Target) -> asyncio.Semaphore:
        return self._servers[server.route]

    async def run(self, target: Target, attempt: Attempt, login: Callable[[], Coroutine[Any, Any, V]]) -> V:
        async with self.turn_at(target):
            return await self._gate.run(attempt, login)

    async def retrying(self, login: Callable[[], Awaitable[V]]) -> V:
        """A server hangs up when it is busy, or when a person took too long over a password."""
        tries = 0
        while True:
            try:
                return await login()
            except Dropped:
                tries += 1
                if tries >= (_TRIES_IN_A_CROWD if self._gate.crowd > _AT_ONCE_A_SERVER else _TRIES):
                    raise
            await asyncio.sleep(_FIRST_DELAY * 2 ** (tries - 1) * random.uniform(1, 2))
