"""A user's file as clean text, however an editor saved it."""

import codecs
import re
from pathlib import Path

from clusterconsole.errors import FileError
from clusterconsole.text import size

MAX_FILE_BYTES = 4 * 1024**2
UNDECODED = "\ufffd"  # stands for bytes that are not UTF-8: harmless in a comment, refused in a value

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark begins this one
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_UNREADABLE = re.compile(r"[\x80-\x9f\u2028\u2029\ufffe\uffff]")
_BLANKS = " \t\u3000"
_FENCE = re.compile(r"^```", re.MULTILINE)


def read_text(path: Path) -> str:
    """The text with plain newlines and spaces, no byte order mark and no space at the end of a line."""
    data = _read_bytes(path)
    text = data.decode(_encoding(data), errors="replace").rstrip("\x1a")  # DOS ends a file with Ctrl-Z
    lines = re.split(r"\r{0,2}\n|\r", _UNREADABLE.sub(UNDECODED, text).replace("\u00a0", " "))
    text = "\n".join(line.lstrip("\ufeff").rstrip(_BLANKS) for line in lines)
    if slip := _CONTROL.search(text) or _FENCE.search(text):
        line = text.count("\n", 0, slip.start()) + 1
        if slip.re is _FENCE:
            raise FileError(path, line, "holds a Markdown fence", "Remove the ``` lines.")
        raise FileError(path, line, f"holds the control character {slip[0]!r}", "Save it as plain text.")
    return text


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise FileError(path, None, "no such file", "Check the path.") from None
    except OSError as error:
        raise FileError(path, None, f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise FileError(path, None, f"is larger than the limit of {size(MAX_FILE_BYTES)}", "Check the path.")
    return data


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # UTF-16 without a mark shows in the zero half of each ASCII character.
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) > len(data) / 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
