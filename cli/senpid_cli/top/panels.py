"""The parts of the first screen that are not the table: the heading, the details, and what shows when it is empty."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text
from textual.widget import Widget

from senpid.jobs import inbox
from senpid.jobs.markup import coloured
from senpid.jobs.transcript import Block
from senpid.jobs.watch import SLEEPING, STOPPED
from senpid_cli.top import rows
from senpid_cli.top.board import CONNECTING, Board, Feed
from senpid_cli.top.rows import Row
from senpid_cli.top.table import MARKS

_FAINT = "bright_black"
_BACKEND_COLOURS = {"running": "green", SLEEPING: "blue", "failed": "red", "unresponsive": "red", STOPPED: "red"}
_MAX_INSTANCES = 4  # with a line each
_PREVIEW_BLOCKS, _PREVIEW_CHARACTERS = 20, 2000


class Panel(Widget):
    """Text that is drawn again only when it differs."""

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._text = Text()

    def show(self, text: Text) -> None:
        if text != self._text:
            has_grown = text.plain.count("\n") != self._text.plain.count("\n")
            self._text = text
            self.refresh(layout=has_grown and self.styles.is_auto_height)

    def render(self) -> Text:
        return self._text


def heading(feeds: Sequence[Feed], shown: Sequence[Row]) -> Text:
    counts, text = Counter(row.state for row in shown), Text.assemble(("senpid", "bold blue"))
    for state, (mark, colour) in MARKS.items():
        if counts[state] and state != "idle":
            text.append(f"   {mark} {counts[state]} {state}", colour)
    if shown and not (counts["waiting"] or counts["working"]):
        text.append("   nothing is working or waiting", _FAINT)
    troubled_first = sorted(feeds, key=lambda feed: not feed.problem)
    width = max((len(feed.instance.name) for feed in feeds), default=0)
    for feed in troubled_first[:_MAX_INSTANCES]:
        text.append(f"\n{feed.instance.name:<{width}}  ").append_text(_instance(feed))
    if others := troubled_first[_MAX_INSTANCES:]:
        text.append(f"\nand {', '.join(f'{feed.instance.name} ({feed.state})' for feed in others)}", _FAINT)
    return text


def _instance(feed: Feed) -> Text:
    text = Text.assemble((feed.state, _BACKEND_COLOURS.get(feed.state, "yellow")))
    used = feed.memory[""]
    facts = [feed.backend, f"{used / 2**20:,.0f} MiB" if used else ""]
    if feed.state == SLEEPING and not feed.has_listed:
        facts.append("o lists its older threads")
    text.append("".join(f" · {fact}" for fact in facts if fact), _FAINT)
    return text.append(f" · {rows.one_line(feed.problem)}", "red") if feed.problem else text


def details(row: Row, names_instance: bool) -> Text:
    """The request that it waits for, as far as that fits, or else what the table cuts off."""
    if row.approval:
        blocks = inbox.request_of(row.approval).describe()
        return Text("\n").join(coloured(_shortened(block, row.cwd)) for block in blocks[:_PREVIEW_BLOCKS])
    place = f" in {row.instance}" if names_instance else ""
    facts = {"thread": rows.one_line(row.id) + place, "step": row.step, "folder": rows.from_home(row.cwd)}
    return Text("\n").join(Text.assemble((f"{name:<8}", _FAINT), fact) for name, fact in facts.items() if fact)


def _shortened(block: Block, cwd: str) -> Block:
    text = block.text[:_PREVIEW_CHARACTERS]
    return Block(block.kind, text.replace(cwd, rows.from_home(cwd)) if block.kind == "action" else text)


def welcome(board: Board, search: str) -> Text:
    """For when there is no row."""
    feeds, run = board.running(), board.instance.command
    if any(feed.state == CONNECTING or (feed.state == "running" and not feed.has_listed) for feed in feeds):
        return Text("Looking…", _FAINT)
    if search:
        title, advice = "No thread matches", "Enter searches the titles of all stored threads. Esc shows all again."
    elif not feeds:
        title, advice = "No instance is running", f"Start one with {run('start')}, and it will show here."
    elif any(feed.state == SLEEPING and not feed.has_listed for feed in feeds):
        title, advice = "Nothing is working or waiting", "Press `o` to wake the backend and list older threads."
    else:
        title, advice = "No threads yet", "Start a job with " + run('ask --detach "explain this project"')
    text = Text.assemble((title, "bold"), "\n\n", justify="center")
    for number, part in enumerate(advice.split("`")):
        text.append(part, "blue" if number % 2 else _FAINT)
    return text
