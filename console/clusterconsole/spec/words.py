"""Words: text whose variables are filled in on the node, and never split, globbed or executed.

A Word is a string in one normal form: `${NAME}` and `${NAME:-default}` are variables and `$$` is a dollar sign.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

Word = str

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_DOLLAR = re.compile(rf"\$(?:\$|(?P<bare>{NAME})|\{{(?P<name>{NAME})(?::-(?P<default>[^}}]*))?\}})?")
_PIECE = re.compile(
    r"""(?P<space>\s+)|(?P<joined>\\\n)|'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)"|\\(?P<escaped>.)"""
    rf"""|(?P<plain>(?:\$\{{{NAME}:-[^}}]*\}}|[^\s'"\\])+)|(?P<stray>.)""",
    re.DOTALL | re.ASCII,
)
_ESCAPED_IN_QUOTES = re.compile(r'\\([$`"\\\n])')
_HOME = re.compile(r"(^|=)~(?=/|$)")


class Variable(NamedTuple):
    name: str
    default: str | None

    @property
    def word(self) -> Word:
        return f"${{{self.name}}}" if self.default is None else f"${{{self.name}:-{self.default}}}"


def literal(text: str) -> Word:
    return text.replace("$", "$$")


def from_value(text: str) -> Word:
    """An `env` value or a path: a leading `~` and variables count, quotes and spaces are text."""
    return re.sub(r"^~(?=/|$)", "${HOME}", _normalise(text))


def split(text: str) -> list[Word]:
    """Split as a shell would. Raises ValueError on an unclosed quote."""
    words: list[Word] = []
    word: Word | None = None
    position = 0
    while piece := _PIECE.match(text, position):
        position, kind = piece.end(), piece.lastgroup
        if kind == "stray":
            raise ValueError(
                "it ends in a backslash" if piece[0] == "\\" else f"a {piece[0]} is never closed"
            )
        if kind == "space":
            words += [] if word is None else [word]
            word = None
        elif kind == "plain" and word is None and piece[0].startswith("#"):
            position = (text + "\n").index("\n", piece.start())
        elif kind and kind != "joined":
            word = _extend(word or "", kind, piece[kind])
    return words if word is None else [*words, word]


def parts(word: Word) -> Iterator[str | Variable]:
    position = 0
    for match in _DOLLAR.finditer(word):
        yield word[position : match.start()]
        name = match["name"] or match["bare"]
        yield Variable(name, match["default"]) if name else "$"
        position = match.end()
    yield word[position:]


def variables(word: Word) -> list[Variable]:
    return [part for part in parts(word) if isinstance(part, Variable)]


def expand(word: Word, values: Mapping[str, str]) -> str:
    """Fill in the variables that `values` has; any other stays as `$NAME`."""
    pieces = list(parts(word))
    text = ""
    for part, following in zip(pieces, [*pieces[1:], ""], strict=True):
        if isinstance(part, str):
            text += part
        elif part.name in values:
            text += values[part.name] or part.default or ""
        elif part.default is not None:
            text += part.word
        else:
            runs_on = isinstance(following, str) and re.match(r"\w", following)
            text += f"${{{part.name}}}" if runs_on else f"${part.name}"
    return text


def to_bash(word: Word, *, strict: bool = True) -> str:
    """Bash source for exactly one argument. If strict, an unset variable ends the shell."""
    source = ""
    for part in parts(word):
        if isinstance(part, str):
            source += shlex.quote(part) if part else ""
        elif part.default is not None:
            source += '"${' + part.name + ':-"' + re.sub(r'([$`"\\])', r"\\\1", part.default) + '"}"'
        else:
            source += '"${' + part.name + ('?is not set}"' if strict else '-}"')
    return source or "''"


def _normalise(text: str) -> Word:
    def normal(match: re.Match[str]) -> str:
        if match["bare"]:
            return "${" + match["bare"] + "}"
        return match[0] if match["name"] else "$$"

    return _DOLLAR.sub(normal, text)


def _extend(word: Word, kind: str, text: str) -> Word:
    if kind in ("single", "escaped"):
        return word + literal(text)
    if kind == "double":
        text = _ESCAPED_IN_QUOTES.sub(lambda match: literal(match[1].strip("\n")), text)
    continues_word = bool(word) and not word.endswith("=")
    return word + _HOME.sub(
        lambda match: match[0] if continues_word and not match[1] else match[1] + "${HOME}", _normalise(text)
    )
