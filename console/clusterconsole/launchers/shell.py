"""A user's own bash, once on each node."""

from clusterconsole.launchers.bash import command_line
from clusterconsole.launchers.launch import Command, Setting
from clusterconsole.spec.words import literal


def command(setting: Setting, node_rank: int) -> Command:
    script = f"{setting.step.script.rstrip()} {command_line(setting.words)}".rstrip()
    return Command(["bash", "-c", literal(script)], script)
