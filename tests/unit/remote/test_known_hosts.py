import base64

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clusterconsole.remote.ssh.known_hosts import KnownHosts

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
KIND = "ssh-ed25519"
KEY = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(32)
ENCODED = base64.b64encode(KEY).decode()
pieces = st.sampled_from([KIND, ENCODED, "|1|", "@revoked", "@", "AAAA", *"\n  |*!,#é="])


@seeded
@given(st.lists(pieces).map("".join), st.sampled_from(["gpu1", "[10.0.0.1]:2200"]), st.booleans())
def test_an_added_key_is_found_whatever_the_file_held(tmp_path, before, name, hashed):
    path = tmp_path / "known_hosts"
    path.write_text(before)
    KnownHosts(path).add(name, KIND, KEY, hashed=hashed)
    assert KnownHosts(path).has(name, KEY)
    assert not KnownHosts(path).has(name, KEY + b"x")


def test_patterns_and_markers(tmp_path):
    path = tmp_path / "known_hosts"
    hosts = ["gpu*,!gpu9", "Head,10.0.0.1", "@cert-authority signer", "@revoked gone", "#old"]
    path.write_text("".join(f"{each} {KIND} {ENCODED}\n" for each in hosts))
    known = KnownHosts(path)
    names = ["gpu1", "gpu9", "head", "10.0.0.1", "signer", "gone", "old"]
    assert [name for name in names if known.has(name, KEY)] == ["gpu1", "head", "10.0.0.1"]
