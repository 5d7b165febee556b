"""YAML as a tree of text that remembers its lines.

The tree is built from the parser's events. That keeps every value as it was typed, and lets the limits
apply before a deep or self-multiplying file can exhaust the stack or the memory.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from clusterconsole.errors import FileError
from clusterconsole.spec.source import UNDECODED
from clusterconsole.spec.wording import quoted
from clusterconsole.spec.yaml_errors import QUOTE_IT, explain

MAX_DEPTH = 64
MAX_VALUES = 500_000  # these two count what an alias repeats as often as it is repeated
MAX_CHARACTERS = 16_000_000

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_SHELL_COMMENT = re.compile(r"^\s*#|\s#\s")
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}


class Item(Struct, frozen=True):
    value: "str | list[Item] | dict[str, Item]"
    path: Path
    line: int
    plain: bool = False  # written without quotes
    key_lines: dict[str, int] | None = None

    @property
    def is_null(self) -> bool:
        return self.plain and self.value in ("", "null", "Null", "NULL")

    def error(self, message: str, fix: str | None = None, *, key: str = "") -> FileError:
        """An error at this item, or at one of its keys."""
        return FileError(self.path, (self.key_lines or {}).get(key, self.line), message, fix)


def parse_yaml(text: str, path: Path) -> Item:
    try:
        documents = [item for item in _Builder(text, path).documents() if not item.is_null]
    except yaml.MarkedYAMLError as error:
        raise explain(error, text, path) from None
    except (ValueError, OverflowError):  # the pure Python scanner, on an escape that is no character
        raise FileError(path, None, "holds a \\U escape that is not a character") from None
    if not documents:
        raise FileError(path, None, "is empty", "Check the path, or write a starter with `clusterconsole init`.")
    if len(documents) > 1:
        raise documents[1].error("a second YAML document starts here", "Remove the '---' above it.")
    return documents[0]


class _Anchored(Struct):
    item: Item
    values: int
    characters: int
    height: int


class _Builder:
    def __init__(self, text: str, path: Path) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self._path = path
        self._lines = text.split("\n")
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._characters = self._deepest = 0

    def documents(self) -> Iterator[Item]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._item(next(self._events), 0)

    def _item(self, event: Any, depth: int) -> Item:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", line, depth)
        if event.tag and event.tag not in _STANDARD_TAGS:
            raise FileError(self._path, line, f"YAML takes {quoted(event.tag)} for a tag", QUOTE_IT)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        self._count(line, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            item = self._scalar(event, line)
        elif isinstance(event, yaml.SequenceStartEvent):
            item = Item(list(self._children(depth + 1)), self._path, line)
        else:
            item = self._mapping(self._children(depth + 1), line)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                item, self._values - values, self._characters - characters, self._deepest - depth
            )
        self._deepest = max(self._deepest, deepest)
        return item

    def _children(self, depth: int) -> Iterator[Item]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._item(event, depth)

    def _scalar(self, event: Any, line: int) -> Item:
        text = event.value
        if event.end_mark.line >= line and event.style in (None, "", ">"):
            text = self._folded(text, line, event.end_mark.line + bool(event.end_mark.column))
        item = Item(text, self._path, line, plain=not event.style and not event.tag)
        if UNDECODED in event.value:
            raise item.error("this value is not UTF-8 text", "Save the file as UTF-8.")
        if "\0" in event.value:
            raise item.error("a value cannot hold a NUL character", "Use single quotes to keep a backslash.")
        event.value.encode()  # a lone surrogate raises ValueError
        return item

    def _folded(self, text: str, first: int, last: int) -> str:
        """A value whose lines YAML has joined, which is often a command pasted from a script."""
        lines = self._lines[first:last]
        while lines and not lines[-1]:
            lines.pop()
        for number, line in enumerate(lines[:-1], start=first + 1):
            if _SHELL_COMMENT.search(line):
                message = "after '>' this comment is text, and would swallow the lines that follow"
                raise FileError(self._path, number, message, "Write '|' for '>', or move the comment out.")
        is_continued = any(line.endswith(" \\") for line in self._lines[first - 1 : last])
        return text.replace(" \\ ", " ") if is_continued else text

    def _alias(self, name: str, line: int, depth: int) -> Item:
        if not (anchored := self._anchors.get(name)):
            fix = f"Define &{name} above, or put the value in quotes if it is text."
            raise FileError(self._path, line, f"the alias *{name} has no finished anchor before it", fix)
        self._count(line, anchored.values, anchored.characters, depth + anchored.height)
        return anchored.item

    def _mapping(self, children: Iterator[Item], line: int) -> Item:
        entries: dict[str, Item] = {}
        lines: dict[str, int] = {}
        own: set[str] = set()
        for key in children:
            value = next(children)
            if not isinstance(key.value, str):
                raise key.error("a key must be text, not a list or a mapping", QUOTE_IT)
            if key.value == "<<" and key.plain:
                self._merge(value, entries, lines)
            elif key.value in own:
                message = f"duplicate key {quoted(key.value)}, first given on line {lines[key.value]}"
                raise key.error(message, "Keep one of them.")
            else:
                own.add(key.value)
                entries[key.value], lines[key.value] = value, key.line
        return Item(entries, self._path, line, key_lines=lines)

    @staticmethod
    def _merge(merged: Item, entries: dict[str, Item], lines: dict[str, int]) -> None:
        for source in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(source.value, dict) or source.key_lines is None:
                raise source.error("'<<' can only merge mappings", "Write <<: *anchor.")
            for name, value in source.value.items():
                entries.setdefault(name, value)
                lines.setdefault(name, source.key_lines[name])

    def _count(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise FileError(self._path, line, f"nesting is deeper than the limit of {MAX_DEPTH} levels")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise FileError(self._path, line, f"with its aliases expanded, it passes the limit of {limit}")
