"""A server is trusted as ssh would trust it, except that a changed key is always refused."""

import subprocess

import pytest

from clusterconsole.errors import LoginError
from tests.lab.support.client import Person
from tests.lab.support.sshd import loopback_addresses, make_key


def fingerprint(sshd):
    return subprocess.check_output(["ssh-keygen", "-lf", sshd.keys.host_key], text=True).split()[1]


def public(key):
    return key.with_suffix(".pub").read_text()


def is_listed(sshd, address="127.0.0.1"):
    search = ["ssh-keygen", "-f", sshd.known_hosts, "-F", f"[{address}]:{sshd.port}"]
    return subprocess.run(search, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("setting", "person"),
    [
        ("", None),
        ("", Person(trusts=False)),
        ("StrictHostKeyChecking yes", Person(trusts=True)),
        ("UserKnownHostsFile none", None),
    ],
)
async def test_an_unknown_key_is_refused_with_its_fingerprint(either_client, setting, person):
    sshd = either_client.serve()
    sshd.known_hosts.write_text("")
    either_client.configure(sshd, setting)
    error = await either_client.failure("n1", prompter=person)
    assert isinstance(error, LoginError)
    assert f"is not known ({fingerprint(sshd)})" in error.message
    assert not is_listed(sshd)


@pytest.mark.parametrize("setting", ["accept-new", "no\nHashKnownHosts yes"])
async def test_a_lenient_config_learns_the_key(client, setting):
    sshd = client.serve()
    sshd.known_hosts.write_text("# no final newline")
    client.configure(sshd, f"StrictHostKeyChecking {setting}")
    await client.reaches("n1")
    assert is_listed(sshd)
    assert ("|1|" in sshd.known_hosts.read_text()) == ("Hash" in setting)


async def test_a_person_is_shown_each_new_key_once(either_client):
    sshd = either_client.serve(loopback_addresses(3))
    sshd.known_hosts.write_text("")
    person = Person(trusts=True)
    await either_client.reaches(*sshd.names, prompter=person)
    assert "".join(person.questions).count(fingerprint(sshd)) == 3
    assert all(is_listed(sshd, address) for address in sshd.addresses)


@pytest.mark.parametrize("setting", ["ask", "no"])
async def test_a_changed_key_is_refused_whatever_the_config(either_client, setting):
    sshd = either_client.serve()
    sshd.known_hosts.write_text(f"[127.0.0.1]:{sshd.port} {public(make_key(either_client.folder / 'old'))}")
    either_client.configure(sshd, f"StrictHostKeyChecking {setting}")
    error = await either_client.failure("n1", prompter=Person(trusts=True))
    assert f"has changed (now {fingerprint(sshd)})" in error.message
    assert f"ssh-keygen -R '[127.0.0.1]:{sshd.port}' -f '{sshd.known_hosts}'" in error.fix
    assert not (sshd.home / ".local").exists()


async def test_a_revoked_key_is_refused(either_client):
    sshd = either_client.serve()
    sshd.known_hosts.write_text(f"{sshd.known_hosts.read_text()}@revoked * {public(sshd.keys.host_key)}")
    assert "revoked" in (await either_client.failure("n1")).message


async def test_hashed_entries_among_malformed_lines(client):
    sshd = client.serve()
    subprocess.run(["ssh-keygen", "-Hf", sshd.known_hosts], check=True, capture_output=True)
    sshd.known_hosts.write_bytes(b"box ssh-ed25519 not-base64!\n\xff\xfe\nlonely\n" + sshd.known_hosts.read_bytes())
    await client.reaches("n1")


async def test_a_key_listed_under_its_alias(client):
    sshd = client.serve()
    sshd.known_hosts.write_text(f"rack {public(sshd.keys.host_key)}")
    client.configure(sshd, "HostKeyAlias rack")
    await client.reaches("n1")


async def test_a_server_is_asked_for_the_kind_of_key_that_we_know(client):
    second = make_key(client.folder / "second", "ecdsa")
    sshd = client.serve(extra=[f"HostKey {second}"])
    sshd.known_hosts.write_text(f"[127.0.0.1]:{sshd.port} {public(second)}elsewhere {public(sshd.keys.host_key)}")
    await client.reaches("n1")


@pytest.mark.parametrize(("principal", "trusted"), [("127.0.0.1", True), ("elsewhere", False)])
async def test_a_host_certificate_counts_for_the_names_in_it(client, principal, trusted):
    authority, key = make_key(client.folder / "authority"), make_key(client.folder / "signed")
    subprocess.run(["ssh-keygen", "-qs", authority, "-Ilab", "-hn", principal, key], check=True)
    sshd = client.serve(extra=[f"HostKey {key}", f"HostCertificate {key}-cert.pub"])
    sshd.known_hosts.write_text(f"@cert-authority * {public(authority)}")
    assert bool((await client.connect("n1")).values) == trusted
