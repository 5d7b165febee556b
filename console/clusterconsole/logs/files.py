"""Log files as chunks of whole lines."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from io import BufferedReader

from clusterconsole.errors import FileError

_BLOCK = 256 * 1024
_LINE_LIMIT = 1024 * 1024
_GZIP_MAGIC = b"\x1f\x8b"


def read_chunks(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """The file's lines, unzipped and as UTF-8. A line of over a mebibyte loses its middle."""
    try:
        with open(path, "rb") as file:
            yield from _whole_lines(_as_utf8(_blocks(file)))
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FileError(path, None, f"damaged gzip data ({error})", "Copy the file again.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(path, None, f"cannot be read: {reason}", "Name a readable log file.") from None


def _blocks(file: BufferedReader) -> Iterator[bytes]:
    source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    try:
        while block := source.read1(_BLOCK):
            yield block
    except EOFError:
        return  # a gzip file that is still being written: what it holds so far is good


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(blocks, b"")
    if not first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    decode = codecs.getincrementaldecoder("utf-16")(errors="replace").decode
    yield decode(first).encode()
    for block in blocks:
        yield decode(block).encode()


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        if end:
            yield rest + block[:end]
            rest = b""
        rest += block[end:]
        if len(rest) > _LINE_LIMIT:
            rest = rest[: _LINE_LIMIT // 2] + rest[-_LINE_LIMIT // 2 :]
    if rest:
        yield rest
