"""Tables of keys: one table gives both the reader of a mapping and its JSON Schema."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from clusterconsole.spec.document import Item
from clusterconsole.spec.kinds import SCALAR_TYPES, Kind, entries_of, flatten
from clusterconsole.spec.wording import quoted, suggestion

# Keys that people bring from other tools, too unlike ours for a spelling match.
_OTHER_TOOLS = {
    "cwd": "workdir",
    "environment": "env",
    "gpus": "slots",
    "hosts": "nodes",
    "ip": "address",
    "name": "host",
    "run": "command",
    "script": "command",
}


class Key(Struct, frozen=True):
    kind: Kind
    description: str


def record(keys: Mapping[str, Key], required: tuple[str, ...] = ()) -> Kind:
    """A mapping with known keys, read into a dict. A key left empty reads as None."""

    def parse(item: Item) -> dict[str, Any]:
        result = {}
        for name, value in entries_of(item).items():
            if name in keys:
                result[name] = None if value.is_null else keys[name].kind.read(value, name)
            elif not name.startswith("x-"):
                ours = _OTHER_TOOLS.get(name, name)
                fix = suggestion(ours if ours in keys else name, keys)
                raise item.error(f"unknown key {quoted(name)}", fix, key=name)
        for name in required:
            if result.get(name) is None:
                raise item.error(f"`{name}` is missing", f"Add it. {keys[name].description}", key=name)
        return result

    properties = {
        name: {
            "description": key.description,
            "anyOf": [key.kind.schema, *([] if name in required else [{"type": "null"}])],
        }
        for name, key in keys.items()
    }
    schema = {"type": "object", "properties": properties, "patternProperties": {"^x-": {}}}
    return Kind(parse, {**schema, "additionalProperties": False, "required": list(required)})


def shorthand(key: str, kind: Kind) -> Kind:
    """A record that may be written as the value of one key alone."""

    def parse(item: Item) -> Any:
        return kind.parse(item if isinstance(item.value, dict) else Item({key: item}, item.path, item.line))

    return Kind(parse, {"anyOf": [{"type": SCALAR_TYPES}, kind.schema]})


def located_list(kind: Kind, what: str) -> Kind:
    """Each member with the item that it was read from. Lists may nest, so that anchors can hold groups."""
    member_or_group = {"anyOf": [kind.schema, {"type": "array", "items": {"anyOf": [kind.schema, {"type": "array"}]}}]}
    return Kind(
        lambda item: [(member, kind.read(member, what)) for member in flatten(item)],
        {"anyOf": [kind.schema, {"type": "array", "items": member_or_group}]},
    )


def given(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without the keys that were left empty."""
    return {name: value for name, value in settings.items() if value is not None}
