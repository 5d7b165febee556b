"""Text for people: foreign bytes made harmless, and figures made short."""

import re

_COLOUR = r"\x1b\[[0-9;:]{0,64}m"
_ESCAPE = (
    r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]"  # cursor movement, erasing, colours
    r"|\x1b[\]PX^_][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"  # titles, links, the clipboard
)
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_UNSAFE = re.compile(f"(?P<colour>{_COLOUR})|(?P<escape>{_ESCAPE})|{_CONTROL}")


def printable(text: str | bytes, *, colours: bool = False) -> str:
    """Text that cannot drive a terminal. Newlines and tabs stay; colours stay only when asked for."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")

    def replace(match: re.Match[str]) -> str:
        if match.lastgroup == "colour" and colours:
            return match[0]
        return "" if match.lastgroup else "\ufffd"

    return _UNSAFE.sub(replace, text)


def one_line(text: str | bytes, limit: int = 300) -> str:
    """Printable text on a single line of at most `limit` characters."""
    start = text[: limit * 8]
    start = start.decode(errors="replace") if isinstance(start, bytes) else start
    line = " ".join(printable(start.replace("\r", " ")).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def figure(value: float | str | None, unit: str = "") -> str:
    if value is None:
        return "-"
    if isinstance(value, str):
        return value
    return (f"{value:,.0f}" if abs(value) >= 1000 or isinstance(value, int) else f"{value:.4g}") + unit


def duration(seconds: float) -> str:
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d{hours % 24:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def size(byte_count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if byte_count < 1024:
            return f"{byte_count:.0f} {unit}" if unit != "GiB" else f"{byte_count:.1f} GiB"
        byte_count /= 1024
    return f"{byte_count:.1f} TiB"


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"
