"""The Ascend recipes through real torchrun and real Ray, with a trainer that records how it was started."""

import json

import pytest

from tests.lab.support.needs import require
from tests.lab.support.smi import Npu
from tests.unit.recipes.shipped import JOBS

require("train")
pytestmark = pytest.mark.timeout(600)

RECORDER = """\
import json, os, resource, sys

def surroundings():
    return {"env": dict(os.environ), "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)}

record = {"arguments": sys.argv[1:], **surroundings()}
if "RAY_ADDRESS" in os.environ:
    import ray
    ray.init()
    record["resources"] = ray.cluster_resources()
    on = lambda node: ray.remote(surroundings).options(resources={"NPU": 1, "node:" + node["NodeManagerAddress"]: 0.01})
    record["workers"] = {node["NodeName"]: ray.get(on(node).remote()) for node in ray.nodes()}
with open(os.path.expanduser("~/rank-%s.jsonl" % os.environ.get("RANK", "driver")), "a") as records:
    print(json.dumps(record), file=records)
"""


def records(node, rank):
    return [json.loads(line) for line in node.read(f"~/rank-{rank}.jsonl").splitlines()]


def run(lab, name, **settings):
    """Run the recipe, and return what its dry run said that the first node would start."""
    settings["ACTIVATE"] = lab.setup
    command = ["run", JOBS / f"{name}.yaml", *(word for item in settings.items() for word in ("-e", "=".join(item)))]
    lab.console(*command, timeout=500).check()
    launches = lab.console(*command, "--dry-run", "--json").json["launches"]
    return [launch["argv"] for launch in launches if launch["node"] == "n1"]


def test_megatrons_four_launches_reach_eight_ranks_in_order(make_lab):
    lab = make_lab(1)
    lab.n1.set_ascend()
    lab.n1.write("~/MindSpeed/pretrain_gpt.py", RECORDER)
    lab.n1.write("~/MindSpeed/test/system_tests/env_npu.sh", "export FROM_NPU_ENV=1 STREAMS_PER_DEVICE=8")
    for name in ("alpaca.bin", "alpaca.idx", "llama/tokenizer.model"):
        lab.n1.write(f"/srv/data/{name}", "data")

    planned = run(lab, "megatron-data-tests", DATA_PATH="/srv/data/alpaca", TOKENIZER_DIR="/srv/data/llama")

    assert len(planned) == 4
    wanted = {
        "WORLD_SIZE": "8",
        "ASCEND_RT_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7",
        "CUDA_DEVICE_MAX_CONNECTIONS": "1",
        "STREAMS_PER_DEVICE": "32",
        "FROM_NPU_ENV": "1",
    }
    for rank in range(8):
        for record, argv in zip(records(lab.n1, rank), planned, strict=True):
            assert record["arguments"] == argv[argv.index("pretrain_gpt.py") + 1 :]
            assert record["env"].items() >= wanted.items()


def test_grpo_gets_a_ray_cluster_of_32_npus_with_no_address_or_nic_typed(lab):
    paths = {
        name: f"/srv/data/{name}" for name in ("HF_MODEL_PATH", "DIST_CKPT_PATH", "TRAIN_DATA_PATH", "TEST_DATA_PATH")
    }
    for node in lab.nodes:
        node.set_ascend(*[Npu()] * 16, chips_per_npu=2)
        node.write("~/verl/trainer/main_ppo.py", RECORDER)
        node.write("/srv/Ascend/ascend-toolkit/set_env.sh", "export FROM_CANN=1")
        node.write("/srv/Ascend/nnal/atb/set_env.sh", "export FROM_ATB=1")
        for path in paths.values():
            node.write(path, "data")

    (planned,) = run(
        lab,
        "grpo-ray-ascend",
        ASCEND_ROOT="/srv/Ascend",
        SAVE_CKPT_PATH="/srv/data/out",
        PYTHONPATH=lab.n1.home,
        **paths,
    )

    (driver,) = records(lab.n1, "driver")
    assert driver["arguments"] == planned[planned.index("verl.trainer.main_ppo") + 1 :]
    assert driver["resources"]["NPU"] == 32
    assert driver["env"]["RAY_ADDRESS"] == f"{lab.n1.address}:6344"
    for node in lab.nodes:
        worker = driver["workers"][node.name]
        wanted = {"FROM_CANN": "1", "FROM_ATB": "1", "HCCL_IF_BASE_PORT": "48890", "HCCL_CONNECT_TIMEOUT": "1800"}
        assert worker["env"].items() >= wanted.items()
        assert worker["env"]["HCCL_SOCKET_IFNAME"] == worker["env"]["GLOO_SOCKET_IFNAME"] == node.nic
        assert "RAY_DEBUG_POST_MORTEM" not in worker["env"]
        soft, hard = worker["open_files"]
        assert soft == min(hard, 32768)
        assert not node.processes("ray")
