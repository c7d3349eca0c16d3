"""One thread's transcript, as `show -f` prints it."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Footer, RichLog

from senpid.errors import SenpidError
from senpid.jobs.connection import observe
from senpid.jobs.follow import follow
from senpid.jobs.markup import renderable
from senpid.jobs.transcript import Block, Detail
from senpid_cli.top import rows
from senpid_cli.top.board import Background, Board
from senpid_cli.top.keys import ThreadScreen
from senpid_cli.top.panels import Panel
from senpid_cli.top.rows import Row
from senpid_cli.top.table import MARKS

_TURNS = 20  # laying out more would make the screen slow to open


class Transcript(ThreadScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss", "back"),
        Binding("k", "scroll(-1)", show=False),
        Binding("j", "scroll(1)", show=False),
    ]

    class Grew(Message):
        def __init__(self, blocks: list[Block]) -> None:
            super().__init__()
            self.blocks = blocks

    def __init__(self, board: Board, row: Row) -> None:
        super().__init__(board)
        self._feed, self._opened = board.feeds[row.instance], row
        self._blocks: list[Block] = []
        self._width = 0
        self._title, self._log = Panel("heading"), RichLog(wrap=True, min_width=1, auto_scroll=False)

    def compose(self) -> ComposeResult:
        yield self._title
        yield self._log
        yield Footer(show_command_palette=False)

    def on_mount(self) -> None:
        self.update()
        self._log.anchor()  # it keeps to the end, unless the person has scrolled away from there
        self._background = Background(self._failed)
        self._background.start(self._follow)

    def on_unmount(self) -> None:
        self._background.close()

    def update(self) -> None:
        self.select(row := self._feed.row(self._opened.id) or self._opened._replace(state="idle", approval=None))
        mark, colour = MARKS[row.state]
        state = (f"{mark} {row.state}  ", colour)
        self._title.show(Text.assemble(state, (row.title, "bold"), (f"  {rows.folder(row.cwd)}", "blue")))

    def _follow(self, reader: int) -> None:
        follow(observe(self._feed.instance), self._opened.id, Detail.NORMAL, self._tell, reader, latest=_TURNS)

    def _tell(self, blocks: list[Block]) -> None:
        self.post_message(self.Grew(blocks))

    def _failed(self, error: Exception) -> None:
        self._tell([Block("error", str(error) if isinstance(error, SenpidError) else f"senpid has a bug: {error!r}")])

    def on_transcript_grew(self, event: Grew) -> None:
        self._blocks += event.blocks
        self._write(event.blocks)

    def _write(self, blocks: list[Block]) -> None:
        for block in blocks:
            self._log.write(renderable(block), expand=True)

    def on_resize(self) -> None:
        if self._width not in (0, self.size.width):
            self.call_after_refresh(self._rewrite)
        self._width = self.size.width

    def _rewrite(self) -> None:
        self._log.clear()
        self._write(self._blocks)

    def action_scroll(self, lines: int) -> None:
        self._log.scroll_relative(y=lines, animate=False)
