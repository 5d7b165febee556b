"""`runs`"""

import asyncio
import time

import click

from clusterconsole.cli.connection import with_console
from clusterconsole.cli.options import Target, json_option, target_options
from clusterconsole.cli.output import say, show_json, show_table, warn
from clusterconsole.runs.console import Console
from clusterconsole.runs.store.run import Run
from clusterconsole.runs.store.state import RunState
from clusterconsole.runs.summaries import run_summary
from clusterconsole.spec.ranges import fold
from clusterconsole.text import duration, one_line

_HEADINGS = ("ID", "JOB", "STATE", "STARTED", "TOOK", "NODES", "BY", "NOTE")


@click.command()
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the latest N.")
@click.option("--local", is_flag=True, help="Do not look on the nodes for other machines' runs.")
@target_options
@json_option
def runs(target: Target, limit: int | None, local: bool, as_json: bool) -> None:
    """List runs, newest first, with those that other machines launched on these nodes."""

    async def work(console: Console) -> list[tuple[Run, RunState]]:
        if not local:
            await console.discover()
        found = console.history.runs()[:limit]
        for error in console.history.unreadable.values():
            warn(f"{error.message}. {error.fix or ''}")
        return list(zip(found, await asyncio.gather(*map(console.listed_status, found)), strict=True))

    found = with_console(target, work)
    if as_json:
        show_json({"runs": [run_summary(run.plan, state) for run, state in found]})
    elif found:
        show_table(_HEADINGS, (_row(run, state) for run, state in found))
    else:
        say("there are no runs yet; start one with: clusterconsole run JOB")


def _row(run: Run, state: RunState) -> list[str]:
    plan, verdict = run.plan, state.verdict
    silent = f"{fold(state.unreachable)} unreachable" if state.unreachable else ""
    cause = " on ".join(filter(None, (verdict.cause, verdict.where))) if verdict else ""
    return [
        plan.id,
        plan.job.name,
        state.state,
        time.strftime("%m-%d %H:%M", time.localtime(plan.created_at)),
        duration((state.ended_at or time.time()) - plan.created_at),
        one_line(fold(state.latest.nodes), 40) if state.latest else "-",
        plan.launched_by,
        one_line(cause or silent or state.activity or "", 60),
    ]
