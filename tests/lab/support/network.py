"""The lab's wiring: bridges in a hub namespace, and a cable to each machine."""

import contextlib
from dataclasses import dataclass

from tests.lab.support.namespace import Namespace

CONSOLE = 254  # the console's host number; node nN has N


@dataclass(frozen=True)
class Cable:
    network: int  # 0 joins everything; 1 and up join the nodes' further NICs
    host: int

    @property
    def address(self):
        return f"10.77.{self.network}.{self.host}"

    @property
    def mac(self):
        return f"02:77:00:00:{self.network:02x}:{self.host:02x}"

    @property
    def port(self):
        return f"port{self.network}-{self.host}"

    @property
    def bridge(self):
        return f"bridge{self.network}"


class Hub(Namespace):
    def __init__(self, node_count):
        super().__init__("ip link set lo up", own_network=True)
        self._hosts = [*range(1, node_count + 1), CONSOLE]
        self._bridges = set()
        self.plug(Cable(0, CONSOLE), self, "uplink")

    def plug(self, cable, namespace, nic, mtu=1500):
        if cable.bridge not in self._bridges:
            self._bridges.add(cable.bridge)
            self.ip(f"link add name {cable.bridge} type bridge", f"link set {cable.bridge} arp off up")
        far_end = f"name {nic} address {cable.mac} mtu {mtu} netns {namespace.pid}"
        self.ip(
            f"link add name {cable.port} mtu 9000 type veth peer {far_end}",
            f"link set {cable.port} master {cable.bridge} up",
        )
        # With fixed neighbours a cut is silent; a failed ARP would answer "No route to host".
        peers = [Cable(cable.network, host) for host in self._hosts if host != cable.host]
        namespace.ip(
            f"address add {cable.address}/24 dev {nic}",
            f"link set {nic} up",
            *(f"neighbour replace {peer.address} lladdr {peer.mac} dev {nic}" for peer in peers),
        )

    def unplug(self, cables):
        self.ip(*(f"link delete {cable.port}" for cable in cables))

    @contextlib.contextmanager
    def cut(self, cables):
        self.ip(*(f"link set {cable.port} nomaster" for cable in cables))
        try:
            yield
        finally:
            self.ip(*(f"link set {cable.port} master {cable.bridge}" for cable in cables))
