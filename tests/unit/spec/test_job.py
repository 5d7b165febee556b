import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clusterconsole.errors import FileError, UsageError
from clusterconsole.spec.job import Needs, PathNeed, Step, Sync
from clusterconsole.spec.job_file import load_job, parse_overrides
from clusterconsole.spec.job_keys import JOB_KEYS
from clusterconsole.spec.quantities import byte_count, seconds
from tests.unit.spec.seeded import made_of, seeded

STEPS = """
x-common: &common [--seq 512, [--lr $LR]]
args: *common
env: {LR: 1.0e-6, SEED: 010, BF16: no}
timeout: 1h
needs: {modules: torch, paths: [data, {path: out, writable: true}]}
steps:
  - {name: ddp}
  - name: tp
    args: --tp 2
    env: {LR: 1}
    timeout: 5m
    needs: {modules: [ray], card_memory: 1GiB, paths: [{path: out, free: 2GB}]}
"""


@pytest.fixture
def command(save):
    return lambda text: load_job(save(f"launcher: deepspeed\ncommand: {text}")).steps[0].words


def test_a_launcher_and_a_command_are_enough(save):
    job = load_job(save("launcher: shell\ncommand: echo $(hostname) | wc", "count.yaml"))
    assert (job.name, job.steps) == ("count", (Step("count", "shell", script="echo $(hostname) | wc"),))


def test_a_step_merges_env_needs_and_args_and_replaces_the_rest(steps):
    ddp, tp = steps(STEPS, SEED="7")
    assert ddp.env == {"LR": "1.0e-6", "SEED": "7", "BF16": "no"}
    assert (ddp.timeout_s, tp.timeout_s, tp.env["LR"]) == (3600, 300, "1")
    assert tp.words == ("train.py", "--seq", "512", "--lr", "${LR}", "--tp", "2")
    paths = (PathNeed("data"), PathNeed("out", writable=True, free_bytes=2 * 10**9))
    assert tp.needs == Needs(paths, ("torch", "ray"), card_memory_mib=1024)


def test_only_keeps_the_files_order_and_suggests_a_name(save):
    path = save(f"launcher: ray\ncommand: t.py\n{STEPS}")
    assert [step.name for step in load_job(path, only=["tp,ddp"]).steps] == ["ddp", "tp"]
    assert [step.name for step in load_job(path, only=["tp"]).steps] == ["tp"]
    with pytest.raises(UsageError, match="no step named 'dpp'"):
        load_job(path, only=["dpp"])


def test_settings_can_be_variables_and_an_empty_one_takes_its_default(steps):
    text = "env: {N: 2, RANKS: ''}\nnodes: $N\nper_node: $RANKS\ntimeout: ${LIMIT:-1m}"
    assert [(step.nodes, step.per_node, step.timeout_s) for step in steps(text)] == [(2, None, 60)]
    assert [(step.nodes, step.per_node) for step in steps(text, N="@a100", RANKS="4")] == [("@a100", 4)]


def test_sync_is_relative_to_the_file_and_goes_to_the_workdir(steps, tmp_path):
    assert steps("workdir: ~/-a b\nsync: src")[0].sync == Sync(str(tmp_path / "src"), "${HOME}/-a b")


@pytest.mark.parametrize(("text", "cards"), [("[2, 0]", (2, 0)), ("0-2,5", (0, 1, 2, 5)), ("none", "none")])
def test_cards(steps, text, cards):
    assert steps(f"cards: {text}")[0].cards == cards


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("cards: 2", "1: cards: 2 could be an index or a count"),
        ("on_stall: reprot", "1: on_stall: 'reprot' is not one of report, fail Did you mean 'report'?"),
        ("needs: {card_memory: 70}", "1: card_memory: '70' is not a size"),
        ("env: {NODES: 2}\nnodes: $NODE", "2: nodes: $NODE is not set Did you mean $NODES?"),
        ("env: {N: $SLURM_NNODES}\nnodes: $N", "2: nodes: $N depends on what only a node knows"),
        ("env: {A: 1, B: $A}\nsteps:\n- env: {A: $B}", "3: variables depend on each other"),
        ("metrics: {acc: 'acc=.*'}", "1: acc: 'acc=.*' has no group"),
        ("parallel: 1", "1: `parallel` means nothing to the torchrun launcher"),
        ("sync: .", "1: sync: there is nowhere to copy to"),
        ("steps: []", "1: `steps` must list 1 to 1000 steps"),
        ("steps:\n- name: a\n- name: a", "3: duplicate step 'a', first given on line 2"),
        ("secrets: [KEY]\nenv: {KEY: abc}", "1: the secret KEY is given a value"),
        ("secrets: KEY\nenv: {URL: $KEY@x}\nresume_args: $URL", "3: the secret KEY is used in `resume_args` through"),
    ],
)
def test_a_bad_job(steps, refusal, text, said):
    assert refusal(steps, text).startswith(said)


