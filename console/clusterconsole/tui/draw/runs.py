"""A run's state and progress."""

from clusterconsole.runs.store.figures import to_point
from clusterconsole.runs.store.plan import Plan
from clusterconsole.runs.store.state import RunState
from clusterconsole.runs.wording import figures_line, time_taken
from clusterconsole.text import duration
from clusterconsole.tui.draw.lines import Line, joined, tinted, width_of
from clusterconsole.tui.draw.meters import bar, share


def title(plan: Plan, state: RunState, *, is_stopping: bool = False) -> Line:
    latest = state.latest
    word, role = ("stopping", "warn") if is_stopping and not state.is_over else tinted(state.state)
    parts = [[(plan.job.name, "bold"), (f" {plan.id} ", "muted"), (word, f"{role} bold")]]
    if latest and len(state.steps) > 1:
        parts.append([(f"{state.steps[latest.step].name} ({latest.step + 1} of {len(state.steps)})", "")])
    if latest and latest.number > 1:
        parts.append([(f"attempt {latest.number}", "warn")])
    return joined([*parts, [(time_taken(plan, state), "")]])


def progress(state: RunState, width: int) -> Line:
    latest = state.latest
    if state.activity or not (latest and latest.last):
        return [(state.activity or ("" if state.is_over else "no training figures in the log yet"), "muted")]
    point = to_point(latest.last)
    done = share(point.get("step"), point.get("total_steps"))
    figures = [(figures_line(latest.last), "")]
    if done is None:
        return figures
    left = f"{duration(latest.seconds_left)} left, " if latest.seconds_left and not latest.is_over else ""
    meter = bar(done, max(12, min(60, width - width_of(figures) - len(left) - 8)), "accent")
    return [*meter, (f" {int(done * 100)}% ", "bold"), (f" {left}", ""), *figures]


def brief_progress(state: RunState) -> Line:
    latest = state.latest
    if not latest or not latest.last:
        return [(state.activity, "muted")] if state.activity else []
    chosen = {key: value for key, value in latest.last.items() if key in ("step", "total_steps", "loss")}
    left = f", {duration(latest.seconds_left)} left" if latest.seconds_left and not latest.is_over else ""
    return [(figures_line(chosen) + left, "")]
