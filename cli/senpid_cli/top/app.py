"""The Textual app, and its first screen.

The board's threads only say that something has changed. The table is brought up to date once a second, and any other
screen at most twice, so the cost does not grow with the threads' activity.
"""

import asyncio
import signal
from contextlib import suppress
from functools import partial
from typing import ClassVar

from rich.terminal_theme import TerminalTheme
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.theme import Theme
from textual.widgets import Footer, Input

from senpid_cli.top import panels
from senpid_cli.top.board import Board
from senpid_cli.top.dialogs import RequestDialog
from senpid_cli.top.keys import ThreadScreen
from senpid_cli.top.panels import Panel
from senpid_cli.top.rows import Row
from senpid_cli.top.table import Table
from senpid_cli.top.transcript import Transcript

_BEAT_SECONDS = 1.0  # ages move on even when nothing has changed
_EAGER_SECONDS = 0.05  # between updates while the instances are first heard from

# What the names of colours mean here, from black to white. The bright ones are the same, but for black.
_NAMED = [(23, 24, 28), (240, 113, 120), (140, 205, 130), (240, 195, 100), (115, 170, 250), (200, 150, 240)]
_NAMED += [(110, 205, 215), (214, 219, 229)]
PALETTE = TerminalTheme(_NAMED[0], _NAMED[7], _NAMED, [(128, 138, 158), *_NAMED[1:]])
_THEME = Theme(
    "senpid",
    primary="#73aafa",
    accent="#f0c364",
    warning="#f0c364",
    error="#f07178",
    success="#8ccd82",
    foreground="#d6dbe5",
    background="#17181c",
    surface="#17181c",
    panel="#26282e",
    variables={"footer-key-foreground": "#73aafa", "scrollbar": "#454952", "scrollbar-background": "#17181c"},
)


class Threads(ThreadScreen):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "open", key_display="enter", priority=True),
        Binding("slash", "find", "find", priority=True),
        Binding("o", "older", "older"),
        Binding("escape", "find_all", "all"),
        Binding("q", "app.quit", "quit"),
    ]

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self._heading, self._details, self._welcome = Panel("heading"), Panel("details"), Panel("welcome")
        self._table = Table(lambda row: board.feeds[row.instance].memory[row.id], self._moved)
        self._search = Input(
            placeholder="Find by title, folder, state or instance", compact=True, disabled=True, select_on_focus=False
        )
        self._detailed: Row | None = None

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._table, self._welcome, self._details, self._search)
        yield Footer(show_command_palette=False)

    def on_mount(self) -> None:
        self.update()

    def on_screen_resume(self) -> None:
        self.update()

    def update(self) -> None:
        feeds, everything, words = self.board.running(), self.board.rows(), self._search.value.casefold().split()
        shown = [row for row in everything if row.matches(words)] if words else everything
        self._heading.show(panels.heading(feeds, everything))
        self._table.show(shown, max(len(feed.instance.name) for feed in feeds) if len(feeds) > 1 else 0)
        self.set_class(not shown, "empty")
        if not shown:
            self._welcome.show(panels.welcome(self.board, self._search.value))
        elif self.focused is None:
            self._table.focus()
        self._moved()

    def _moved(self) -> None:
        self.select(row := self._table.selected)
        if row and row != self._detailed:
            if not self._detailed or (row.title, row.state) != (self._detailed.title, self._detailed.state):
                self._details.border_title = Content(f" {row.title or row.id} ")
                self._details.set_class(bool(row.approval), "asking")
            self._detailed = row
            self._details.show(panels.details(row, len(self.board.running()) > 1))

    def answered(self) -> None:
        self._table.unpin()  # so that the cursor goes to the next that waits

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("find_all", "older"):
            return (action == "older") == self._search.disabled
        return super().check_action(action, parameters) and not (action == "open" and self.focused is self._search)

    async def on_table_opened(self) -> None:
        await self.action_open()

    async def action_open(self) -> None:
        if self.row:
            await self.app.push_screen(Transcript(self.board, self.row))

    def action_older(self, search: str | None = None) -> None:
        feeds = [feed for feed in self.board.running() if search or feed.has_older]
        for feed in feeds:
            self.act(partial(feed.list_older, search))
        if not feeds:
            self.notify("There are no older threads", timeout=2)

    def action_find(self) -> None:
        self._search.disabled, self._search.can_focus = False, True
        self.set_focus(self._search)

    def action_find_all(self) -> None:
        self._search.value, self._search.disabled = "", True
        self.refresh_bindings()

    def on_input_changed(self) -> None:
        self.update()

    def on_input_submitted(self) -> None:
        if search := self._search.value.strip():
            self.action_older(search)
            self._search.can_focus = False
            self.set_focus(self._table if self.row else None)
        else:
            self.action_find_all()


