"""Starting a keeper, and what it is told through its pipe."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Collection

import msgspec

from clusterconsole.spec.placement import Placement

# It forks at once, so that it is no child of the console; and it drops the working folder from its path,
# where a user's own random.py may lie.
_ENTRY = (
    "import os,sys;os.fork() and os._exit(0);sys.path[0] or sys.path.pop(0);"
    "from clusterconsole.runs.keeper.main import main;main()"
)


class Briefing(msgspec.Struct, frozen=True):
    folder: str
    ssh_config: str | None
    secrets: dict[str, str]
    answers: dict[str, str]  # to login questions
    placement: Placement | None = None  # of the first step, if preflight has just passed


class Recruit:
    """A keeper that loads while the console does its own work. It exits if it is dismissed unbriefed."""

    def __init__(self, run_id: str, secret_names: Collection[str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _ENTRY, run_id],
            env={name: value for name, value in os.environ.items() if name not in secret_names},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def brief(self, briefing: Briefing) -> None:
        """Blocks for a moment."""
        self._process.communicate(msgspec.json.encode(briefing))

    def dismiss(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._process.wait()
