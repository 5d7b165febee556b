"""One look at a node's cards, whoever made them."""

from __future__ import annotations

import functools
import os
import time

from .. import claims, kernel
from ..session import Json, Session, operation
from . import nvidia, slots, tools

_XID_WINDOW_S = 24 * 3600


@functools.lru_cache(maxsize=None)
def _vendors() -> list[str]:
    """Whose software is installed. rocm-smi comes last, since it may be there for a processor's own graphics."""
    if os.environ.get("CLUSTERCONSOLE_CPU_ONLY"):
        return ["cpu"]
    found = {"ascend": tools.find("npu-smi"), "nvidia": nvidia.has_library(), "amd": tools.find("rocm-smi")}
    return [vendor for vendor in found if found[vendor]] or ["cpu"]


def _claimed(session: Session, kind: str) -> dict[str, str]:
    prefix = claims.card_prefix(session, kind)
    held = {name[len(prefix) :]: run for name, run in claims.holders().items() if name.startswith(prefix)}
    return {index: run for index, run in held.items() if index.isdigit()}


@operation
def snapshot(session: Session, kind: str | None, health: bool, wait_s: float, reuse_s: float | None) -> Json:
    """What needs no vendor's tool, for cards of this kind or else of the likeliest."""
    kind = kind if kind in _vendors() else _vendors()[0]
    facts: Json = {"kind": kind, "kinds": _vendors(), "runs": _claimed(session, str(kind))}
    if kind == "cpu":
        facts["cpu"] = slots.read(session, set(facts["runs"].values()))
    elif kind == "nvidia" and nvidia.has_bindings():
        facts["nvidia"] = nvidia.read(health, time.monotonic() + wait_s, reuse_s)
        facts["xid_lines"] = kernel.xid_lines(session, _XID_WINDOW_S) if health else None
    return facts
