"""allreduce: a real collective, started by the job's own launcher, and its bandwidth."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from clusterconsole.checks.finding import Finding
from clusterconsole.spec.job import Step
from clusterconsole.spec.words import literal
from clusterconsole.text import plural, size

TIMEOUT_S = 240.0
NO_TORCH = b"<no torch>\n"
_RESULT = re.compile(rb"^<allreduce>(\{.*\})$", re.MULTILINE)


class Measurement(msgspec.Struct, frozen=True):
    backend: str
    world: int
    bytes: int
    seconds: float
    is_right: bool


def as_step(step: Step, kind: str | None) -> Step:
    """The job, with our program in place of its command."""
    program = Path(__file__).with_name("allreduce_program.py").read_text("utf-8")
    words = ("-c", literal(program), kind or "cpu", step.launcher)
    own_args = {"deepspeed": ("--no_local_rank",), "ray": step.launcher_args}.get(step.launcher, ())
    return replace(step, words=words, launcher_args=own_args, resume_args=(), timeout_s=TIMEOUT_S, stop_grace_s=0)


def measurements(log: bytes) -> list[Measurement]:
    return [msgspec.json.decode(found, type=Measurement) for found in _RESULT.findall(log)]


def judge(results: list[Measurement], kinds: Mapping[str, str | None]) -> list[Finding]:
    """`kinds` has the kind of each node's cards."""
    if not results:
        return [Finding(None, "allreduce", "unknown", "the all-reduce reported nothing", "Check again.")]
    slowest = max(results, key=lambda result: result.seconds)
    what = f"{slowest.backend} all-reduce of {size(slowest.bytes)} over {plural(slowest.world, 'rank')}"
    if not all(result.is_right for result in results):
        fix = "Do not train on these nodes until the cards and the network have been tested."
        return [Finding(None, "allreduce", "fail", f"a {what} gave a wrong sum", fix, "hardware_fault")]
    # Bus bandwidth, as nccl-tests defines it, can be held against the speed of the link.
    bandwidth = slowest.bytes / slowest.seconds * 2 * (slowest.world - 1) / slowest.world
    message = f"{what}: {bandwidth / 1e9:.2f} GB/s bus bandwidth" if slowest.world > 1 else what
    if slowest.backend == "gloo" and set(kinds.values()) - {"cpu", None}:
        fix = "Install a build of torch for these cards."
        return [Finding(node, "allreduce", "warn", f"torch cannot use the cards; {message}", fix) for node in kinds]
    return [Finding(node, "allreduce", "pass", message) for node in kinds]
