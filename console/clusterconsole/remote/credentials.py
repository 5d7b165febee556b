"""Answers to login questions: asked once, kept in memory, never stored."""

import asyncio
from typing import Protocol


class Prompter(Protocol):
    """A terminal or a dialog."""

    async def ask_secret(self, question: str) -> str | None: ...

    async def confirm(self, question: str) -> bool: ...


class Credentials:
    def __init__(self, prompter: Prompter | None = None, answers: dict[str, str] | None = None) -> None:
        self.prompter = prompter
        self.answers = answers or {}  # a keeper gets these through a pipe
        self._asking = asyncio.Lock()
