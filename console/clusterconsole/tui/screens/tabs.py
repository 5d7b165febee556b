"""The screen behind each tab. Importing this imports them all, which is done after the first paint."""

from collections.abc import Callable

from clusterconsole.errors import UsageError
from clusterconsole.tui.live.workspace import Workspace
from clusterconsole.tui.screens.clean import Clean
from clusterconsole.tui.screens.history import History
from clusterconsole.tui.screens.launch import Launch
from clusterconsole.tui.screens.log import Log
from clusterconsole.tui.screens.preflight import Preflight
from clusterconsole.tui.screens.run import RunView
from clusterconsole.tui.screens.view import View

_OF_THE_CLUSTER: dict[str, Callable[[Workspace], View]] = {
    "preflight": Preflight,
    "clean": Clean,
    "launch": Launch,
    "history": History,
}


def view_of(tab: str, workspace: Workspace) -> View:
    if tab in _OF_THE_CLUSTER:
        return _OF_THE_CLUSTER[tab](workspace)
    if workspace.run is None:
        raise UsageError("there are no runs yet", None if workspace.read_only else "Press 4 to launch one.")
    return (RunView if tab == "run" else Log)(workspace, workspace.run)
