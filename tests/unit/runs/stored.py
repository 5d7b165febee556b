"""Runs in a history, made without any node."""

from clusterconsole.runs.store.plan import Plan
from clusterconsole.runs.store.state import RunState, StepState
from clusterconsole.spec.job import Job, Step


def store_run(history, run_id="a0000001", name="job", created_at=1.0, nodes=("n1", "n2")):
    job = Job(name, "/job.yaml", (Step(name, "shell", "true"),))
    return history.create(Plan(run_id, job, nodes, created_at, "user", "machine"), RunState([StepState(name)]))
