"""Printing transcripts and running turns: drawn on a terminal, and plain anywhere else."""

import json
import os
import stat
import sys
from collections.abc import Iterable

from senpid.jobs.exec_events import ExecEvents
from senpid.jobs.listener import TurnListener
from senpid.jobs.transcript import Block, Detail, closing, opening, plain
from senpid.protocol.types import Json
from senpid_cli.common import check_stdout, note, safe, write


def print_blocks(blocks: Iterable[Block], *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    if not (blocks := list(blocks)):
        return
    if stream and stream.isatty():
        from rich.console import Console

        from senpid.jobs.markup import renderable

        console = Console(stderr=err, highlight=False)
        for block in blocks:
            console.print(renderable(block), soft_wrap=block.kind != "answer")
    elif err:
        note("\n".join(map(plain, blocks)))
    else:
        write("".join(f"{plain(block)}\n" for block in blocks))


def stdout_pipe() -> int | None:
    """Its descriptor, if stdout is a pipe. A command that waits can then end with its reader, as in `| head -1`."""
    check_stdout()
    return sys.stdout.fileno() if stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode) else None


class Narrator(TurnListener):
    """Tells on stderr what the agent does. With `streams`, its messages go to stdout as they are written."""

    def __init__(self, *, streams: bool) -> None:
        self._streams = streams
        self._unwritten: list[str] = []
        self._mid_line = False
        self._warnings: set[tuple[Block, ...]] = set()  # Codex repeats that of an MCP server at each try

    def thread(self, thread_id: str) -> None:
        note(f"thread: {thread_id}")

    def text(self, piece: str) -> None:
        if piece and self._streams:
            self._unwritten.append(piece)
            self._mid_line = not piece.endswith("\n")

    def flush(self) -> None:
        if self._unwritten:
            text, self._unwritten = "".join(self._unwritten), []
            write(safe(text))

    def end_line(self) -> None:
        self.text("\n" * self._mid_line)
        self.flush()

    def aside(self, *blocks: Block) -> None:
        if blocks and blocks not in self._warnings:
            if blocks[0].kind == "warning":
                self._warnings.add(blocks)
            self.end_line()
            print_blocks(blocks, err=True)

    def item(self, item: Json, *, done: bool) -> None:
        if item["type"] == "agentMessage":
            self.text("\n" * (done and self._mid_line))
        elif item["type"] != "userMessage":
            self.aside(*(closing(item, Detail.BRIEF) if done else opening(item)))

    def warning(self, text: str) -> None:
        self.aside(Block("warning", text))

    def error(self, text: str, *, will_retry: bool) -> None:
        if will_retry:  # otherwise the turn ends with it
            self.warning(text)

    def ended(self, turn: Json, usage: Json) -> None:
        self.end_line()

    def lost(self, cause: str) -> None:
        self.end_line()


def event_printer() -> ExecEvents:
    return ExecEvents(
        lambda event: write(json.dumps(event, separators=(",", ":")) + "\n"), Narrator(streams=False).aside
    )
