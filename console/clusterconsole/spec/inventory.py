"""Finding and loading the inventory."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from platformdirs import user_config_path

from clusterconsole.errors import FileError, UsageError
from clusterconsole.spec.hostfile import read_hostfile
from clusterconsole.spec.hosts import identity
from clusterconsole.spec.inventory_file import read_inventory_file
from clusterconsole.spec.node import Node
from clusterconsole.spec.ranges import MAX_NAMES
from clusterconsole.spec.selection import select
from clusterconsole.spec.source import read_text
from clusterconsole.spec.wording import quoted

INVENTORY_VARIABLE = "CLUSTERCONSOLE_INVENTORY"

_FILE_NAMES = ("inventory.yaml", "inventory.yml", "hostfile")
_YAML_START = re.compile(r"""---|%YAML|\{|-(\s|$)|["']?[\w-]+["']?\s*[:：](\s|$)|(nodes|defaults)[:：]\D""")


class Inventory(Struct, frozen=True):
    path: str | None  # absolute; None where no file was found
    nodes: tuple[Node, ...]

    def narrow(self, only: str | None, exclude: str | None) -> "Inventory":
        """The nodes of `only` without those of `exclude`, in the inventory's order."""
        kept = {node.name for node in (self.nodes if only is None else select(self.nodes, only))}
        if exclude:
            kept -= {node.name for node in select(self.nodes, exclude)}
        if not kept:
            raise UsageError(f"excluding {quoted(exclude or '')} leaves no nodes", "Exclude fewer.")
        return Inventory(self.path, tuple(node for node in self.nodes if node.name in kept))


def load_inventory(path: Path | None) -> Inventory:
    """The given file, else the first one found, else just localhost."""
    path = path or find_inventory()
    if path is None:
        return Inventory(None, (Node("localhost"),))
    text = read_text(path)
    read = read_inventory_file if _is_yaml(text) else read_hostfile
    return Inventory(os.path.abspath(path), _distinct(read(text, path), path))


def find_inventory() -> Path | None:
    if named := os.environ.get(INVENTORY_VARIABLE):
        path = Path(os.path.expanduser(named))
        if not os.path.exists(path):
            raise FileError(path, None, "no such file", f"Correct or unset ${INVENTORY_VARIABLE}.")
        return path
    candidates = (folder / name for folder in (Path(), user_config_path("clusterconsole")) for name in _FILE_NAMES)
    # A broken link counts as found: passing over it would run the job on other nodes.
    return next((path for path in candidates if os.path.lexists(path) and not os.path.isdir(path)), None)


def _is_yaml(text: str) -> bool:
    lines = (line.strip() for line in text.split("\n"))
    return bool(_YAML_START.match(next((line for line in lines if line and line[0] != "#"), "")))


def _distinct(located: Iterable[tuple[int, Node]], path: Path) -> tuple[Node, ...]:
    nodes: list[Node] = []
    first_lines: dict[str, int] = {}
    for line, node in located:
        host = identity(node.name)
        if host in first_lines:
            message = f"duplicate host {quoted(node.name)}, first given on line {first_lines[host]}"
            raise FileError(path, line, message, "List each host once, with its number of ranks as slots.")
        if host == "all":
            raise FileError(path, line, "a node cannot be named 'all', which selects every node", "Rename it.")
        if len(nodes) == MAX_NAMES:
            raise FileError(path, line, f"passes the limit of {MAX_NAMES:,} nodes")
        first_lines[host] = line
        nodes.append(node)
    if not nodes:
        raise FileError(path, None, "lists no nodes", "Add one host a line, such as: gpu01 slots=8")
    return tuple(nodes)
