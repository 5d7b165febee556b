"""What `run --dry-run` says that the Ascend recipes give their trainers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.unit.recipes.shipped import JOBS, values_of


@pytest.fixture(scope="module")
def dry_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dry-run")
    (folder / "hostfile").write_text("npu1 slots=16\nnpu2 slots=16\n")

    def launches(name):
        program = Path(sys.executable).with_name("clusterconsole")
        command = [program, "run", JOBS / f"{name}.yaml", "-i", folder / "hostfile", "--dry-run", "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["launches"]

    return launches


@pytest.fixture(scope="module")
def megatron(dry_run):
    return {launch["step"]: launch["argv"] for launch in dry_run("megatron-data-tests")}


def test_megatrons_launches_share_the_model_and_differ_in_the_tokenizer(megatron):
    tokenizers = [values_of("--tokenizer-type", argv) for argv in megatron.values()]
    assert tokenizers == [["NullTokenizer"], ["Llama2Tokenizer"], ["Llama2Tokenizer"], ["HuggingFaceTokenizer"]]
    for argv in megatron.values():
        assert {"--nnodes=1", "--nproc_per_node=8", "--master_port=6001", "pretrain_gpt.py", "--bf16"} <= set(argv)
        for size in ("tensor-model", "pipeline-model", "context"):
            assert values_of(f"--{size}-parallel-size", argv) == ["2"]
        assert values_of("--lr", argv) == ["1.0e-6"]
        assert argv[-2:] == ["--exit-interval", "10"]


def test_the_cache_is_loaded_with_the_settings_that_built_it(megatron):
    loading = ("--dataloader-fast-cache-load", "--dataloader-defer-npy-index-mmap")
    load, build = megatron["llama2-load-cache"], megatron["llama2-build-cache"]
    assert set(loading) <= set(load)
    assert [word for word in load if word not in loading] == build


def test_special_tokens_arrive_bare(megatron):
    argv = megatron["huggingface-fim"]
    assert values_of("--fim-prefix-token", argv) == ["<|fim_prefix|>"]
    assert values_of("--fim-no-prefix", argv) == ["def"]
    start = argv.index("--tokenizer-special-tokens") + 1
    assert argv[start : start + 7] == ["<unk>", "<s>", "</s>", "<mask>", "<pad>", "<cls>", "<sep>"]


def test_verl_is_told_the_clusters_size_and_nothing_waits_for_a_debugger(dry_run):
    head, worker = dry_run("grpo-ray-ascend")
    assert set(head["argv"]) >= {
        "verl.trainer.main_ppo",
        "algorithm.adv_estimator=grpo",
        "trainer.nnodes=2",
        "trainer.n_gpus_per_node=16",
        "trainer.logger=[console]",
        "trainer.default_local_dir=/data/checkpoints/verl_grpo_example_gsm8k_math_base/qwen3_30b_moe_megatron_base",
        "actor_rollout_ref.actor.optim.lr=1e-6",
        "actor_rollout_ref.ref.megatron.expert_model_parallel_size=8",
        "+actor_rollout_ref.actor.megatron.override_transformer_config.context_parallel_size=2",
    }
    for env in (head["env"], worker["env"]):
        assert env.items() >= {"HCCL_EXEC_TIMEOUT": "1800", "HCCL_IF_BASE_PORT": "48890", "VLLM_USE_V1": "1"}.items()
        assert "RAY_DEBUG_POST_MORTEM" not in env
