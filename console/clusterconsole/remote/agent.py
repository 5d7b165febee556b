"""One node's agent as the console sees it: typed requests, connected on demand."""

import asyncio
import time
from typing import Any, TypeVar

import msgspec

from clusterconsole.errors import LoginError, NodeError, UnreachableError
from clusterconsole.remote import bundle
from clusterconsole.remote.channel import Channel
from clusterconsole.remote.dialer import Dialer
from clusterconsole.spec.node import Node
from clusterconsole.text import one_line

Reply = TypeVar("Reply")

_RETRY_AFTER_S = 1.5
_RETRY_LOGIN_AFTER_S = 120.0  # repeated failed logins get a machine banned


class Greeting(msgspec.Struct, frozen=True):
    hostname: str
    home: str


class Agent:
    def __init__(self, node: Node, dialer: Dialer) -> None:
        self.node = node
        self.name = node.name
        self.connections = 0  # a new connection is a new agent, which remembers nothing
        self._dialer = dialer
        self._channel: Channel | None = None
        self._greeting: Greeting | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._failure: NodeError | None = None
        self._retry_at = 0.0

    async def connect(self) -> Greeting:
        """Connect unless connected. A failure is repeated for a moment, so each caller need not wait for its own."""
        if not (self._greeting and self._channel and not self._channel.failure):
            if not self._connecting and time.monotonic() >= self._retry_at:
                self._connecting = asyncio.create_task(self._connect())
            if self._connecting:
                await asyncio.shield(self._connecting)
        if self._failure:
            raise type(self._failure)(self._failure.message, self._failure.fix)
        assert self._greeting
        return self._greeting

    async def ask(self, op: str, reply: type[Reply], /, **arguments: Any) -> Reply:
        """Call the agent's "module.function". Raises NodeError, and UnreachableError when the link fails."""
        return (await self.exchange(op, reply, arguments))[0]

    async def tell(self, op: str, /, **arguments: Any) -> None:
        await self.exchange(op, object, arguments)

    async def exchange(
        self, op: str, reply: type[Reply], arguments: dict[str, Any], blob: bytes = b""
    ) -> tuple[Reply, bytes]:
        """As `ask`, with raw bytes each way."""
        await self.connect()
        assert self._channel
        value, blob = await self._channel.request(op, msgspec.to_builtins(arguments), blob)
        return _typed(value, reply), blob

    def allow_retry(self) -> None:
        """Forget a failure, as when the user asks to try again."""
        self._retry_at = 0.0

    def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        if self._channel:
            self._channel.close()

    async def _connect(self) -> None:
        self._greeting = None
        channel = self._channel = Channel()
        try:
            await channel.boot(await self._dialer.open(self.node, bundle.command(self.node), channel))
            value, _ = await channel.request("session.hello", {"node": self.name, "state_dir": self.node.state_dir})
            self._greeting, self._failure = _typed(value, Greeting), None
            self.connections += 1
        except NodeError as error:
            channel.close()
            self._failure = error if isinstance(error, UnreachableError) else UnreachableError(error.message)
            wait = _RETRY_LOGIN_AFTER_S if isinstance(error, LoginError) else _RETRY_AFTER_S
            self._retry_at = time.monotonic() + wait
        finally:
            self._connecting = None


def _typed(value: Any, reply: type[Reply]) -> Reply:
    try:
        return msgspec.convert(value, reply)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise NodeError(f"it sent an answer that makes no sense: {one_line(str(error))}") from error
