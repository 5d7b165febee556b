import os

import pytest

from clusterconsole.remote.cluster import Cluster
from clusterconsole.spec.node import Node
from tests.lab.support import nvml


@pytest.fixture
def drivers(tmp_path, monkeypatch):
    """The folder where this machine's agent finds stand-in drivers. It starts with none, and hides a real NVML."""
    folder = tmp_path / "drivers"
    folder.mkdir()
    (folder / nvml.LIBRARY).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder


@pytest.fixture
async def connect(drivers, tmp_path):
    """Makes an agent on this machine; takes the keys of a Node."""
    clusters = []

    def make(**keys):
        clusters.append(Cluster([Node("localhost", state_dir=str(tmp_path / "state"), **keys)]))
        return clusters[-1].agents["localhost"]

    yield make
    for cluster in clusters:
        await cluster.close()


@pytest.fixture
def agent(connect):
    return connect()
