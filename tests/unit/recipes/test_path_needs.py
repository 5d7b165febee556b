"""Which of a job's `needs.paths` are looked for on the nodes."""

import pytest

from clusterconsole.spec.job_file import load_job


def paths_needed(tmp_path, entry, **overrides):
    job = tmp_path / "job.yaml"
    job.write_text(f"launcher: torchrun\ncommand: train.py\nneeds:\n  paths:\n    - {entry}\n")
    return [need.path for need in load_job(job, overrides).steps[0].needs.paths]


@pytest.mark.parametrize("model", ["gpt2", "Qwen/Qwen3-1.7B"])
def test_a_hub_name_is_not_looked_for(tmp_path, model):
    assert paths_needed(tmp_path, "{path: $MODEL, or_hub_name: true}", MODEL=model) == []
    assert paths_needed(tmp_path, "$MODEL", MODEL=model) == ["${MODEL}"]


@pytest.mark.parametrize("model", ["/models/qwen", "~/qwen", "./qwen", "../qwen", "a/b/c", "qwen/", "$SCRATCH/qwen"])
def test_a_folder_is_looked_for_where_a_hub_name_is_allowed(tmp_path, model):
    assert paths_needed(tmp_path, "{path: $MODEL, or_hub_name: true}", MODEL=model) == ["${MODEL}"]


def test_an_emptied_path_is_not_needed(tmp_path):
    assert paths_needed(tmp_path, "{path: $EVAL, optional: true, args: --eval $EVAL}", EVAL="") == []


def test_a_path_that_only_a_node_may_know_is_kept(tmp_path):
    assert paths_needed(tmp_path, "${EVAL:-}") == ["${EVAL:-}"]
