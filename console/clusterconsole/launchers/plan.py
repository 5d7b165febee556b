"""From a placed step to each node's variables and script."""

from collections.abc import Callable
from dataclasses import dataclass

from clusterconsole.launchers import bash, deepspeed, ray, shell, torchrun
from clusterconsole.launchers.launch import Command, Setting, known, ranks_of
from clusterconsole.spec.job import Launcher
from clusterconsole.spec.node import Node
from clusterconsole.spec.placement import VISIBLE_DEVICES, Seat
from clusterconsole.spec.words import Word, literal

_COMMANDS: dict[Launcher, Callable[[Setting, int], Command]] = {
    "deepspeed": deepspeed.command,
    "torchrun": torchrun.command,
    "ray": ray.command,
    "shell": shell.command,
}


@dataclass(frozen=True)
class Launch:
    command: Command
    assignments: list[tuple[str, Word]]  # ours, the inventory's, then the job's
    prelude: str  # bash that ends in the job's environment
    files: dict[str, str]  # for the attempt's folder

    @property
    def script(self) -> str:
        return self.prelude + self.command.source + "\n"


def launch(setting: Setting, node_rank: int, node: Node) -> Launch:
    step = setting.step
    command = _COMMANDS[step.launcher](setting, node_rank)
    ours = _our_variables(setting, node_rank) | command.env
    assignments = [*ours.items(), *node.env.items(), *step.env.items()]
    files = {ray.GATE: ray.gate_source()} if step.launcher == "ray" else {}
    return Launch(command, assignments, bash.prelude(step, assignments), files)


def _our_variables(setting: Setting, node_rank: int) -> dict[str, Word]:
    seat = setting.placement.seats[node_rank]
    nic = known(seat.nic, "NIC")
    return {
        "NNODES": str(len(setting.placement.seats)),
        "NODE_RANK": str(node_rank),
        "NPROC_PER_NODE": ranks_of(seat),
        "MASTER_ADDR": setting.master_address,
        "MASTER_PORT": setting.master_port,
        "NODE_ADDR": known(seat.address, "NODE_ADDR"),
        "NCCL_SOCKET_IFNAME": "=" + nic if seat.nic_is_prefix else nic,
        "GLOO_SOCKET_IFNAME": nic,
        "HCCL_SOCKET_IFNAME": "=" + nic if seat.nic_is_prefix else nic,
        "CLUSTERCONSOLE_RUN": known(setting.run or None, "CLUSTERCONSOLE_RUN"),
        "CLUSTERCONSOLE_NODE": literal(seat.node),
        "CLUSTERCONSOLE_ATTEMPT": str(setting.attempt),
        "PYTHONUNBUFFERED": "1",
        **_card_variables(seat),
    }


def _card_variables(seat: Seat) -> dict[str, Word]:
    variables = {}
    if seat.cards and seat.kind in VISIBLE_DEVICES:
        variables[VISIBLE_DEVICES[seat.kind]] = ",".join(map(str, seat.cards))
    if seat.kind == "nvidia":
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # or CUDA numbers the cards otherwise than NVML does
    if seat.hccl_port:
        variables["HCCL_IF_BASE_PORT"] = str(seat.hccl_port)
    return variables
