"""The parts of the recipes' training programs that need no ranks."""

import json
import runpy

import pytest

from clusterconsole.logs.metrics import MetricReader
from tests.lab.support.needs import require
from tests.unit.recipes.shipped import JOBS

Examples = runpy.run_path(str(JOBS / "sft-deepspeed/examples.py"))["Examples"]


class Letters:
    """A tokenizer with a token for each character."""

    bos_token_id, eos_token_id = ord("^"), ord("$")

    def encode(self, text, add_special_tokens):
        return list(text.encode())

    def apply_chat_template(self, messages, tokenize, add_generation_prompt=False):
        turns = "".join(f"{message['role'][0]}:{message['content']};" for message in messages)
        return turns + "a:" * add_generation_prompt


@pytest.mark.parametrize(
    ("row", "seen", "learned"),
    [
        ({"text": "abc"}, "^abc$", ".abc$"),
        ({"text": "abcdefghijklmnop"}, "^abcdefghijk", ".abcdefghijk"),
        ({"prompt": "ab", "completion": "cd"}, "^abcd$", "...cd$"),
        ({"prompt": "abcdefghijklmnop", "completion": "XY"}, "hijklmnopXY$", ".........XY$"),
        (
            {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "r"}]},
            "u:q;a:r;",
            "......r;",
        ),
    ],
)
def test_the_model_learns_only_the_answer(tmp_path, row, seen, learned):
    (tmp_path / "a.jsonl").write_text(json.dumps(row) + "\n\n")
    example = Examples(str(tmp_path / "*.jsonl"), Letters(), seq_len=12)[0]
    assert bytes(example["input_ids"]).decode() == seen
    assert "".join("." if label < 0 else chr(label) for label in example["labels"]) == learned


@pytest.mark.parametrize("line", ["not json", '{"prompt": "a"}', "[1]"])
def test_a_bad_row_is_named_by_file_and_line(tmp_path, line):
    (tmp_path / "a.jsonl").write_text(f'{{"text": "a"}}\n{line}\n')
    with pytest.raises(ValueError, match=r"a\.jsonl:2 "):
        Examples(str(tmp_path / "*.jsonl"), Letters(), seq_len=12)


@pytest.fixture(scope="module")
def speed():
    require("train")
    return runpy.run_path(str(JOBS / "compare-parallel/speed.py"))


@pytest.mark.parametrize(
    ("card", "dtype", "peak"),
    [
        ("NVIDIA H100 80GB HBM3", "bfloat16", 989),
        ("NVIDIA H100 PCIe", "bfloat16", 756),
        ("NVIDIA A100-SXM4-80GB", "bfloat16", 312),
        ("NVIDIA A100-SXM4-80GB", "float32", None),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", "bfloat16", None),
        ("NVIDIA RTX A1000", "bfloat16", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "bfloat16", None),
        ("cpu", "bfloat16", None),
    ],
)
def test_a_peak_is_never_guessed(speed, card, dtype, peak):
    assert speed["known_peak_tflops"](card, dtype) == peak


def test_mfu_is_the_share_of_a_given_peak(speed):
    reader = MetricReader()
    speedometer = speed["Speedometer"](tokens_per_step=1000, flops_per_token=10**9, peak_tflops=2)
    reader.feed(f"step 5/9 | loss: 1.5 | {speedometer.read(5)}\n".encode())
    assert reader.last["tokens_per_s"] == pytest.approx(reader.last["it_per_s"] * 1000, rel=1e-2)
    assert reader.last["mfu_percent"] == pytest.approx(100 * reader.last["tokens_per_s"] * 1e9 / 2e12, rel=1e-2)
