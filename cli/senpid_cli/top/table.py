"""The table of threads. It draws only the lines that show, and again only those that have changed.

Textual's own table lays out every row at each change, which would take more of a core than all the rest.
"""

import time
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from senpid_cli.top import rows
from senpid_cli.top.rows import Row

MARKS = {"waiting": ("▲", "yellow"), "working": ("●", "green"), "failed": ("■", "red"), "idle": ("○", "bright_black")}
_FAINT = "bright_black"
_CURSOR = Style(bgcolor="#30333b")  # nearly grey, or a terminal with 256 colours would make it teal
_WHOLE_FOLDER = 12  # a narrower column has only a folder's name
_HEADINGS = {("STATE", 9): "  STATE", ("TOKENS", 4): "TOK"}
_ROOMY = 110  # columns, from which there are wider gaps and the instance shows


class Column(NamedTuple):
    name: str
    width: int
    right: bool = False


Line = tuple[tuple[str, str], ...]  # pieces of text, each with its style


def columns(width: int, instance_width: int) -> list[Column]:
    """Title, folder and step share what the others leave."""
    is_roomy = width >= _ROOMY
    instance = [Column("INSTANCE", max(min(instance_width, 16), 8))] if is_roomy and instance_width else []
    figures = [Column("TOKENS", 6 if is_roomy else 4, True), Column("MEM", 4, True)] if width >= 64 else []
    fixed = [Column("STATE", 9), Column("AGE", 4 if is_roomy else 3, True), *instance, *figures]
    spare = max(width - 1 - sum(each.width for each in fixed) - _gap(width) * (len(fixed) + 2), 12)
    title, folder = min(spare * (38 if is_roomy else 42) // 100, 64), min(spare * (21 if is_roomy else 17) // 100, 32)
    step = Column("STEP", spare - title - folder)
    return [fixed[0], Column("TITLE", title), *instance, Column("FOLDER", folder), fixed[1], step, *figures]


def _gap(width: int) -> int:
    return 2 if width >= _ROOMY else 1


def _fit(text: str, column: Column) -> str:
    """A path keeps its end, and any other text its start."""
    width = column.width
    if column.name == "FOLDER" and width < _WHOLE_FOLDER:
        text = text.removesuffix(" (worktree)").rpartition("/")[2] or text
    elif column.name == "FOLDER" and cell_len(text) > width:
        parts = text.removesuffix(" (worktree)").split("/")
        ends = ("/".join(["…", *parts[start:]]) for start in range(1, len(parts)))
        text = next((end for end in ends if cell_len(end) <= width), parts[-1])
    if cell_len(text) > width:
        return f"{set_cell_size(text, width - 1)}…"
    return text.rjust(width) if column.right else set_cell_size(text, width)


class Table(ScrollView, can_focus=True):
    """The cursor stays with its thread as rows move. Until it is moved, it stays on the first row."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)", show=False, priority=True),
        Binding("down,j", "step(1)", show=False, priority=True),
        Binding("pageup", "page(-1)", show=False, priority=True),
        Binding("pagedown,space", "page(1)", show=False, priority=True),
        Binding("home,g", "step(-1000000)", show=False, priority=True),
        Binding("end,G", "step(1000000)", show=False, priority=True),
    ]

    class Opened(Message):
        pass

    def __init__(self, memory_of: Callable[[Row], int], on_move: Callable[[], object]) -> None:
        super().__init__()
        self._memory_of, self._on_move = memory_of, on_move
        self._rows: list[Row] = []
        self._cursor = 0
        self._pinned: tuple[str, str] | None = None
        self._instance_width = 0
        self._columns: list[Column] = []
        self._drawn: dict[int, Line] = {}

    @property
    def selected(self) -> Row | None:
        return self._rows[self._cursor] if self._rows else None

    def unpin(self) -> None:
        self._pinned = None

    def show(self, shown: list[Row], instance_width: int) -> None:
        """`instance_width` is 0 if there is only one instance to name."""
        found = (number for number, row in enumerate(shown) if row.key == self._pinned)
        cursor = next(found, min(self._cursor, max(len(shown) - 1, 0))) if self._pinned else 0
        if len(shown) != len(self._rows):
            self.virtual_size = Size(0, len(shown) + 1)
        self._rows, self._instance_width = shown, instance_width
        self._put_cursor(cursor)

    def _put_cursor(self, cursor: int) -> None:
        if cursor != self._cursor:
            self._cursor, top = cursor, self.scroll_offset.y
            wanted = min(max(top, cursor + 2 - self.size.height), cursor)
            if wanted != top:
                self.scroll_to(y=wanted, animate=False, immediate=True)
        self._redraw()

    def _redraw(self) -> None:
        self._columns = columns(self.scrollable_content_region.width, self._instance_width)
        for y, drawn in self._drawn.items():
            if y < self.size.height and self._line(y) != drawn:
                self.refresh(Region(0, y, self.size.width, 1))

    def on_resize(self) -> None:
        self._redraw()

    def action_step(self, rows_down: int) -> None:
        if self._rows:
            self._put_cursor(min(max(self._cursor + rows_down, 0), len(self._rows) - 1))
            self._pinned = self._rows[self._cursor].key
            self._on_move()

    def action_page(self, pages_down: int) -> None:
        self.action_step(pages_down * max(self.size.height - 1, 1))

    def on_click(self, event: events.Click) -> None:
        if event.y and (number := self.scroll_offset.y + event.y - 1) < len(self._rows):
            self.action_step(number - self._cursor)
            if event.chain > 1:
                self.post_message(self.Opened())

    def _line(self, y: int) -> Line:
        """The first line is the heading, and does not scroll."""
        number, gap = self.scroll_offset.y + y - 1, " " * _gap(self.scrollable_content_region.width)
        if y == 0:
            names = (_fit(_HEADINGS.get((each.name, each.width), each.name), each) for each in self._columns)
            return ((" ", "none"), *((name + gap, f"bold {_FAINT}") for name in names))
        if number >= len(self._rows):
            return ()
        cells = self._cells(self._rows[number])
        pieces = ((_fit(cells[each.name][0], each) + gap, cells[each.name][1]) for each in self._columns)
        return (("▌" if number == self._cursor else " ", "blue"), *pieces)

    def _cells(self, row: Row) -> dict[str, tuple[str, str]]:
        mark, colour = MARKS[row.state]
        return {
            "STATE": (f"{mark} {row.state}", colour),
            "TITLE": (row.title or row.id[-8:], "bold" if row.is_busy else "none"),
            "INSTANCE": (row.instance, _FAINT),
            "FOLDER": (rows.folder(row.cwd), "blue" if row.is_busy else _FAINT),
            "AGE": (rows.age(time.time() - row.since) if row.since else "", "none" if row.is_busy else _FAINT),
            "STEP": (row.step, "none" if row.state == "working" else colour),
            "TOKENS": (rows.amount(row.tokens), _FAINT),
            "MEM": (rows.size(self._memory_of(row)), _FAINT),
        }

    def render_line(self, y: int) -> Strip:
        if not self._columns:
            self._columns = columns(self.scrollable_content_region.width, self._instance_width)
        line = self._drawn[y] = self._line(y)
        base = self.rich_style + (_CURSOR if line and line[0][0] == "▌" else None)
        strip = Strip([Segment(text, base + Style.parse(style)) for text, style in line])
        return strip.adjust_cell_length(self.size.width, base)
