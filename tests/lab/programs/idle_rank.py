"""A rank that waits for ~/done, and saves a checkpoint slowly when it is asked to end."""

import os
import signal
import sys
import time
from pathlib import Path


def save(*_):
    time.sleep(float(os.environ["LOCAL_RANK"]))
    print("checkpoint saved")
    sys.exit(0)


signal.signal(signal.SIGTERM, save)
print("ready with", sys.argv[1:])
while not (Path.home() / "done").exists():
    time.sleep(0.05)
