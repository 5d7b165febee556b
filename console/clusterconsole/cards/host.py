"""The machine around a node's cards, at one moment. What was not observed is None."""

from msgspec import Struct
from msgspec.structs import replace

from clusterconsole.remote.agent import Agent
from clusterconsole.text import one_line


class Nic(Struct, frozen=True):
    name: str
    addresses: tuple[str, ...]  # each with its prefix length
    up: bool
    mtu: int
    received_per_s: float | None  # bytes; RDMA goes past these counters
    sent_per_s: float | None


class Disk(Struct, frozen=True):
    """One that does not answer, such as a dead network mount, has no sizes."""

    path: str
    type: str
    total_bytes: int | None = None
    used_bytes: int | None = None
    free_bytes: int | None = None


class HostProcess(Struct, frozen=True):
    pid: int
    user: str | None
    name: str
    command: str
    cpu_percent: float | None  # of one core
    memory_bytes: int


class Host(Struct, frozen=True):
    cores: int | None
    cpu_percent: float | None  # of all cores
    load: tuple[float, float, float]
    memory_total_bytes: int | None
    memory_available_bytes: int | None
    nics: tuple[Nic, ...]
    disks: tuple[Disk, ...]
    processes: tuple[HostProcess, ...]  # the busiest first


async def read_host(agent: Agent) -> Host:
    """Rates are over the time since the last call, or a quarter of a second. All its text is safe to print."""
    host = await agent.ask("devices.host.describe", Host)
    return replace(
        host,
        nics=tuple(replace(nic, name=one_line(nic.name)) for nic in host.nics),
        disks=tuple(replace(disk, path=one_line(disk.path), type=one_line(disk.type)) for disk in host.disks),
        processes=tuple(map(_printable, host.processes)),
    )


def _printable(process: HostProcess) -> HostProcess:
    name = one_line(process.name)
    return replace(
        process, name=name, command=one_line(process.command) or name, user=process.user and one_line(process.user)
    )
