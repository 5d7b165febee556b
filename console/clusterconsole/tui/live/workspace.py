"""What all screens share."""

from dataclasses import dataclass, field

from clusterconsole.runs.console import Console
from clusterconsole.runs.store.run import Run
from clusterconsole.tui.draw.lines import Line
from clusterconsole.tui.live.cards import CardFeed, NodeView
from clusterconsole.tui.live.draft import Draft
from clusterconsole.tui.live.runs import RunFeed


@dataclass
class Workspace:
    console: Console
    runs: RunFeed
    draft: Draft
    read_only: bool = False
    guide: Line | None = None  # the tour's line; None outside the demo
    cards: CardFeed = field(default_factory=CardFeed)
    marked: set[str] = field(default_factory=set)
    chosen_run: Run | None = None
    stopping: set[str] = field(default_factory=set)
    is_launching: bool = False

    @property
    def run(self) -> Run | None:
        """The one that the run and log screens open."""
        chosen = self.chosen_run and self.runs.named(self.chosen_run.id)
        return chosen or self.runs.current or next(iter(self.runs.runs), None)

    @property
    def targets(self) -> list[str]:
        """The marked nodes, or all."""
        return [name for name in self.console.cluster.agents if name in self.marked or not self.marked]

    def nodes(self) -> list[NodeView]:
        return self.cards.views(self.console.cluster.agents.values())

    def nodes_of(self, run: Run) -> list[NodeView]:
        latest, agents = self.runs.state(run).latest, self.console.cluster_of(run).agents
        return self.cards.views(agents[name] for name in (latest.nodes if latest else run.plan.names) if name in agents)

    def holder_name(self, run_id: str) -> str:
        run = self.runs.named(run_id)
        return f"{run.plan.job.name} ({run.plan.user})" if run else f"run {run_id}"
