"""What version 1 stored opens whole. The folder was written by that version, and is never regenerated."""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "runs/format-1"


@pytest.mark.parametrize("kept", ["runs", "nodes"], ids=["from the history", "from a node's folder"])
def test_a_run_of_format_1_opens_whole(shell, tmp_path, kept):
    shutil.copytree(STORED / kept, tmp_path / "home/.local/state/clusterconsole" / kept)
    status = shell("clusterconsole status kept --json").check().json
    assert (status["state"], status["attempts"], status["launched_by"]) == ("failed", 2, "train@console")
    assert (status["verdict"]["cause"], status["verdict"]["evidence"]) == ("user_exception", "KeyError: 2")
    assert shell("clusterconsole logs kept --step crash").stdout.splitlines() == [
        f"localhost | {text}" for text in ("1%", "2%", "KeyError: 1", "1%", "2%", "KeyError: 2")
    ]
    points = shell("clusterconsole metrics kept --step train --json").json["points"]
    assert [point["loss"] for point in points] == [0.8, 0.7, 0.6, 0.5]
    row = shell("clusterconsole compare kept --json").json["rows"][0]
    assert row["it_per_s"] == 2.5 and row["peak_memory_mib"] > 0
    if kept == "runs":
        assert shell("clusterconsole metrics kept --step train --cards --json").json["samples"]
