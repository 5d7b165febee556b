"""Part of the config check: `launcher_args` and variables that would undo what we have arranged."""

import ipaddress
from collections.abc import Iterator, Mapping

from clusterconsole.checks import routes
from clusterconsole.checks.facts import Survey
from clusterconsole.checks.finding import Finding, Status
from clusterconsole.spec.job import Step
from clusterconsole.text import one_line

VARIABLES = ("MASTER_ADDR",)

_PLACING = "`nodes`, `per_node` and `cards`"
# By launcher and option: what it would do, and the job's keys that say it instead.
_NOT_PER_NODE: tuple[Status, str] = ("fail", "is unknown to DeepSpeed's per-node launcher")
_OPTIONS: dict[str, dict[str, tuple[Status, str, str]]] = {
    "deepspeed": dict.fromkeys(
        ("num_gpus", "num_accelerators", "num_nodes", "hostfile", "include", "exclude", "no_ssh", "launcher"),
        (*_NOT_PER_NODE, _PLACING),
    ),
    "torchrun": {
        **dict.fromkeys(("nnodes", "nproc_per_node", "node_rank"), ("warn", "overrides the placement", _PLACING)),
        "standalone": ("warn", "makes each node a world of its own", _PLACING),
        "max_restarts": ("warn", "has no effect: the first rank to fail ends the attempt", "`restarts`"),
    },
}


def judge(step: Step, master: Survey | None, envs: Mapping[str, Mapping[str, str]]) -> Iterator[Finding]:
    for option in (word.partition("=")[0] for word in step.launcher_args if word.startswith("--")):
        if known := _OPTIONS.get(step.launcher, {}).get(option[2:].replace("-", "_")):
            status, effect, keys = known
            if option != "--standalone" or len(envs) > 1:
                yield Finding(None, "config", status, f"{option} {effect}", f"Remove it, and use {keys}.")
    addresses = {env.get("MASTER_ADDR", "") for env in envs.values()}
    if master and step.launcher == "shell" and not master.node.train_address:
        for address in sorted(filter(_is_address, addresses)):
            if not routes.owner_of(master, address):
                message = f"MASTER_ADDR={one_line(address)} is no address of the first node, {master.name}"
                yield Finding(None, "config", "warn", message, "Remove it: it is set for you.", "rendezvous_timeout")


def _is_address(text: str) -> bool:
    try:
        return not ipaddress.ip_address(text).is_loopback
    except ValueError:
        return False
