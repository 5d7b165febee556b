"""How the agent gets onto a node: the command that waits for it, and the bytes that follow."""

import functools
import json
import re
import shlex
import sys
import zlib
from pathlib import Path

from clusterconsole import agent
from clusterconsole.spec.node import Node

READY = b"<clusterconsole ready>"

# No quote but ", no backslash, ! or $, so that sh, tcsh and fish all read it alike. It says when it is ready,
# since a login script may print or read first; the marker is split so that an echo of the command is not it.
_BOOTSTRAP = (
    "import sys,zlib;"
    'sys.version_info<(3,7) and sys.exit("its Python is older than 3.7");'
    "i=sys.stdin.buffer;o=sys.stdout.buffer;"
    'o.write(b"<clusterconsole"+b" ready>");o.flush();'
    "exec(zlib.decompress(i.read(int(next(n for n in i if n.strip())))))"
)


def command(node: Node) -> str:
    python = node.python or (sys.executable if node.is_local and not node.exec_prefix else "python3")
    return " ".join([*map(_quote, [*node.exec_prefix, python]), "-I", "-S", "-c", f"'{_BOOTSTRAP}'"])


def _quote(word: str) -> str:
    """One word to any login shell, with a leading ~/ left for it. Inside quotes, tcsh reads ! and fish reads \\."""
    home = "~/" if word.startswith("~/") else ""
    pieces = filter(None, re.split(r"([!\\])", word.removeprefix(home)))
    return home + "".join("\\" + piece if piece in ("!", "\\") else shlex.quote(piece) for piece in pieces) or "''"


@functools.cache
def payload() -> bytes:
    root = Path(agent.__file__).parent
    sources = {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in sorted(root.rglob("*.py"))}
    program = f"{sources.pop('loader.py')}\nboot({json.dumps(sources, ensure_ascii=False)})\n"
    packed = zlib.compress(program.encode(), 4)
    return b"%d\n" % len(packed) + packed
