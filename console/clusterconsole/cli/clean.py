"""`clean`"""

from typing import Any

import click
import msgspec

from clusterconsole.cli.connection import with_console
from clusterconsole.cli.options import Target, json_option, target_options
from clusterconsole.cli.output import figure, say, show, show_json, show_table, warn
from clusterconsole.cli.wording import by_message
from clusterconsole.errors import NodeError
from clusterconsole.remote.leftover import Leftover
from clusterconsole.runs.cleanup import GRACE_S, Clearance, Survey, clear, survey
from clusterconsole.runs.console import Console
from clusterconsole.text import duration, one_line, plural

_HEADINGS = ("NODE", "PID", "KIND", "OWNER", "AGE", "CARDS", "PORTS", "RUN", "", "COMMAND")


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Kill the stale processes.")
@click.option("--untagged", is_flag=True, help="Also this user's training processes that we did not start.")
@click.option("--grace", type=click.FloatRange(0, 3600), default=GRACE_S, metavar="SECONDS", help="From TERM to KILL.")
@target_options
@json_option
def clean(target: Target, yes: bool, untagged: bool, grace: float, as_json: bool) -> int:
    """List the processes that could be in a run's way. Nothing is killed without --yes.

    \b
    live      of a run in progress; only `stop` ends it
    stale     of a run of ours that has ended
    untagged  this user's, but not started by us
    foreign   another user's; never signalled
    """
    kinds = ("stale", "untagged") if untagged else ("stale",)

    async def work(console: Console) -> tuple[dict[str, Survey], dict[str, Clearance], dict[str, NodeError]]:
        found = await survey(console.cluster)
        cleared = await clear(console.cluster, found.values, lambda _, process: yes and process.kind in kinds, grace)
        return found.values, cleared.values, found.errors | cleared.errors

    surveys, clearances, errors = with_console(target, work)
    rows = [
        _summary(name, process, found, clearances.get(name))
        for name, found in surveys.items()
        for process in found.leftovers
    ]
    problems = {name: error.message for name, error in errors.items()} | _stuck(clearances)
    if as_json:
        show_json({"processes": rows, "errors": [{"node": name, "error": text} for name, text in problems.items()]})
    elif rows:
        show_table(_HEADINGS, map(_cells, rows))
    elif surveys:
        show(f"no leftovers on {plural(len(surveys), 'node')}")
    _tell_outcome(rows, kinds, surveys, clearances, yes)
    for nodes, problem in by_message(problems):
        warn(f"{nodes}: {problem}")
    return int(bool(problems))


def _summary(node: str, process: Leftover, found: Survey, clearance: Clearance | None) -> dict[str, Any]:
    details = {key: value for key, value in msgspec.structs.asdict(process).items() if key not in ("start", "life", "run_is_here")}
    killed = clearance is not None and process.pid in clearance.killed
    return {"node": node, **details, "cards": found.cards_of(process.pid), "killed": killed}


def _cells(row: dict[str, Any]) -> list[str]:
    return [
        row["node"],
        str(row["pid"]),
        row["kind"],
        figure(row["owner"]),
        "-" if row["age_s"] is None else duration(row["age_s"]),
        *(",".join(map(str, row[key])) or "-" for key in ("cards", "ports")),
        figure(row["run"]),
        "killed" if row["killed"] else "",
        one_line(row["command"] or "(not visible from this login)", 100),
    ]


def _stuck(clearances: dict[str, Clearance]) -> dict[str, str]:
    problems = {}
    for name, clearance in clearances.items():
        if clearance.survivors:
            pids = ", ".join(map(str, clearance.survivors))
            problems[name] = f"pid {pids} is still there; if it is stuck in the kernel, only a reboot frees it"
        elif clearance.still_held:
            problems[name] = f"the memory of card {', '.join(map(str, clearance.still_held))} was not seen to be freed"
    return problems


def _tell_outcome(
    rows: list[dict[str, Any]],
    kinds: tuple[str, ...],
    surveys: dict[str, Survey],
    clearances: dict[str, Clearance],
    yes: bool,
) -> None:
    for nodes, error in by_message({name: each.reading.error for name, each in surveys.items() if each.reading.error}):
        warn(f"{nodes}: what holds its cards is not known: {error}")
    for name, clearance in clearances.items():
        freed = [card for card in clearance.reading.cards if card.index in clearance.freed]
        memory = "".join(f"; card {card.index} now uses {figure(card.memory_used_mib, ' MiB')}" for card in freed)
        say(f"{name}: {plural(len(clearance.killed), 'process')} confirmed gone{memory}")
    if not yes and (count := sum(row["kind"] in kinds for row in rows)):
        say(f"nothing was killed; add --yes to kill {plural(count, ' or '.join(kinds) + ' process')}")
    if "untagged" not in kinds and any(row["kind"] == "untagged" for row in rows):
        say("untagged processes are killed only with --yes --untagged")
