"""The variables that name interfaces and InfiniBand adapters, read as their libraries read them."""

from collections.abc import Iterable, Mapping

from clusterconsole.checks.facts import Interface

GLOO = "GLOO_SOCKET_IFNAME"
VARIABLES = (GLOO, "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME")


def selects(pattern: str, name: str, port: str | None = None) -> bool:
    """NCCL's syntax: a list of prefixes, each with an optional :PORT; a leading ^ excludes, and then = is exact."""
    excludes, pattern = pattern.startswith("^"), pattern.removeprefix("^")
    exact, pattern = pattern.startswith("="), pattern.removeprefix("=")
    for entry in filter(None, pattern.split(",")):
        wanted, wanted_port, *_ = *entry.split(":"), ""
        if (name == wanted if exact else name.startswith(wanted)) and (not port or wanted_port in ("", port)):
            return not excludes
    return excludes


def selected(variable: str, value: str, interfaces: Iterable[Interface]) -> list[Interface]:
    if variable == GLOO:  # which knows only whole names
        return [interface for interface in interfaces if interface.name in value.split(",")]
    return [interface for interface in interfaces if selects(value, interface.name)]


def preferred(values: Mapping[str, str | None], interfaces: Iterable[Interface]) -> list[Interface]:
    """The working interfaces that the user's own variables point at, if any."""
    usable = [interface for interface in interfaces if interface.usable]
    named = (selected(variable, value, usable) for variable in VARIABLES if (value := values.get(variable)))
    return next(filter(None, named), [])
