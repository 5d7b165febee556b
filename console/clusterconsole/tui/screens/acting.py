"""What screens and dialogs have in common: moving, the mouse, and redrawing after each action."""

from typing import Any

from textual.screen import Screen

from clusterconsole.tui.widgets.canvas import FAR, Canvas, Chosen


class Acting(Screen[Any]):
    mover: Canvas | None = None  # takes the arrow keys

    def redraw(self) -> None:
        for canvas in self.walk_children(Canvas):
            canvas.redraw()

    def on_chosen(self, message: Chosen) -> None:
        # On the app's turn, as for a key: the action may close this screen.
        if message.action:
            self.app.call_later(self.app.run_action, message.action, self)
        else:
            self.redraw()

    def action_up(self) -> None:
        self._move(0, -1)

    def action_down(self) -> None:
        self._move(0, 1)

    def action_left(self) -> None:
        self._move(-1, 0)

    def action_right(self) -> None:
        self._move(1, 0)

    def action_page_up(self) -> None:
        self._move(0, -self.mover.page_length if self.mover else 0)

    def action_page_down(self) -> None:
        self._move(0, self.mover.page_length if self.mover else 0)

    def action_top(self) -> None:
        self._move(0, -FAR)

    def action_bottom(self) -> None:
        self._move(0, FAR)

    def _move(self, across: int, down: int) -> None:
        if self.mover:
            self.mover.move(across, down)
