"""Every action, once. Keys, hints, help and the palette are all made from this table."""

from typing import Literal, NamedTuple

from textual.binding import Binding, BindingType

_KEY_NAMES = {
    "question_mark": "?",
    "slash": "/",
    "colon": ":",
    "escape": "esc",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "pgup",
    "pagedown": "pgdn",
}


class Action(NamedTuple):
    """A screen carries it out in `action_NAME`, and may withhold it for the moment in `can_NAME`."""

    name: str
    keys: str
    hint: str  # on the bottom line, in the table's order for as long as there is room; "" for none
    help: str
    effect: Literal["looks", "changes", "dangerous"] = "looks"  # --read-only keeps only what looks

    @property
    def shown_keys(self) -> list[str]:
        return [_KEY_NAMES.get(key, key) for key in self.keys.split(",")]


TABS = (
    Action("cluster", "1", "Cluster", "The nodes and their cards"),
    Action("preflight", "2", "Preflight", "Check the nodes, for the chosen job if there is one"),
    Action("clean", "3", "Clean", "Leftover processes"),
    Action("launch", "4", "Launch", "Choose a job and start it", "changes"),
    Action("run", "5", "Run", "The run: progress, curves, cards, log and verdict"),
    Action("log", "6", "Log", "The run's log on the whole screen"),
    Action("history", "7", "History", "Past runs"),
)
MOVES = (
    Action("up", "up,k", "", "Up"),
    Action("down", "down,j", "", "Down"),
    Action("left", "left,h", "", "Left"),
    Action("right", "right,l", "", "Right"),
    Action("page_up", "pageup,ctrl+b", "", "A page up"),
    Action("page_down", "pagedown,ctrl+f", "", "A page down"),
    Action("top", "home,g", "", "To the start"),
    Action("bottom", "end,G", "", "To the end"),
)
GENERAL = (
    Action("back", "escape", "back", "Clear the filter, or go back"),
    Action("help", "question_mark", "help", "All keys"),
    Action("quit", "q,ctrl+c", "quit", "Quit; runs go on"),
    Action("palette", "colon,ctrl+p", "", "Find an action by name"),
    Action("theme", "T", "", "Switch between dark and light"),
)

_FILTER = Action("filter", "slash", "filter", "Filter")
_EXECUTE = Action("execute", "x", "exec", "Run a command on the marked nodes, or on all", "changes")
_STOP = Action("stop", "s", "stop", "Stop the run", "dangerous")
_AGAIN = Action("again", "a", "again", "Launch the run's job again", "changes")
_START = Action("start", "L", "launch", "Check the nodes and start the job", "dangerous")
_JOB = Action("choose_job", "o", "job", "Choose a job file")
_METRIC = Action("metric", "m", "metric", "Plot another metric")
_EVIDENCE = Action("evidence", "v", "evidence", "Jump to the verdict's evidence in the log")
_LOG = (
    Action("search", "slash", "search", "Search the whole log"),
    Action("older", "n", "older", "The match before"),
    Action("newer", "N", "newer", "The match after"),
    Action("follow", "f,space", "follow", "Follow or pause the log"),
    Action("errors", "e", "errors", "Only the lines that look like errors"),
    Action("source", "o", "source", "Only one node's, rank's or step's lines"),
    Action("wrap", "w", "wrap", "Wrap long lines"),
    Action("copy", "y", "copy", "Copy the lines on the screen"),
    Action("fold", "z", "fold", "Fold or unfold equal lines of many ranks"),
)

BY_SCREEN: dict[str, tuple[Action, ...]] = {
    "cluster": (
        Action("open", "enter", "open", "The node's processes, NICs, disks, CPU and RAM"),
        Action("mark", "space", "mark", "Mark the node, for a launch, a check, a clean or a command"),
        _FILTER._replace(help="Filter by name, @group, holder, or: idle, busy, stale, unreachable"),
        _STOP,
        _EXECUTE,
        Action("sort", "o", "sort", "Sort by name, load, memory, temperature or trouble"),
        Action("view", "v", "view", "Panels, rows or the heat map"),
        Action("mark_all", "A", "mark all", "Mark every node shown, or none"),
        Action("retry", "r", "retry", "Try unreachable nodes again now"),
    ),
    "node": (_EXECUTE._replace(help="Run a command on this node"),),
    "preflight": (
        _START,
        Action("recheck", "r", "re-check", "Check again"),
        _JOB,
        Action("next_trouble", "n", "next trouble", "The next cell that did not pass"),
        Action("deep", "d", "deep", "Also import the modules and time a real all-reduce", "changes"),
        _FILTER,
    ),
    "clean": (
        Action("kill", "enter", "kill picked", "Kill the picked processes", "dangerous"),
        Action("pick", "space", "pick", "Pick or spare the process", "changes"),
        Action("look", "r", "refresh", "Look again"),
        _FILTER,
    ),
    "launch": (
        _START,
        Action("edit", "enter,space", "change", "Change the chosen line"),
        Action("reset", "u", "undo", "Put back the job file's value"),
        Action("plan", "p", "plan", "All that every node would run"),
        Action("add", "a", "add env", "Set another variable"),
        _JOB,
    ),
    "run": (
        _EVIDENCE,
        _STOP,
        _AGAIN,
        Action("details", "i", "details", "Steps, attempts, events and the whole verdict"),
        *_LOG[:5],
        _METRIC,
        Action("compare", "c", "compare", "Compare the run's steps"),
        *_LOG[5:],
    ),
    "log": (_EVIDENCE, *_LOG, _STOP),
    "history": (
        Action("open", "enter", "open", "Show the run"),
        Action("mark", "space", "mark", "Mark the run, to compare"),
        Action("compare", "c", "compare", "Compare the marked runs, or this run's steps"),
        _AGAIN,
        _STOP,
        _FILTER,
    ),
    "compare": (_METRIC,),
    "page": (Action("copy", "y", "copy", "Copy the text"),),
}


def actions_of(screen: str) -> tuple[Action, ...]:
    return (*BY_SCREEN[screen], *TABS, *GENERAL, *MOVES)


def bindings_of(screen: str) -> list[BindingType]:
    # Priority keeps keys in order: one typed ahead goes to the screen that the key before it opened.
    return [Binding(action.keys, action.name, show=False, priority=True) for action in actions_of(screen)]
