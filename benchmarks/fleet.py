"""Many nodes that are loopback addresses of one real sshd, and pdsh set up fairly beside them."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.lab.support.sshd import Sshd, loopback_addresses


@dataclass(frozen=True)
class Fleet:
    sshd: Sshd
    inventory: Path
    env: dict[str, str]  # in which clusterconsole finds these nodes, and keeps its history apart

    def write(self, name: str, text: str) -> Path:
        path: Path = self.sshd.folder / name
        path.write_text(text)
        return path

    def pdsh(self, script: str, *ssh_options: str) -> list[str]:
        """With ssh's cheapest sound key exchange, and a file limit that pdsh need not spend its time closing."""
        options = " ".join(["-F", str(self.sshd.ssh_config), "-oKexAlgorithms=curve25519-sha256", *ssh_options])
        limited = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh", "env", f"PDSH_SSH_ARGS_APPEND={options}"]
        return [*limited, "pdsh", "-S", "-t", "120", "-R", "ssh", "-w", ",".join(self.sshd.names), script]

    @contextlib.contextmanager
    def control_masters(self) -> Iterator[str]:
        """Yields the ssh option that uses them."""
        option = f"-oControlPath={self.sshd.folder}/%n.socket"
        try:
            opening = self.pdsh("true", option, "-oControlMaster=yes", "-oControlPersist=600")
            subprocess.run(opening, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            yield option
        finally:
            for name in self.sshd.names:
                subprocess.run(["ssh", "-F", self.sshd.ssh_config, option, "-O", "exit", name], capture_output=True)


@contextlib.contextmanager
def fleet(count: int, node_env: dict[str, str] | None = None) -> Iterator[Fleet]:
    with Sshd(loopback_addresses(count), extra=["MaxStartups 4096"], env=node_env) as sshd:
        inventory = sshd.folder / "hostfile"
        inventory.write_text("\n".join(sshd.names))
        ours = {"INVENTORY": inventory, "SSH_CONFIG": sshd.ssh_config, "STORE": sshd.folder / "store"}
        yield Fleet(sshd, inventory, {**os.environ, **{f"CLUSTERCONSOLE_{k}": str(v) for k, v in ours.items()}})
