"""Every key of the screen that it was opened from."""

from clusterconsole.tui.actions import BY_SCREEN, GENERAL, MOVES, TABS, Action
from clusterconsole.tui.draw.lines import Line, wrap
from clusterconsole.tui.live.workspace import Workspace
from clusterconsole.tui.screens.page import Page

_MOUSE = "Click a tab, a hint or a row; double-click opens; the wheel scrolls. Shift and drag selects text."


class Help(Page):
    def __init__(self, workspace: Workspace, kind: str) -> None:
        super().__init__(workspace, self._text)
        self._groups = {kind.capitalize(): BY_SCREEN[kind], "Screens": TABS, "Everywhere": GENERAL, "Moving": MOVES}

    def _text(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for heading, actions in self._groups.items():
            offered = [action for action in actions if action.effect == "looks" or not self.workspace.read_only]
            lines += [[(heading, "bold")], *(line for each in offered for line in self._entry(each, width)), []]
        return [*lines, [("Mouse", "bold")], *wrap(_MOUSE, width, "", ("  ", ""))]

    def _entry(self, action: Action, width: int) -> list[Line]:
        is_dangerous = action.effect == "dangerous"
        ends_demo = action.name == "quit" and self.workspace.guide is not None
        text = "Quit, which ends the demo's cluster" if ends_demo else action.help + " (asks first)" * is_dangerous
        return wrap(
            text, width, "", (f"  {' '.join(action.shown_keys):<13}", "bad bold" if is_dangerous else "accent bold")
        )
