"""Lines a second and peak memory of both log readers, on made-up logs: python -m tests.unit.logs.speed [LINES]"""

import random
import resource
import sys
import tempfile
import time

from clusterconsole.logs.diagnosis import Diagnoser
from clusterconsole.logs.files import read_chunks
from clusterconsole.logs.metrics import MetricReader
from clusterconsole.logs.series import Series

WORDS = "the a of model so we then find total cost is each answer train step error first add number loss".split()  # noqa: SIM905
chance = random.Random(0)
figure = chance.random


def home_made(step):
    return f"[rank {step % 8}] step {step // 8}/9999999 loss: {figure() * 9:.4f} it/s: {figure() * 3:.1f} MFU: 41.2%"


def hugging_face(step):
    if step % 2:
        return f"\r 12%|█▏        | {step // 2}/9000000 [10:53<1:16:31, {figure() * 3:5.2f}s/it]"
    return str({"loss": round(figure(), 4), "grad_norm": figure(), "learning_rate": figure() / 1e4, "epoch": 0.5})


def megatron(step):
    return (
        f" [2025-01-08 10:00:01] iteration {step:8}/ 9000000 | consumed samples: {step * 256:12} | elapsed time per "
        f"iteration (ms): {figure() * 2e3:.1f} | learning rate: {figure():.6E} | global batch size:   256 | lm loss: "
        f"{figure():.6E} | loss scale: 1.0 | grad norm: {figure():.3f} | number of nan iterations:   0 |"
    )


def verl(step):
    keys = "actor/entropy actor/pg_loss actor/grad_norm actor/lr critic/rewards/mean timing_s/gen timing_s/step"
    return f"(TaskRunner pid=7) step:{step} - " + " - ".join(f"{key}:{figure()}" for key in keys.split())


def nccl_debug(step):
    return (
        f"gpu01:77:{step % 999} [{step % 8}] NCCL INFO AllReduce: opCount {step:x} sendbuff "
        f"0x7f{chance.getrandbits(40):x} count {step} datatype 7 op 0 root 0 comm 0x55d0 [nranks=16]"
    )


def prose(_):
    return " ".join(chance.choices(WORDS, k=14)) + f" {chance.randrange(99)}."


def repeated_errors(step):
    return ["Traceback (most recent call last):", '  File "a.py", line 3, in f', "    g()", f"KeyError: {step}"][
        step % 4
    ]


def mixed(step):
    return chance.choices([hugging_face, nccl_debug, prose], [90, 8, 2])[0](step)


def main(count):
    print(f"{'log':16}{'metrics':>10}{'why':>10}")
    for make in (home_made, hugging_face, megatron, verl, nccl_debug, prose, repeated_errors, mixed):
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as file:
            file.writelines(make(step) + "\n" for step in range(count))
            file.flush()
            reader, series = MetricReader(), Series(2000)
            feeds = (lambda chunk, r=reader, s=series: s.add(r.feed(chunk)), Diagnoser().feed)
            print(f"{make.__name__:16}", *(f"{count / _seconds(feed, file.name):9,.0f}" for feed in feeds))
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


def _seconds(feed, path):
    began = time.process_time()
    for chunk in read_chunks(path):
        feed(chunk)
    return time.process_time() - began


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500_000)
