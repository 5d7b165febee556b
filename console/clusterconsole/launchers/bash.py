"""The bash that puts a node in the job's environment, for a run and for its preflight alike."""

import shlex
from collections.abc import Iterable

from clusterconsole.spec.job import Step
from clusterconsole.spec.words import Variable, Word, parts, to_bash

# A failing line of `setup` ends the shell, as under `set -e`; one inside a file that it sources does not,
# because vendors' scripts are not written for that. Status 143 is our own TERM, and no failure of the line's.
_SETUP = """\
__depth=${{#BASH_SOURCE[@]}}
trap '__code=$?; if (( ${{#BASH_SOURCE[@]}} <= __depth )); then \
(( __code == 143 )) || echo "clusterconsole: setup failed with status $__code: $BASH_COMMAND" >&2; exit $__code; fi' ERR
eval {setup}
trap - ERR; set +eu"""


def command_line(words: Iterable[Word]) -> str:
    return " ".join(map(to_bash, words))


def prelude(step: Step, assignments: Iterable[tuple[str, Word]]) -> str:
    """Variables, then the working folder, then `setup`."""
    lines = [f"export {name}={_value(name, word)}" for name, word in assignments]
    if step.workdir:
        lines.append(f"cd -- {to_bash(step.workdir)} || exit")
    if step.setup:
        lines.append(_SETUP.format(setup=shlex.quote(step.setup + "\n:")))
    return "\n".join(lines) + "\n"


def _value(name: str, word: Word) -> str:
    """`PYTHONPATH: ~/lib:$PYTHONPATH` may find itself unset; any other unset name is an error."""
    own = Variable(name, None)
    return to_bash(word.replace("${" + name + "}", "${" + name + ":-}") if own in parts(word) else word)
