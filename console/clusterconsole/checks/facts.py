"""What the agent's probes report, and what they are asked."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from clusterconsole.cards.card import Card, Kind, Reading
from clusterconsole.remote.leftover import Leftover
from clusterconsole.spec.node import Node


class Interface(Struct, frozen=True):
    name: str
    addresses: tuple[str, ...] = ()  # each ADDRESS/PREFIX
    up: bool = True
    loopback: bool = False
    mtu: int = 1500

    @property
    def usable(self) -> bool:
        return self.up and bool(self.addresses)

    @property
    def hosts(self) -> list[str]:
        return [address.partition("/")[0] for address in self.addresses]


class InfinibandPort(Struct, frozen=True):
    device: str
    port: str
    state: str


class Limits(Struct, frozen=True):
    """None is no limit."""

    open_files: int | None = None
    locked_bytes: int | None = None


class PortHolder(Struct, frozen=True):
    pid: int
    command: str


class Machine(Struct, frozen=True):
    now: float = 0.0
    network_id: str = ""
    ssh_address: str = ""
    interfaces: tuple[Interface, ...] = ()
    infiniband: tuple[InfinibandPort, ...] = ()
    listening: frozenset[int] = frozenset()
    port_holder: PortHolder | None = None  # of the job's own `port`
    claims: dict[str, str] = {}  # "port-29500", "nvidia-0" or "slot-0" -> run
    shm_free: int | None = None
    ram_available: int | None = None
    limits: Limits = Limits()
    state_folder: str = ""
    state_free: int | None = None
    state_writable: bool | None = None


class Survey(Struct, frozen=True):
    """All that is known of a node before the job's environment is entered."""

    node: Node
    machine: Machine = Machine()
    reading: Reading = Reading()
    leftovers: tuple[Leftover, ...] = ()
    home: str = ""
    clock_ahead_s: float = 0.0  # of the console's
    clock_doubt_s: float = 0.0

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def kind(self) -> Kind | None:
        """Of its cards; None when none could be read."""
        return self.reading.cards[0].kind if self.reading.cards else None

    def cards_at(self, indexes: Collection[int]) -> list[Card]:
        return [card for card in self.reading.cards if card.index in indexes]


class Dialled(Struct, frozen=True):
    source: str | None
    error: str | None = None


class PathRequest(Struct, frozen=True):
    path: str
    writable: bool
    read: bool  # send its text, if it is a DeepSpeed config


class JobRequest(Struct, frozen=True):
    variables: str  # bash: the start of the prelude
    prelude: str
    workdir: str | None
    words: list[str]
    paths: list[PathRequest]
    names: list[str]  # variables to report if unset
    watched: tuple[str, ...]  # variables to report the values of
    modules: list[str] | None  # None: leave Python alone
    imports: list[str]  # to import for real
    path_wait_s: float
    setup_wait_s: float


class PathFacts(Struct, frozen=True):
    path: str
    kind: Literal["file", "folder", "glob", "special", "missing", "error", "hung"]
    count: int = 0  # of matches, or of a folder's entries
    size: int = 0
    sampled: bool = False  # count and size cover only a part
    has_folders: bool = False
    empty_file: str | None = None
    error: str | None = None
    write_error: str | None = None
    free: int | None = None
    text: str | None = None


class Module(Struct, frozen=True):
    place: str = ""
    version: str | None = None


class Python(Struct, frozen=True):
    executable: str | None = None
    version: str | None = None
    modules: dict[str, Module] = {}
    torch_cuda: str | None = None
    activation: str | None = None  # a line of ~/.bashrc
    hung: bool = False
    error: str = ""


class BuildLock(Struct, frozen=True):
    path: str
    age_s: float
    held: bool  # by a process on this node
    shared: bool  # on a network disk, where another node may hold it


class Builders(Struct, frozen=True):
    ninja: bool = True
    compiler: bool = True
    libaio: bool = True
    nvcc: str | None = None
    nvcc_path: str | None = None
    prebuilt: tuple[str, ...] = ()
    locks: tuple[BuildLock, ...] = ()


class Import(Struct, frozen=True):
    module: str
    code: int | None  # None when it ran out of time
    output: str


class JobFacts(Struct, frozen=True):
    entered: bool = False  # the environment was reached; if not, `workdir` or `code` and `output` say why
    workdir: PathFacts | None = None
    code: int | None = None
    output: str = ""
    arguments: tuple[str, ...] = ()
    paths: tuple[PathFacts, ...] = ()
    unset: tuple[str, ...] = ()
    env: dict[str, str] = {}
    limits: Limits = Limits()
    python: Python | None = None
    imports: tuple[Import, ...] = ()
    cann: str | None = None
    builders: Builders | None = None
