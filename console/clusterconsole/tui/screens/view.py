"""The frame of every screen: tabs, the tour's guide, a body, and hints made from the table of actions."""

import inspect
from collections.abc import Callable, Iterable
from typing import ClassVar

from textual.app import ComposeResult
from textual.widget import Widget

from clusterconsole.tui.actions import BY_SCREEN, GENERAL, TABS, Action, actions_of, bindings_of
from clusterconsole.tui.draw.lines import Line, fit, restyled
from clusterconsole.tui.live.workspace import Workspace
from clusterconsole.tui.reporting import reporting
from clusterconsole.tui.screens.acting import Acting
from clusterconsole.tui.screens.dialogs import Answer, Ask, Dialog
from clusterconsole.tui.themes import COLOURLESS
from clusterconsole.tui.widgets.buttons import Button, Buttons, button
from clusterconsole.tui.widgets.canvas import Canvas, Caption

_REDRAW_EVERY_S = 0.5


class View(Acting):
    """A subclass names its `kind`, a key of the table of actions."""

    AUTO_FOCUS = ""
    DEFAULT_CSS = "View { overflow: hidden; } View > .hints { dock: bottom; } View > .guide { padding: 0; }"
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            cls.kind, cls.BINDINGS = kind, bindings_of(kind)
        super().__init_subclass__()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.filter_text = ""

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def update(self) -> None:
        """Bring the body's data up to date, before it is drawn."""

    def compose(self) -> ComposeResult:
        yield Buttons(self._tabs)
        if self.workspace.guide is not None:
            yield Caption(self._guide).add_class("guide")
        yield from self.body()
        yield Buttons(self._hints).add_class("hints")

    def on_mount(self) -> None:
        self.set_interval(_REDRAW_EVERY_S, self._tick)
        self.redraw()

    def on_screen_resume(self) -> None:
        self._tick()

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        if self.is_attached and self.is_current:
            with reporting(self.app):
                self.update()
                super().redraw()

    def offered(self) -> list[Action]:
        return [action for action in actions_of(self.kind) if self._offers(action)]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return any(each.name == action and self._offers(each) for each in actions_of(self.kind))

    async def ask(self, dialog: Dialog[Answer], then: Callable[[Answer], object]) -> None:
        """`then` may be a coroutine function. It is not called if the question is cancelled."""

        async def take(answer: Answer | None) -> None:
            with reporting(self.app):
                if answer is not None and inspect.isawaitable(result := then(answer)):
                    await result

        await self.app.push_screen(dialog, take)

    async def open(self, view: "View") -> None:
        """On top, in place of any earlier screen of its kind and all that was opened from that."""
        with self.app.batch_update():
            while any(isinstance(each, type(view)) for each in self.app.screen_stack):
                await self.app.pop_screen()
            await self.app.push_screen(view)

    async def go(self, tab: str) -> None:
        from clusterconsole.tui.screens.tabs import view_of  # it imports every screen, and they import this

        if tab != self.kind:
            await self.open(view_of(tab, self.workspace))

    def matches(self, texts: Iterable[str]) -> bool:
        """Whether each word of the filter is in one of the texts."""
        text = " ".join(texts).lower() if self.filter_text else ""
        return all(word in text for word in self.filter_text.lower().split())

    def filter_note(self) -> Line:
        return [(f"/{self.filter_text}", "warn")] if self.filter_text else []

    async def action_filter(self) -> None:
        def apply(text: str | None) -> None:
            self.filter_text = (text or "").strip()
            self.redraw()

        question = next(action.help for action in BY_SCREEN[self.kind] if action.name == "filter")
        await self.app.push_screen(Ask(question, self.filter_text, on_change=apply), apply)

    def can_back(self) -> bool:
        return bool(self.filter_text) or self.kind != "cluster"

    async def action_back(self) -> None:
        if self.filter_text:
            self.filter_text = ""
        else:
            await self.app.pop_screen()

    async def action_cluster(self) -> None:
        with self.app.batch_update():
            while len(self.app.screen_stack) > 1:
                await self.app.pop_screen()

    async def action_preflight(self) -> None:
        await self.go("preflight")

    async def action_clean(self) -> None:
        await self.go("clean")

    async def action_launch(self) -> None:
        await self.go("launch")

    async def action_run(self) -> None:
        await self.go("run")

    async def action_log(self) -> None:
        await self.go("log")

    async def action_history(self) -> None:
        await self.go("history")

    async def action_help(self) -> None:
        from clusterconsole.tui.screens.help import Help

        if not isinstance(self, Help):
            await self.open(Help(self.workspace, self.kind))

    def action_quit(self) -> None:
        self.app.exit()

    def action_palette(self) -> None:
        self.app.action_command_palette()

    def can_theme(self) -> bool:
        return self.app.theme != COLOURLESS

    def action_theme(self) -> None:
        self.app.theme = "light" if self.app.theme == "dark" else "dark"

    def _tick(self) -> None:
        if self.is_attached and self.is_current:
            for canvas in self.walk_children(Canvas):
                canvas.catch_up()
            self.redraw()

    def _offers(self, action: Action) -> bool:
        is_allowed = action.effect == "looks" or not self.workspace.read_only
        return is_allowed and bool(getattr(self, f"can_{action.name}", lambda: True)())

    def _tabs(self) -> tuple[list[Button], list[Button]]:
        views = [each for each in self.app.screen_stack if isinstance(each, View)]
        here = next((each.kind for each in views[::-1] if any(tab.name == each.kind for tab in TABS)), None)
        tabs = [
            button(tab._replace(hint=f"[{tab.hint}]"), "selected bold") if tab.name == here else button(tab, "")
            for tab in TABS
            if self._offers(tab)
        ]
        flag = ("read-only ", "warn bold") if self.workspace.read_only else ("clusterconsole ", "muted")
        return tabs, [Button([flag])] if self.workspace.read_only or self.app.size.width >= 90 else []

    def _hints(self) -> tuple[list[Button], list[Button]]:
        left, right = (
            [button(action) for action in actions if action.hint and self._offers(action)]
            for actions in (BY_SCREEN[self.kind], GENERAL)
        )
        return left, right

    def _guide(self, width: int) -> list[Line]:
        return [restyled(fit([(" ", ""), *(self.workspace.guide or ())], width + 2), "selected")]
