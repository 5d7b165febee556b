"""The console in a real terminal, which is tmux on a socket of its own.

with Terminal(*lab.console_command(), size=(80, 24)) as terminal:
    terminal.press("4", "Enter")
    terminal.sees("Launch", but_not="Error")
"""

import shlex
import subprocess
import tempfile

from tests.lab.support.needs import require
from tests.lab.support.waiting import wait_until


class Terminal:
    def __init__(self, argv, env, size=(80, 24)):
        require("tmux")
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")
        variables = [f"{name}={value}" for name, value in {**env, "TERM": "tmux-256color"}.items()]
        script = f"{shlex.join(['env', '-i', *variables, *argv])}; echo exited with $?; exec sleep 600"
        self._tmux("new-session", "-d", "-x", str(size[0]), "-y", str(size[1]), "sh", "-c", script)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")
        self._folder.cleanup()

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def sees(self, *texts, but_not=None, timeout=60):
        latest = [""]

        def is_shown():
            text = latest[0] = self._tmux("capture-pane", "-p")
            return all(each in text for each in texts) and not (but_not and but_not in text)

        try:
            wait_until(is_shown, timeout)
        except AssertionError:
            raise AssertionError(f"waited for {texts}, but the screen is:\n{latest[0]}") from None

    def _tmux(self, *arguments):
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/socket", *arguments]
        return subprocess.run(argv, capture_output=True, encoding="utf-8", check=True).stdout