class Top(App[None]):
    TITLE = "senpid top"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", show=False, priority=True),
        Binding("ctrl+z", "suspend_process", show=False),
    ]
    CSS = """
    * { scrollbar-size-vertical: 1; }
    #heading { height: auto; padding: 0 1; margin-bottom: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    Table { height: 1fr; overflow-x: hidden; scrollbar-gutter: stable; }
    #details { height: 22%; min-height: 5; padding: 0 1; border-top: solid #454952; border-title-color: $foreground; }
    #details.asking { border-top: solid $warning; border-title-color: $warning; }
    #welcome { display: none; height: 1fr; padding: 0 2; content-align: center middle; text-align: center; }
    .empty #welcome { display: block; }
    .empty Table, .empty #details, .short #details, Input:disabled { display: none; }
    Input, Input:focus { background: $panel; }
    Threads Input.-textual-compact { padding: 0 1; }
    RichLog, RichLog:focus { padding-left: 1; overflow-x: hidden; background-tint: 0%; }
    Dialog { align: center middle; background: $background 70%; }
    #dialog { width: 100%; max-width: 120; height: auto; max-height: 100%; padding: 0 1; }
    #dialog { background: $background; border: round $primary; border-title-style: bold; }
    RequestDialog #dialog { border: round $warning; }
    #dialog VerticalScroll { height: auto; max-height: 75vh; }
    ToastRack { dock: top; align: right top; margin: 0; }
    Toast { width: auto; max-width: 70%; padding: 0 1; margin: 0; }
    .question { margin-top: 1; text-style: bold; }
    """

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.board = board
        self.VERTICAL_BREAKPOINTS = [(0, "short"), (18, "tall")]
        self.register_theme(_THEME)
        self.theme, self.ansi_theme_dark, self.animation_level = _THEME.name, PALETTE, "none"

    def get_default_screen(self) -> Threads:
        return Threads(self.board)

    def on_mount(self) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP):  # or the terminal would be left as it is now
            asyncio.get_running_loop().add_signal_handler(number, self.exit)
        self.app_resume_signal.subscribe(self, lambda _: self.refresh(layout=True))  # after Ctrl-Z
        self.run_worker(self._keep_up())

    async def _keep_up(self) -> None:
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        settled_at = loop.time() + 1

        def on_change() -> None:
            if not changed.is_set():
                with suppress(RuntimeError):  # the app has ended
                    loop.call_soon_threadsafe(changed.set)

        self.board.on_change = on_change
        while not self.board.fault:
            changed.clear()
            self._update()
            next_beat = loop.time() + _BEAT_SECONDS
            pause = _BEAT_SECONDS if isinstance(self.screen, Threads) else _BEAT_SECONDS / 2
            await asyncio.sleep(pause if loop.time() > settled_at else _EAGER_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(next_beat):
                    await changed.wait()
        self.exit()

    def _update(self) -> None:
        screen = self.screen
        if isinstance(screen, ThreadScreen):
            screen.update()
        elif isinstance(screen, RequestDialog) and not self.board.still_waits(screen.row.instance, screen.approval):
            screen.lapse()

    def _handle_exception(self, error: Exception) -> None:
        """Textual would print a traceback with every variable, and so with the text of requests."""
        self.board.fault = self.board.fault or error
        self.exit()
