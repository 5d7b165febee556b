"""Which algorithms we offer: the cheapest first, among those that the ssh config allows."""

from collections.abc import Collection

from clusterconsole.remote.ssh.config import matches
from clusterconsole.remote.ssh.target import Target

_CERTIFICATE = "-cert-v01@openssh.com"
_PREFERRED = {
    "kexalgorithms": (
        "curve25519-sha256 curve25519-sha256@libssh.org ecdh-sha2-nistp256 ecdh-sha2-nistp384 "
        "ecdh-sha2-nistp521 diffie-hellman-group14-sha256 diffie-hellman-group16-sha512 "
        "diffie-hellman-group-exchange-sha256"
    ),
    "ciphers": (
        "aes128-gcm@openssh.com aes256-gcm@openssh.com aes128-ctr aes192-ctr aes256-ctr chacha20-poly1305@openssh.com"
    ),
    "macs": "hmac-sha2-256-etm@openssh.com hmac-sha2-512-etm@openssh.com hmac-sha2-256 hmac-sha2-512",
    "hostkeyalgorithms": (
        "ssh-ed25519 ecdsa-sha2-nistp256 ecdsa-sha2-nistp384 ecdsa-sha2-nistp521 rsa-sha2-512 rsa-sha2-256"
    ),
}


def allowed(target: Target, keyword: str, suffix: str = "") -> list[str]:
    """A server that takes none of these, being very old or very new, is left to the system's ssh."""
    names = [name + suffix for name in _PREFERRED[keyword].split()]
    setting = target.word(keyword)
    if setting is None or setting[0] in "+^":
        return names
    patterns = setting.removeprefix("-").split(",")
    return [name for name in names if matches(name, patterns) != setting.startswith("-")]


def host_key_algorithms(target: Target, known_kinds: Collection[str], *, certificates: bool) -> list[str]:
    """Those that we can verify come first."""
    plain = allowed(target, "hostkeyalgorithms")
    plain.sort(key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in known_kinds)
    return allowed(target, "hostkeyalgorithms", _CERTIFICATE) + plain if certificates else plain
