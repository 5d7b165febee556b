"""Network interfaces and InfiniBand ports, asked of the kernel: a container may have no `ip`."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import socket
import struct
from typing import Any, Iterator

from .. import netlink

_GET_FLAGS, _GET_MTU = 0x8913, 0x8921
_UP_AND_RUNNING, _LOOPBACK = 0x41, 0x8
_GET_ADDRESS = 22
_PEER, _LOCAL = 1, 2
_LINK_SCOPE = 253


def interfaces() -> list[dict[str, Any]]:
    addresses: dict[int, list[str]] = {}
    for index, address in _addresses():
        addresses.setdefault(index, []).append(address)
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for index, name in socket.if_nameindex():
            request = struct.pack("40s", name.encode(errors="surrogateescape"))
            with contextlib.suppress(OSError):  # it has just gone
                (flags,) = struct.unpack_from("H", fcntl.ioctl(handle, _GET_FLAGS, request), 16)
                (mtu,) = struct.unpack_from("i", fcntl.ioctl(handle, _GET_MTU, request), 16)
                state = {"up": flags & _UP_AND_RUNNING == _UP_AND_RUNNING, "loopback": bool(flags & _LOOPBACK)}
                found.append(dict(state, name=name, mtu=mtu, addresses=addresses.get(index, [])))
    return found


def _addresses() -> Iterator[tuple[int, str]]:
    """Each interface's number with an ADDRESS/PREFIX of it; IPv4 first."""
    for body in netlink.dump(socket.NETLINK_ROUTE, _GET_ADDRESS, bytes(8)):
        family, prefix, _, scope, index = struct.unpack_from("BBBBI", body)
        values = dict(netlink.records(body[8:], "HH"))
        if family == socket.AF_INET or (family == socket.AF_INET6 and scope != _LINK_SCOPE):
            yield index, f"{socket.inet_ntop(family, values.get(_LOCAL) or values[_PEER])}/{prefix}"


def infiniband() -> list[dict[str, Any]]:
    ports = []
    for path in sorted(glob.glob("/sys/class/infiniband/*/ports/*/state")):
        device, _, port, _ = path.split("/")[-4:]
        with contextlib.suppress(OSError), open(path) as file:
            ports.append({"device": device, "port": port, "state": file.read().rpartition(":")[2].strip()})
    return ports
