"""A screen of text to read and copy."""

from collections.abc import Callable, Iterable, Sequence

from textual.widget import Widget

from clusterconsole.text import plural
from clusterconsole.tui.draw.lines import Line
from clusterconsole.tui.live.workspace import Workspace
from clusterconsole.tui.reporting import tell
from clusterconsole.tui.screens.view import View
from clusterconsole.tui.widgets.document import Document

_UNWRAPPED = 1 << 20


def copy(view: View, lines: Sequence[str]) -> None:
    view.app.copy_to_clipboard("".join(f"{line.rstrip()}\n" for line in lines))
    tell(view.app, f"Sent {plural(len(lines), 'line')} to the terminal's clipboard.")


class Page(View, kind="page"):
    def __init__(self, workspace: Workspace, lines: Callable[[int], Sequence[Line]]) -> None:
        super().__init__(workspace)
        self._lines_at = lines
        self.mover = self._document = Document(lines)

    def body(self) -> Iterable[Widget]:
        yield self._document

    def action_copy(self) -> None:
        copy(self, ["".join(text for text, _ in line) for line in self._lines_at(_UNWRAPPED)])
