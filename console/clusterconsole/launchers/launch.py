"""What one node runs, and what a launcher needs to know to say so."""

from dataclasses import dataclass, field

from clusterconsole.spec.job import Step
from clusterconsole.spec.placement import Placement, Seat
from clusterconsole.spec.words import Word, literal

PYTHON: Word = "python3"  # the first on PATH after `setup`


@dataclass(frozen=True)
class Setting:
    """An attempt of a step, placed."""

    step: Step
    placement: Placement
    run: str = ""
    attempt: int = 1

    @property
    def words(self) -> list[Word]:
        resume = self.step.resume_args if self.attempt > 1 else ()
        return [*self.step.words, *self.placement.extra_args, *resume]

    @property
    def master_address(self) -> Word:
        return known(self.placement.seats[0].address, "MASTER_ADDR")

    @property
    def master_port(self) -> Word:
        return known(self.placement.master_port, "MASTER_PORT")


@dataclass(frozen=True)
class Command:
    """A launcher's answer for one node."""

    argv: list[Word]
    source: str  # the bash that runs it, after `setup`
    env: dict[str, Word] = field(default_factory=dict)
    ranks: int = 0  # how many must exit with 0 for the node to have succeeded
    scratch: str | None = None  # a folder of the attempt's own, removed at its end


def known(value: object, name: str) -> Word:
    """The value, or in a dry run a variable that stands for it."""
    return "${" + name + "}" if value is None else literal(str(value))


def ranks_of(seat: Seat) -> Word:
    return known(seat.ranks, "NPROC_PER_NODE")


def wrapped(role: str, argv: list[Word]) -> list[Word]:
    """Run under our wrapper, which gives the process a log of its own and records its exit."""
    return ["sh", "${CLUSTERCONSOLE_TAG}/wrapper.sh", role, *argv]
