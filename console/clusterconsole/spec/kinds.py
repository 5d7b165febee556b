"""Kinds of value. Each has a reader and the JSON Schema that describes it, so that the two stay alike."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from clusterconsole.errors import FileError, UsageError
from clusterconsole.spec import quantities, words
from clusterconsole.spec.document import Item
from clusterconsole.spec.wording import quoted, suggestion

Schema = dict[str, Any]

SCALAR_TYPES = ["string", "number", "boolean"]  # an editor's YAML types what we keep as text
STRINGS_SCHEMA: Schema = {"$ref": "#/$defs/strings"}
DEFINITIONS: Schema = {"strings": {"type": [*SCALAR_TYPES, "array"], "items": STRINGS_SCHEMA}}

_FLAGS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


class Kind(Struct, frozen=True):
    parse: Callable[[Item], Any]
    schema: Schema

    def read(self, item: Item, key: str) -> Any:
        """Parse, giving any complaint the file, the line and the key."""
        try:
            return self.parse(item)
        except FileError:
            raise
        except UsageError as error:
            raise item.error(f"{key}: {error.message}", error.fix) from None


def text_of(item: Item) -> str:
    if isinstance(item.value, str):
        return item.value
    found = "a list" if isinstance(item.value, list) else "a mapping"
    raise UsageError(f"expected text, not {found}", "Put it in quotes if it holds ': ' or starts with [ or {.")


def entries_of(item: Item) -> dict[str, Item]:
    if not isinstance(item.value, dict):
        found = "a list" if isinstance(item.value, list) else quoted(item.value)
        raise UsageError(f"expected a mapping, not {found}", "Write key: value, with a space after the colon.")
    return item.value


def flatten(item: Item) -> Iterator[Item]:
    """The members of nested lists; anything else is a list of one."""
    if isinstance(item.value, list):
        for member in item.value:
            yield from flatten(member)
    elif item.value != "" or not item.plain:
        yield item


def scalar(parse: Callable[[str], Any], schema: Schema | None = None) -> Kind:
    return Kind(lambda item: parse(text_of(item).strip()), schema or {"type": SCALAR_TYPES})


def integer(lowest: int, highest: int) -> Kind:
    schema = {"type": ["integer", "string"], "minimum": lowest, "maximum": highest, "pattern": "^[0-9]+$"}
    return scalar(lambda text: quantities.whole_number(text, lowest, highest), schema)


def choice(*options: str) -> Kind:
    def parse(text: str) -> str:
        if text.lower() not in options:
            raise UsageError(f"{quoted(text)} is not one of {', '.join(options)}", suggestion(text, options))
        return text.lower()

    any_case = "|".join(re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", option) for option in options)
    return scalar(parse, {"anyOf": [{"enum": list(options)}, {"type": "string", "pattern": f"^({any_case})$"}]})


def matching(pattern: str, what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise UsageError(f"{quoted(text)} is not {what}")
        return text

    return parse


def names(parse: Callable[[str], str]) -> Kind:
    """A list of names, or one string of them with commas or spaces between."""

    def parse_all(item: Item) -> tuple[str, ...]:
        texts = (text_of(member).replace(",", " ") for member in flatten(item))
        return tuple(dict.fromkeys(parse(name) for text in texts for name in text.split()))

    return Kind(parse_all, STRINGS_SCHEMA)


def dictionary(parse_name: Callable[[str], str], kind: Kind, name_schema: Schema) -> Kind:
    """A mapping whose keys are the user's own."""

    def parse(item: Item) -> dict[str, Any]:
        result = {}
        for name, value in entries_of(item).items():
            try:
                result[parse_name(name)] = kind.read(value, name)
            except FileError:
                raise
            except UsageError as error:
                raise item.error(error.message, error.fix, key=name) from None
        return result

    return Kind(parse, {"type": "object", "propertyNames": name_schema, "additionalProperties": kind.schema})


def label(text: str) -> str:
    if not text or not re.sub("[\u3000\u200c\u200d]", " ", text).isprintable():
        raise UsageError(f"{quoted(text)} is not a line of printable text")
    return text


def split_words(item: Item) -> tuple[words.Word, ...]:
    result: list[words.Word] = []
    for member in flatten(item):
        try:
            result += words.split(text_of(member)) if member.value != "" or item is member else [""]
        except ValueError as error:
            message = f"cannot split {quoted(text_of(member))} into words: {error}"
            raise member.error(message, "Type and quote it as you would in a shell.") from None
    return tuple(result)


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise UsageError(f"{quoted(text)} is neither true nor false")
    return _FLAGS[text.lower()]


variable_name = matching(words.NAME, "a variable's name: letters, digits and _, not starting with a digit")

LABEL = scalar(label)
FLAG = scalar(_flag, {"anyOf": [{"type": "boolean"}, choice(*_FLAGS).schema, {"enum": [0, 1]}]})
PORT = integer(1, 65535)
WORDS = Kind(split_words, STRINGS_SCHEMA)
ENV = dictionary(
    variable_name,
    Kind(lambda item: words.from_value(text_of(item)), {"type": [*SCALAR_TYPES, "null"]}),
    {"pattern": f"^{words.NAME}$"},
)
