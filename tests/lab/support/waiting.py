"""Wait for a condition instead of sleeping."""

import time


def wait_until(condition, timeout=30, what=None):
    """Poll `condition` and return its first true value, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value
