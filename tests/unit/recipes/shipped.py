"""The recipes in jobs/, and the commands that their headers show."""

import itertools
import shlex
from pathlib import Path

JOBS = Path(__file__).resolve().parents[3] / "jobs"
NAMES = sorted(path.stem for path in JOBS.glob("*.yaml"))


def header(name):
    lines = (JOBS / f"{name}.yaml").read_text().splitlines()
    return [line[2:] for line in itertools.takewhile(lambda line: line.startswith("#"), lines)]


def commands(name):
    """The arguments of each command in the header: first the real one, last the one for CPU."""
    lines = "\n".join(header(name)).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("  clusterconsole ")]


def values_of(option, arguments):
    return [value for before, value in itertools.pairwise(arguments) if before == option]
