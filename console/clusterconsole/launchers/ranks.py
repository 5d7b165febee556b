"""What DeepSpeed and torchrun have in common: each starts our wrapper once for every rank."""

from clusterconsole.agent.member import LOCAL_RANK_PLACEHOLDER
from clusterconsole.launchers.bash import command_line
from clusterconsole.launchers.launch import PYTHON, Command, Setting, wrapped
from clusterconsole.spec.placement import Seat
from clusterconsole.spec.words import Word

# These say how to start a rank, which is now the wrapper's job.
_NO_PYTHON = {"--no_python", "--no-python"}
_MODULE = {"-m", "--module"}
NO_LOCAL_RANK = "--no_local_rank"


def launch_ranks(setting: Setting, seat: Seat, launcher: list[Word], *, pass_local_rank: bool) -> Command:
    flags = set(setting.step.launcher_args)
    words = ["-m", *setting.words] if flags & _MODULE and setting.words[0] != "-m" else setting.words
    if pass_local_rank:
        after_program = 2 if words[0] == "-m" else 1
        words.insert(after_program, LOCAL_RANK_PLACEHOLDER)
    rank = words if flags & _NO_PYTHON else [PYTHON, "-u", *words]
    passed = [word for word in setting.step.launcher_args if word not in {*_NO_PYTHON, *_MODULE, NO_LOCAL_RANK}]
    # Without the --, a launcher rejects script options that abbreviate its own.
    argv = [PYTHON, "-u", "-m", *launcher, *passed, "--no_python", "--", *wrapped("rank", rank)]
    return Command(argv, "exec " + command_line(argv), ranks=seat.ranks or 0)
