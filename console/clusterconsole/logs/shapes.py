"""Lines by their shape. A log repeats a few shapes with new digits, so each is studied only once."""

import re
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

LINE_LIMIT = 16_384
LONG_LINE = 200
_CACHE_BYTES = 8_000_000
_ENTRY_BYTES = 200
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_ESCAPE = re.compile(rb"\x1b\[[0-9;?]{0,32}[A-Za-z]")


def shape_of(text: bytes) -> bytes:
    """The text with every digit a zero: the same length, so positions carry over."""
    return text.translate(_ZEROED)


def split(chunk: bytes) -> tuple[list[bytes], list[bytes]]:
    """A chunk's lines and their shapes. An overlong line keeps only its two ends."""
    lines = chunk.splitlines()
    if len(chunk) > LINE_LIMIT and max(map(len, lines)) > LINE_LIMIT:
        half = LINE_LIMIT // 2 - 1
        lines = [line if len(line) <= LINE_LIMIT else line[:half] + b"  " + line[-half:] for line in lines]
        return lines, list(map(shape_of, lines))
    return lines, shape_of(chunk).splitlines()


def without_escapes(line: bytes) -> bytes:
    return _ESCAPE.sub(b"", line) if b"\x1b" in line else line


def blank_escapes(line: bytes) -> bytes:
    """Spaces in place of escape sequences, so that positions stay as they were."""
    return _ESCAPE.sub(lambda match: b" " * len(match[0]), line)


class ShapeCache(dict[bytes, T], Generic[T]):
    """What was learned of each shape, in bounded memory."""

    def __init__(self, study: Callable[[bytes], T]) -> None:
        super().__init__()
        self._study = study
        self._bytes = 0

    def of(self, shapes: Iterable[bytes]) -> dict[bytes, T]:
        """The shapes that there is something to say of, for a study that needs no more than the shape."""
        return {s: found for s in shapes if (found := self[s] if s in self else self.learn(s, s))}

    def of_outline(self, line: bytes) -> T:
        """What was learned of a line that differed only in its numbers, whatever their lengths and signs."""
        outline = line.translate(None, b"0123456789.-+e")
        return self[outline] if outline in self else self.learn(outline, line)

    def learn(self, shape: bytes, line: bytes) -> T:
        result = self._study(line)
        self._bytes += len(shape) + _ENTRY_BYTES
        if self._bytes > _CACHE_BYTES:
            self.clear()
            self._bytes = 0
        self[shape] = result
        return result
