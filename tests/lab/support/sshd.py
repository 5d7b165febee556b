"""A real OpenSSH server with throwaway keys, on loopback.

    with Sshd(extra=["MaxSessions 2"]) as sshd:
        sshd.port, sshd.user, sshd.keys.identity, sshd.known_hosts, sshd.log
        sshd.ssh_config                 # a file in which n1 names this server

    with Sshd(loopback_addresses(256), extra=["MaxStartups 1000"]) as sshd:
        sshd.names                      # n1 to n256, each on its own 127.x address

    with Sshd(password="secret", shell="/bin/tcsh") as sshd:
        ...                             # the account, as this server alone sees it; "UsePAM yes" works too

`extra` lines come first in the server's config, so they win; a `Match` block goes last. Logins are this
user's, with HOME set to `sshd.home` and the variables in `env`. Closing ends the server and its sessions but
not what they detached: start runs in a Lab.
"""

import contextlib
import os
import pwd
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.lab.support.needs import IS_ROOT, find_program, require
from tests.lab.support.processes import read_processes
from tests.lab.support.waiting import wait_until

USER = pwd.getpwuid(os.geteuid()).pw_name
# sshd cannot separate privileges as a pretended root, so without root it runs as the real user.
AS_USER = "" if IS_ROOT else f"unshare --map-user={os.geteuid()} --map-group={os.getegid()}"
_MAX_LISTEN_SOCKS = 16  # compiled into sshd; more addresses take more listeners, which share all else


def loopback_addresses(count):
    return [f"127.77.{index // 250}.{index % 250 + 1}" for index in range(count)]


def make_key(path, kind="ed25519", passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "lab", "-f", path], check=True)
    return Path(path)


class Keys:
    """A host key and a user's key, with the server and client settings that use them."""

    def __init__(self, folder):
        self.host_key = make_key(folder / "host_key")
        self.identity = make_key(folder / "identity")
        self.authorized_keys = folder / "authorized_keys"
        self.authorized_keys.write_text((folder / "identity.pub").read_text())
        self.known_hosts = folder / "known_hosts"
        self.ssh_config = folder / "ssh_config"

    def server_config(self, folder, env, extra=()):
        """The text of sshd_config, for a server that finds host_key and authorized_keys in `folder`."""
        extra = list(extra)
        match = next((at for at, line in enumerate(extra) if line.startswith("Match ")), len(extra))
        ours = [
            f"HostKey {folder}/host_key",
            f"AuthorizedKeysFile {folder}/authorized_keys",
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in env.items()),
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PermitUserRC no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "Subsystem sftp internal-sftp",
        ]
        return "\n".join([*extra[:match], *ours, *extra[match:], ""])

    def write_client_files(self, addresses, port):
        """Write known_hosts and ssh_config for `addresses`, a mapping from names."""
        public = self.host_key.with_suffix(".pub").read_text()
        hosts = [address if port == 22 else f"[{address}]:{port}" for address in addresses.values()]
        self.known_hosts.write_text("".join(f"{host} {public}" for host in hosts))
        self.ssh_config.write_text(
            "".join(f"Host {name}\n  HostName {address}\n" for name, address in addresses.items())
            + f"Host *\n  User {USER}\n  Port {port}\n  IdentityFile {self.identity}\n  IdentitiesOnly yes\n"
            + f"  UserKnownHostsFile {self.known_hosts}\n  GlobalKnownHostsFile /dev/null\n"
        )


class Sshd:
    def __init__(self, addresses=("127.0.0.1",), extra=(), env=None, password=None, shell=None):
        assert all(address.startswith("127.") for address in addresses), "only loopback may be served"
        self.addresses = list(addresses)
        self.names = [f"n{number}" for number in range(1, len(self.addresses) + 1)]
        self.user = USER
        self._extra, self._env, self._password, self._shell = extra, env or {}, password, shell

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sshd-")))
            self.home, self.log = self.folder / "home", self.folder / "log"
            self.home.mkdir()
            self.log.touch()
            self.port = stack.enter_context(_reserved_port(self.addresses[0]))
            self.keys = Keys(self.folder)
            self.keys.write_client_files(dict(zip(self.names, self.addresses, strict=True)), self.port)
            self.ssh_config, self.known_hosts = self.keys.ssh_config, self.keys.known_hosts
            self._listeners = []
            stack.callback(self._stop)
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def drop_connections(self):
        """Kill every session, and go on listening."""
        table = read_processes()
        parents = {listener.pid for listener in self._listeners}
        while parents := {process.pid for process in table if process.parent in parents}:
            for pid in parents:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def _start(self):
        if IS_ROOT:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # sshd will not start as root without it
        config = self.folder / "sshd_config"
        config.write_text(self.keys.server_config(self.folder, {"HOME": self.home, **self._env}, self._extra))
        prefix = self._own_account() if self._password or self._shell else []
        for first in range(0, len(self.addresses), _MAX_LISTEN_SOCKS):
            share = self.addresses[first : first + _MAX_LISTEN_SOCKS]
            listen = [f"-oListenAddress={address}:{self.port}" for address in share]
            argv = [*prefix, find_program("sshd"), "-D", "-f", config, "-E", self.log, *listen]
            self._listeners.append(subprocess.Popen(argv, stdin=subprocess.DEVNULL))
        wait_until(self._listening, what="sshd to listen")

    def _own_account(self):
        """The words that run a command with our account files in place of the machine's."""
        require("namespaces", "openssl")
        hashed = subprocess.check_output(["openssl", "passwd", "-6", self._password or "unused"], text=True).strip()
        etc = self.folder / "etc"
        (etc / "pam.d").mkdir(parents=True)
        files = {
            "passwd": f"{USER}:x:{os.geteuid()}:{os.getegid()}::{self.home}:{self._shell or '/bin/bash'}\n"
            "sshd:x:4243:4243::/run/sshd:/bin/false\n",
            "shadow": f"{USER}:{hashed}:20000::::::\n",
            "pam.d/sshd": "auth required pam_unix.so nodelay\n"
            "account required pam_permit.so\nsession required pam_permit.so\n",
        }
        for name, text in files.items():
            (etc / name).write_text(text)
        mounts = "".join(f"mount --bind {etc / name} /etc/{name}; " for name in ("passwd", "shadow", "pam.d"))
        user = [] if IS_ROOT else ["--map-root-user"]
        return ["unshare", *user, "--mount", "sh", "-ec", f'{mounts}exec {AS_USER} "$@"', "sh"]

    def _listening(self):
        said = self.log.read_text()
        if "Bind to port" in said or any(listener.poll() is not None for listener in self._listeners):
            raise RuntimeError(f"sshd did not start: {said}")
        return said.count("Server listening on") >= len(self.addresses)

    def _stop(self):
        self.drop_connections()
        for listener in self._listeners:
            listener.kill()
            listener.wait()


@contextlib.contextmanager
def _reserved_port(address):
    """Bound but not listening: sshd may take it, and it is given to no other test."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((address, 0))
        yield holder.getsockname()[1]
