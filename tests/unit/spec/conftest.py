import pytest

from clusterconsole.errors import FileError
from clusterconsole.spec.inventory import load_inventory
from clusterconsole.spec.job_file import load_job


@pytest.fixture
def save(tmp_path):
    def save(content, name="file.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def nodes(save):
    return lambda content: load_inventory(save(content)).nodes


@pytest.fixture
def steps(save):
    """The steps of a job whose launcher and command follow the given lines."""
    return lambda text, **overrides: load_job(save(f"{text}\nlauncher: torchrun\ncommand: train.py\n"), overrides).steps


@pytest.fixture
def refusal(tmp_path):
    """What a reader says of a bad file: "LINE: message fix"."""

    def refusal(read, content):
        with pytest.raises(FileError) as raised:
            read(content)
        assert raised.value.exit_status == 2
        return f"{raised.value.message} {raised.value.fix}".removeprefix(f"{tmp_path}/file.yaml:")

    return refusal
