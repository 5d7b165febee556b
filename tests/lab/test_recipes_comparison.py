"""A comparison goes on past a step that crashes and a step that runs out of time."""

TRAINER = """\
import itertools, sys, time

for step in itertools.count(1):
    print(f"step {step} | loss: {9 / step:.3f} | it/s: {sys.argv[2] if step > 1 else 0.1} | MFU: 41.2%", flush=True)
    if step == 20 and sys.argv[1] == "crash":
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    if step == 20 and sys.argv[1] == "finish":
        break
    time.sleep(0.02)
"""


def test_the_table_says_what_happened_to_each_step(lab):
    for node in lab.nodes:
        node.write("~/trainer.py", TRAINER)
    steps = [
        {"name": "crashes", "args": "crash 1.5"},
        {"name": "too-slow", "args": "loop 2.5", "timeout": "4s"},
        {"name": "finishes", "args": "finish 3.5"},
    ]
    job = {"launcher": "shell", "nodes": 1, "command": "python3 ~/trainer.py", "keep_going": True, "steps": steps}

    result = lab.console("run", lab.write_job(job))

    assert result.returncode == 1
    assert ("n1 | " in result.stdout) != ("n2 | " in result.stdout), "steps that are compared stay on one node"
    rows = lab.console("compare", "job", "--json").json["rows"]
    assert [(row["name"], row["state"], row["cause"], row["it_per_s"], row["mfu_percent"]) for row in rows] == [
        ("crashes", "failed", "device_oom", 1.5, 41.2),
        ("too-slow", "timed_out", "timeout", 2.5, 41.2),
        ("finishes", "succeeded", None, 3.5, 41.2),
    ]
    assert not any(node.processes("trainer.py") for node in lab.nodes)
