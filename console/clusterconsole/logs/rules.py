"""The rule table in rules.txt, and the search for its phrases."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from importlib.resources import files
from itertools import product
from typing import NamedTuple

from msgspec import Struct

from clusterconsole.logs.shapes import shape_of


class Weight(IntEnum):
    """How much a line says of the first cause. The heavier evidence wins."""

    EXIT = 10  # a launcher reports that something ended
    FOLLOW_ON = 20  # what a rank sees when another has gone
    HINT = 25  # says little, and gives way to a timeout
    TIMEOUT = 30  # what a rank sees when another is stuck
    SUSPECT = 40  # a cause only if there is no other
    KILL = 50
    EXCEPTION = 60
    SYMPTOM = 70  # specific, though something more specific may lie behind it
    ROOT = 80


class Rule(Struct, frozen=True):
    cause: str
    weight: Weight
    pieces: tuple[bytes, ...] = ()
    options: frozenset[str] = frozenset()
    near: tuple[bytes, ...] = ()
    unless: tuple[bytes, ...] = ()

    @property
    def stands_alone(self) -> bool:
        """Whether it shows a failure when nothing else in the log does."""
        return "accompanied" not in self.options

    def matches(self, text: bytes) -> bool:
        return _in_order(self.pieces, _single_spaced(text)) and not any(word in text for word in self.unless)


class _Entry(NamedTuple):
    precedence: tuple[int, int]
    words: frozenset[bytes]
    shapes: tuple[bytes, ...]
    rule: Rule


_CHOICE = re.compile(r"\{(.*?)\}")
_LETTERS = bytes(byte if 97 <= byte <= 122 or byte > 127 else 32 for byte in range(256))


def all_rules() -> Iterator[Rule]:
    cause, weight, options = "", "", [""]
    for row in files("clusterconsole.logs").joinpath("rules.txt").read_text(encoding="utf-8").splitlines():
        if heading := re.fullmatch(r"\[(\w+ \w+.*)\]", row):
            cause, weight, *options = heading[1].split()
        elif row and not row.startswith("#"):
            near, unless = _listed(options, "near="), _listed(options, "unless=")
            for phrase in _spellings(row):
                pieces = tuple(phrase.encode().split(b"*"))
                yield Rule(cause, Weight[weight.upper()], pieces, frozenset(options), near, unless)


def rules_for(shape: bytes) -> list[Rule]:
    """The rules that a lower-case line of this shape may match, the strongest first."""
    spaced = _single_spaced(shape)
    found = sorted(entry for entry in _with_words_in(shape) if _in_order(entry.shapes, spaced))
    return [entry.rule for entry in found]


def has_words_of_a_rule(text: bytes) -> bool:
    return bool(_with_words_in(text))


def _with_words_in(text: bytes) -> list[_Entry]:
    index, words = _index(), set(text.translate(_LETTERS).split())
    return [entry for word in index.keys() & words for entry in index[word] if entry.words <= words]


@cache
def _index() -> dict[bytes, list[_Entry]]:
    """Each rule under the longest word of its phrase, so that most lines are tried against none."""
    index: dict[bytes, list[_Entry]] = {}
    for order, rule in enumerate(all_rules()):
        whole = (piece.removeprefix(b"error") for piece in rule.pieces)  # that may end a class's name
        words = b" ".join(whole).translate(_LETTERS).split()
        entry = _Entry((-rule.weight, order), frozenset(words), tuple(map(shape_of, rule.pieces)), rule)
        index.setdefault(max(words, key=len), []).append(entry)
    return index


def _single_spaced(text: bytes) -> bytes:
    return b" ".join(text.split())


def _listed(options: list[str], name: str) -> tuple[bytes, ...]:
    lists = (option.removeprefix(name) for option in options if option.startswith(name))
    return tuple(word.replace("+", " ").encode() for words in lists for word in words.split(","))


def _spellings(row: str) -> Iterator[str]:
    parts = _CHOICE.split(row)
    return map("".join, product(*(part.split("|") if odd % 2 else [part] for odd, part in enumerate(parts))))


def _in_order(pieces: tuple[bytes, ...], text: bytes) -> bool:
    at = 0
    for piece in pieces:
        at = _find_words(piece, text, at)
        if at < 0:
            return False
        at += len(piece)
    return True


def _find_words(piece: bytes, text: bytes, at: int) -> int:
    """Where the piece is, other than as part of a longer word. A class's name may end in `error`."""
    starts_word = piece[:1].isalpha() and not piece.startswith(b"error")
    while (at := text.find(piece, at)) >= 0:
        after = text[at + len(piece) : at + len(piece) + 1]
        runs_on = (piece[-1:].isalpha() and after.isalpha()) or (piece[-1:].isdigit() and after.isdigit())
        if not runs_on and not (starts_word and at and text[at - 1 : at].isalpha()):
            return at
        at += 1
    return -1
