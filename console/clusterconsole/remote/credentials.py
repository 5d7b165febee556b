"""Answers to login questions: asked once, kept in memory, never stored."""

import asyncio
from collections.abc import Collection
from typing import Protocol


class Prompter(Protocol):
    """A terminal or a dialog. It is put one question at a time."""

    async def ask_secret(self, question: str) -> str | None: ...

    async def confirm(self, question: str) -> bool: ...


class Credentials:
    """`answers` maps a topic to its latest answer, and "TOPIC on HOST" to the one that this host took."""

    def __init__(self, prompter: Prompter | None = None, answers: dict[str, str] | None = None) -> None:
        self.prompter = prompter
        self.answers = answers or {}  # a keeper gets these through a pipe
        self._asking = asyncio.Lock()
        self._declined: set[str] = set()

    async def secret(self, topic: str, question: str, refused: Collection[str], host: str = "") -> str | None:
        """An answer that is not among the `refused`: a known one, else a person's, else None."""
        if (known := self._known(topic, refused, host)) is not None or self.prompter is None:
            return known
        async with self._asking:
            if (known := self._known(topic, refused, host)) is not None or topic in self._declined:
                return known
            answer = await self.prompter.ask_secret(f"That was refused. {question}" if refused else question)
            if not answer:
                self._declined.add(topic)
                return None
            self.answers[topic] = answer
            return answer

    def accepted(self, topic: str, host: str, answer: str) -> None:
        self.answers[f"{topic} on {host}"] = answer

    async def confirm(self, question: str) -> bool:
        async with self._asking:
            return self.prompter is not None and await self.prompter.confirm(question)

    def _known(self, topic: str, refused: Collection[str], host: str) -> str | None:
        prefix = f"{topic} on "
        if (own := self.answers.get(prefix + host)) is not None and own not in refused:
            return own
        for name, answer in self.answers.items():
            if name.startswith(prefix) and answer not in refused:
                return answer
        latest = self.answers.get(topic)
        return None if latest in refused else latest
