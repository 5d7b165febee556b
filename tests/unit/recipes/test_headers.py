"""What a recipe's header tells the user is true of the recipe."""

import pytest

from clusterconsole.spec.job_file import load_job, parse_overrides
from tests.unit.recipes.shipped import JOBS, NAMES, commands, header, values_of


def test_there_are_five_recipes():
    assert NAMES == ["compare-parallel", "grpo-ray-ascend", "megatron-data-tests", "sft-deepspeed", "toolchain"]


@pytest.mark.parametrize("name", NAMES)
def test_the_first_line_is_a_whole_description(name):
    description, gap, *_ = header(name)
    assert description.endswith(".")
    assert gap == ""


@pytest.mark.parametrize("name", NAMES)
def test_the_commands_set_only_what_the_recipe_has(name):
    path = JOBS / f"{name}.yaml"
    settings = {*load_job(path).steps[0].env, "OMP_NUM_THREADS"}
    real, on_cpu = commands(name)
    for arguments in (real, on_cpu):
        assert arguments[:2] == ["run", path.name]
        overrides = parse_overrides(values_of("-e", arguments))
        assert overrides.keys() <= settings
        assert load_job(path, overrides, values_of("--only", arguments)).steps


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_syncs_the_folder_of_its_name_and_no_other(name):
    synced = {step.sync.source for step in load_job(JOBS / f"{name}.yaml").steps if step.sync}
    assert synced == ({str(JOBS / name)} if (JOBS / name).is_dir() else set())