def test_a_plain_python_before_the_script_is_dropped(command):
    assert command("python3 -u -m pkg.train -x") == ("-m", "pkg.train", "-x")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("torchrun --nnodes 2 t.py", "starts torchrun, but `launcher` starts the ranks"),
        ("LR=1 t.py", "Move the variable to `env`."),
        ("bash run.sh", "Use `launcher: shell`"),
        ("t.py 2>&1 | tee log", "has a shell's redirection"),
        ("", "`command` is missing"),
    ],
)
def test_a_command_pasted_from_a_script_is_explained(command, refusal, text, said):
    assert said in refusal(command, text)


@pytest.mark.parametrize("ending", [" # it's last", "\n# done", " 2>&1 | tee -a 'a b'", ";", " &", "; done", "\nfi"])
@pytest.mark.parametrize(
    "keys", ["args: -x", "resume_args: -x", "needs: {paths: [{path: a, optional: true, args: -x}]}"]
)
def test_a_shell_command_that_would_lose_its_arguments_is_refused(save, refusal, ending, keys):
    job = f"launcher: shell\ncommand: {json.dumps('./train' + ending)}\n"
    assert load_job(save(job), {}).steps[0].script == "./train" + ending
    said = refusal(lambda text: load_job(save(text), {}), job + keys)
    assert said.startswith("2: `args` and `resume_args` follow the last line")


@pytest.mark.parametrize(
    "script",
    ["# it's first\n./t", "./t ' #' \"a;\"", "./t a#b $# ${#A}", "./t \\;", "./a | tee log; ./t", "./t done 2>&1"],
)
def test_a_shell_command_that_ends_in_its_program_takes_arguments(save, script):
    job = save(f"launcher: shell\ncommand: {json.dumps(script)}\nargs: -x")
    assert load_job(job, {}).steps[0].words == ("-x",)


def test_overrides():
    assert parse_overrides(["A=1", "A=b=c d", "B="]) == {"A": "b=c d", "B": ""}
    with pytest.raises(UsageError, match="does not set a variable"):
        parse_overrides(["LR"])


@seeded
@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59))
def test_every_spelling_of_a_duration_or_a_size_agrees(h, m, s):
    total = h * 3600 + m * 60 + s
    assert {seconds(f"{h}h{m}m{s}s"), seconds(f"{h} Hours {m} min {s} sec"), seconds(f"{h}:{m:02}:{s:02}")} == {total}
    assert byte_count(f"{h}.5GiB") == byte_count(f"{h}.5 g") == byte_count(f"{h * 1024 + 512}Mi")
    assert byte_count(f"{h}GB") == h * 10**9


@settings(seeded, max_examples=400)
@given(
    st.sampled_from([*JOB_KEYS, "needs:\n paths", "needs:\n card_memory", "env:\n A", "steps:\n- cards", "<<"]),
    made_of(
        "a", "1", "0", "GB", "$A", "${A:-", ": ", "- ", "\n  ", "&a ", "*a", "-m", *"h .,()[]{}'\"\\~>²", max_size=5
    ),
)
def test_any_value_in_a_job_is_read_or_a_file_error(save, key, value):
    entries = {"launcher": "ray", "command": "t.py", key: value}
    with contextlib.suppress(FileError):
        assert load_job(save("\n".join(map(": ".join, entries.items())))).steps
