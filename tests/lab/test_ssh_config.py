"""Whatever `ssh NAME` reaches, we reach."""

import os
import subprocess
import sys

import pytest

from clusterconsole.spec.node import Node
from tests.lab.support.client import bash
from tests.lab.support.sshd import loopback_addresses

RELAY = """
import os, select, socket, sys
link = socket.create_connection((sys.argv[1], int(sys.argv[2])))
peers = {0: link.fileno(), link.fileno(): 1}
while data := os.read(source := select.select(peers, [], [])[0][0], 65536):
    os.write(peers[source], data)
"""

FORMS = {
    "trailing comment": "Host box # the box\n  HostName 127.0.0.1 # here",
    "equals signs, quotes and case": 'HOST="box"\n  hostname = "127.0.0.1"',
    "time units": "Host box\n  HostName 127.0.0.1\n  ConnectTimeout 1m",
    "include": "Include {folder}/*.conf",
    "match host": "Match host b?x\n  HostName 127.0.0.1",
    "match exec": 'Match exec "test %n = box"\n  HostName 127.0.0.1',
    "canonical names": "CanonicalizeHostname yes\nHost box\n  HostName 127.0.0.1",
    "shell in ProxyCommand": "Host box\n  HostName 127.0.0.1\n  ProxyCommand {python} ~/relay.py $(echo %h) %p 2>&-",
    "missing key file": "IdentityFile {folder}/absent\nHostName 127.0.0.1",
    "missing known_hosts": "UserKnownHostsFile {folder}/absent {known_hosts}\nHostName 127.0.0.1",
    "agent by variable, unset": "IdentityAgent SSH_AUTH_SOCK\nHostName 127.0.0.1",
    "jump host": "Host box\n  HostName 127.0.0.1\n  ProxyJump n1",
    "two jump hosts": "Host box\n  HostName 127.0.0.1\n  ProxyJump n1,ssh://{user}@127.0.0.1:{port}",
    "a cipher list": "Ciphers chacha20-poly1305@openssh.com\nHostName 127.0.0.1",
    "a key exchange that only ssh has": "KexAlgorithms sntrup761x25519-sha512@openssh.com\nHostName 127.0.0.1",
    "methods that only ssh has": "PreferredAuthentications gssapi-with-mic,publickey\nHostName 127.0.0.1",
    "a terminal and a command": "RequestTTY force\nRemoteCommand tmux attach\nHostName 127.0.0.1",
}


@pytest.mark.parametrize("form", FORMS)
async def test_a_config_form_that_ssh_takes(client, form):
    sshd = client.serve()
    (client.folder / "relay.py").write_text(RELAY)
    (client.folder / "box.conf").write_text("Host box\n  HostName 127.0.0.1\n")
    values = {**vars(sshd), "folder": client.folder, "python": sys.executable}
    client.configure(sshd, FORMS[form].format(**values))
    await client.reaches("box")


async def test_the_inventory_overrules_the_config(either_client):
    sshd = either_client.serve()
    either_client.configure(sshd, "Host n1\n  HostName 127.0.0.9\n  User wrong\n  Port 1", without="IdentityFile")
    node = Node("n1", address="127.0.0.1", user=sshd.user, port=sshd.port, identity_file=str(sshd.keys.identity))
    await either_client.reaches(node)


async def test_a_name_that_the_config_does_not_know_takes_the_settings_of_its_address(client):
    sshd = client.serve()
    client.configure(sshd, f"Host 127.0.0.*\n  Port {sshd.port}", without="Port")
    await client.reaches(Node("label", address="127.0.0.1"))


async def test_odd_names_stay_text(either_client):
    sshd = either_client.serve()
    names = ["two words", 'it\'s "quoted"', "$(touch ~/planted)", "`touch ~/planted`", "-oProxyCommand=touch ~/planted"]
    await either_client.reaches(*(Node(name, address="127.0.0.1") for name in names))
    either_client.configure(sshd, "ProxyCommand echo %h %n")
    errors = (await either_client.connect(*names)).errors
    assert all("not a valid host" in errors[name].message for name in names)
    assert not (either_client.folder / "planted").exists()
    assert not (sshd.home / "planted").exists()


async def test_variables_are_sent_as_the_config_says(client, monkeypatch):
    sshd = client.serve(extra=["AcceptEnv LAB_*"])
    monkeypatch.setenv("LAB_SENT", "a")
    client.configure(sshd, "SendEnv LAB_S*\nSetEnv LAB_SET=b")
    async with client.cluster("n1") as cluster:
        assert await bash(cluster.agents["n1"], "echo $LAB_SENT $LAB_SET") == "a b\n"


async def test_all_nodes_share_one_login_to_their_jump_host(client):
    sshd = client.serve(loopback_addresses(4))
    await client.reaches(*(Node(name, jump="n1") for name in sshd.names[1:]))
    assert sshd.log.read_text().count("Accepted publickey") == 4


@pytest.mark.parametrize("route", ["", "Host n2\n  ProxyJump n1"])
async def test_a_control_master_outlives_us_and_spares_the_next_login(client, route):
    sshd = client.serve(loopback_addresses(2))
    settings = f"ControlMaster auto\nControlPath {client.folder}/%C\nControlPersist 30"
    client.configure(sshd, f"{route}\nHost n2\n{settings}")
    try:
        await client.reaches("n2")
        sshd.keys.authorized_keys.write_text("")
        await client.reaches("n2")
    finally:
        subprocess.run(["ssh", "-F", client.config, "-O", "exit", "n2"], capture_output=True)


async def test_the_ssh_program_is_needed_only_for_what_it_alone_does(client, monkeypatch):
    sshd = client.serve(loopback_addresses(2))
    client.configure(sshd, f"Host n2\n  ControlPath {client.folder}/%C")
    monkeypatch.setenv("PATH", os.devnull)
    answers = await client.connect("n1", "n2")
    assert list(answers.values) == ["n1"]
    assert "ControlPath needs the ssh program" in answers.errors["n2"].message
