"""One line of the table. A benchmark is a module whose `measure()` yields these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    measured: str
    peer: str
    figure: str
    target: str
    is_met: bool

    @property
    def markdown(self) -> str:
        cells = (self.work, self.measured, self.peer, self.figure, self.target, "yes" if self.is_met else "NO")
        return f"| {' | '.join(cells)} |"


def at_most(work: str, ours: float, peer: float, ratio: float, unit: str = "s") -> Row:
    figure = f"{ours / peer:.2f}x"
    return Row(work, f"{ours:.3g} {unit}", f"{peer:.3g} {unit}", figure, f"at most {ratio:g}x", ours / peer <= ratio)


def faster(work: str, ours_s: float, peer_s: float, times: float) -> Row:
    figure = f"{peer_s / ours_s:.1f}x faster"
    return Row(work, f"{ours_s:.3g} s", f"{peer_s:.3g} s", figure, f"{times:g}x faster", peer_s / ours_s >= times)


def under(work: str, value: float, limit: float, unit: str) -> Row:
    return Row(work, f"{value:.3g} {unit}", "", "", f"under {limit:g} {unit}", value < limit)
