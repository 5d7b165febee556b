"""`status`"""

import time

import click

from clusterconsole.cli.connection import with_console
from clusterconsole.cli.options import Target, json_option, run_argument, target_options
from clusterconsole.cli.output import show, show_json, show_table, tinted
from clusterconsole.cli.wording import by_message, figures_line, verdict_lines
from clusterconsole.runs.console import Console
from clusterconsole.runs.store.run import Run
from clusterconsole.runs.store.state import RunState
from clusterconsole.runs.summaries import run_summary
from clusterconsole.spec.ranges import fold
from clusterconsole.text import duration

_NOTABLE_AGE_S = 5.0


@click.command()
@run_argument
@target_options
@json_option
def status(target: Target, reference: str | None, as_json: bool) -> None:
    """Say how a run is going, and why if it has failed.

    RUN is an id, a prefix of one or a job's name. The default is the latest run.
    """

    async def work(console: Console) -> tuple[Run, RunState]:
        run = await console.find(reference)
        return run, await console.status(run)

    run, state = with_console(target, work)
    if as_json:
        show_json(run_summary(run.plan, state))
        return
    plan, latest = run.plan, state.latest
    by = f" by {state.stopped_by}" if state.stopped_by else ""
    took = duration((state.ended_at or time.time()) - plan.created_at)
    show(f"{plan.job.name} {plan.id}: {tinted(state.state)}{by}, {took}")
    show(f"  launched {time.strftime('%Y-%m-%d %H:%M', time.localtime(plan.created_at))} by {plan.launched_by}")
    if latest:
        show(f"  on {fold(latest.nodes)}" + (f", attempt {latest.number}" if latest.number > 1 else ""))
    if latest and latest.last:
        left = f"; about {duration(latest.seconds_left)} left" if latest.seconds_left and not latest.is_over else ""
        show(f"  {figures_line(latest.last)}{left}")
    if state.activity:
        show(f"  {state.activity}")
    if len(state.steps) > 1 or state.attempt_count > 1:
        show_table(("STEP", "ATTEMPT", "STATE", "CAUSE"), _attempt_rows(state))
    for line in _warnings(state):
        show(f"{tinted('warning:')} {line}")
    for line in verdict_lines(state.verdict) if state.verdict else ():
        show(line)


def _attempt_rows(state: RunState) -> list[list[str]]:
    rows = []
    for step in state.steps:
        tries = [(str(each.number), each.state, each.verdict) for each in step.attempts]
        for number, phase, verdict in tries or [("-", step.state, step.verdict)]:
            rows.append([step.name, number, phase, verdict.headline if verdict else ""])
    return rows


def _warnings(state: RunState) -> list[str]:
    lines = [
        *state.warnings.values(),
        *(f"{nodes} is unreachable: {why}" for nodes, why in by_message(state.unreachable)),
    ]
    age_s = time.time() - (state.observed_at or time.time())
    if state.latest and not state.latest.is_over and age_s > _NOTABLE_AGE_S:
        lines.append(f"no node has answered for {duration(age_s)}, so all this is as it was then")
    return lines
