"""On PYTHONPATH, this turns a rare abort into a certain one.

A Gloo thread that asks for the GIL while Python shuts down aborts the process, after training that went well.
"""

import atexit
import contextlib
import os
from pathlib import Path


@atexit.register
def abort_if_gloo_is_running():
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # the thread has ended
            if "gloo" in name.read_text():
                os.write(2, b"a Gloo thread is still running as Python shuts down\n")
                os.abort()
