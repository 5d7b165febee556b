"""The logs in corpus/, each with what it should be read as."""

import re
from pathlib import Path
from typing import NamedTuple


class Case(NamedTuple):
    name: str
    words: list[str]
    log: bytes

    @property
    def expected(self):
        return dict(word.split("=") for word in self.words if "=" in word)


def load(*names):
    text = "".join(Path(__file__).with_name("corpus").joinpath(f"{name}.txt").read_text("utf-8") for name in names)
    text = re.sub(r"(?m)^# .*\n", "", text).replace("␍", "\r").replace("␛", "\x1b")
    parts = (part.partition("\n") for part in text.split("\n=== ")[1:])
    return [Case(head.partition(":")[0], head.split()[1:], log.encode()) for head, _, log in parts]
