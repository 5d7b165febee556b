"""A command's settings, whether written as --name value, --name=value or Hydra's a.b=value."""

from collections.abc import Sequence


class Arguments:
    """Names are without dashes or plus signs in front, and with _ for -. The last value wins."""

    def __init__(self, words: Sequence[str]) -> None:
        self.values: dict[str, str] = {}
        for word, following in zip(words, [*words[1:], "--"], strict=False):
            name, equals, value = word.partition("=")
            if equals or word.startswith("--"):
                key = name.lstrip("-+").replace("-", "_")
                self.values[key] = value if equals else "" if following.startswith("--") else following

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def number(self, *names: str) -> int | None:
        """The first of these that is a positive whole number."""
        texts = (self.values.get(name, "") for name in names)
        return next((int(text) for text in texts if text.isdecimal() and len(text) < 18 and int(text)), None)
