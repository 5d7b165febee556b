"""The JSON Schemas agree with the readers, and the manual has every key."""

import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from clusterconsole.errors import FileError
from clusterconsole.spec.inventory import load_inventory
from clusterconsole.spec.inventory_file import NODE_KEYS
from clusterconsole.spec.job_file import load_job
from clusterconsole.spec.job_keys import JOB_KEYS, NEEDS_KEYS, PATH_KEYS, SYNC_KEYS
from clusterconsole.spec.schema import inventory_schema, job_schema

ROOT = Path(__file__).parents[3]
FORMATS = {"inventory": (load_inventory, inventory_schema()), "job": (load_job, job_schema())}
LEAST = "launcher: ray\ncommand: t.py\n"


def manual(kind):
    return (ROOT / f"docs/{kind}.md").read_text()


def good_files():
    for kind, folder in (("inventory", "inventory"), ("job", "jobs")):
        for path in sorted((ROOT / folder).glob("*.yaml")):
            yield pytest.param(kind, path.read_text(), id=f"{folder}/{path.name}")
        for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", manual(kind), re.DOTALL), start=1):
            yield pytest.param(kind, text, id=f"{kind} example {number}")
    yield "job", "launcher: DeepSpeed\ncommand: [t.py, [--lr, 1]]\nenv: {N: 1, E: }\nport: $N\nsetup:\nx-a: 1"
    yield "job", "steps: [{launcher: shell, command: ls}]"
    yield "inventory", "nodes: [a, {host: b, slots: '8', groups: x}]"


@pytest.mark.parametrize("kind", FORMATS)
def test_a_schema_is_a_schema(kind):
    Draft202012Validator.check_schema(FORMATS[kind][1])


@pytest.mark.parametrize(("kind", "text"), list(good_files()))
def test_a_good_file_passes_the_reader_and_the_schema(save, kind, text):
    load, schema = FORMATS[kind]
    load(save(text))
    Draft202012Validator(schema).validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("job", "launcher: ray"),
        ("job", "launcher: mpi\ncommand: t.py"),
        ("job", "launcher: ray\nsteps: [{command: t.py}, {name: b}]"),
        ("job", "launcher: ray\ncommand: t.py\nsteps: [[{timout: 1}]]"),
        *(("job", LEAST + line) for line in ("timout: 1", "port: 70000", "timeout: soon", "env: {1A: x}")),
        *(("job", LEAST + line) for line in ("env: [A]", "keep_going: maybe", "needs: {paths: [{free: 1GB}]}")),
        ("inventory", "defaults: {user: a}"),
        ("inventory", "nodes: [{slots: 1}]"),
        ("inventory", "nodes: [{host: a, slots: 0}]"),
        ("inventory", "nodes: [{host: a, adress: b}]"),
        ("inventory", "defaults: {host: a}\nnodes: [a]"),
    ],
)
def test_a_bad_file_fails_both(save, kind, text):
    load, schema = FORMATS[kind]
    with pytest.raises(FileError):
        load(save(text))
    assert not Draft202012Validator(schema).is_valid(yaml.safe_load(text))


def test_the_example_hostfile():
    assert [node.user for node in load_inventory(ROOT / "inventory/hostfile").nodes] == [None, None, "train", "train"]


@pytest.mark.parametrize(
    ("kind", "keys"), [("inventory", NODE_KEYS), ("job", JOB_KEYS | NEEDS_KEYS | PATH_KEYS | SYNC_KEYS)]
)
def test_the_manual_has_every_key(kind, keys):
    assert [key for key in keys if f"`{key}`" not in manual(kind)] == []
