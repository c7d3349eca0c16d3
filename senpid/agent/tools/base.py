"""What a tool is, and what it gets to work with."""

import contextlib
import difflib
import os
import shlex
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from senpid.agent.diff import TurnDiff
from senpid.agent.history import Entry, NoteEntry, ToolCall
from senpid.agent.host import Host, TurnCancelled
from senpid.agent.items import CommandExecution, FileChange, McpError, McpToolCall, UnknownAction
from senpid.agent.model.api import ToolSpec
from senpid.agent.sandbox.access import Access
from senpid.agent.session import Session
from senpid.agent.text import clip
from senpid.agent.timing import milliseconds_since
from senpid.errors import describe
from senpid.instance.agent_config import CommandRule
from senpid.protocol.types import Json

Arguments = TypeVar("Arguments")

_SHOWN_ARGUMENT_CHARS = 200
_MAX_COMPARED_NAMES = 2000


class ToolError(Exception):
    """The call did not work. The model is told why, and the turn goes on."""


class Declined(ToolError):
    def __init__(self) -> None:
        super().__init__("The user declined this. Do not try to get the same effect another way.")


class Refused(ToolError):
    def __init__(self, reason: str | None) -> None:
        super().__init__(f"Refused: this needs approval ({reason}), and the approval policy forbids asking.")


_FAILURES = (ToolError, OSError, ValueError)  # the last for a NUL in a path or a command, or a bad edit


class ToolContext:
    """One call's view of its thread."""

    def __init__(self, session: Session, host: Host, diff: TurnDiff) -> None:
        self.session, self.host, self.diff = session, host, diff
        self.agent, self.settings = session.agent, session.settings
        self.visited: list[Path] = []  # files and folders whose AGENTS.md the model should know
        self.attachments: list[Entry] = []  # for the model, after the results of this reply's calls
        self.failure_shown = False

    def access(self, rule: CommandRule | None = None) -> Access:
        access = self.session.access(rule)
        for problem in access.problems:
            self.session.warn_once(self.host, problem)
        return access

    def attach_images(self, source: str, urls: Sequence[str]) -> None:
        """Chat Completions takes no image in a tool's result, so they follow as a message."""
        if urls:
            self.attachments.append(NoteEntry(f"[the image {source}]", tuple(urls)))

    @contextlib.contextmanager
    def finding(self, name: str) -> Iterator[None]:
        """For a file that must exist. Small models invent folders, and answer a question instead of acting on it."""
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            cwd = self.settings.cwd
            try:
                nearest = difflib.get_close_matches(
                    os.path.basename(name), os.listdir(cwd)[:_MAX_COMPARED_NAMES], 1, 0.8
                )
            except OSError:
                nearest = []
            advice = (
                f'Call the tool again with "path": "{nearest[0]}".' if nearest else "List the files with the shell."
            )
            raise ToolError(f"{name} does not exist. Paths start at the working folder, {cwd}. {advice}") from None

    @contextlib.contextmanager
    def showing(self, item: CommandExecution | FileChange | McpToolCall) -> Iterator[None]:
        """Start an item, and complete it whatever happens: as failed, unless it was given a status."""
        self.host.item_started(item)
        started = time.monotonic()
        try:
            yield
        except _FAILURES as error:
            self._show_reason(item, error)
            raise
        finally:
            if getattr(item, "process_id", None) not in self.session.commands.background:
                if item.status == "inProgress":
                    item.status = "failed"
                if not isinstance(item, FileChange) and item.duration_ms is None and item.status != "declined":
                    item.duration_ms = milliseconds_since(started)
                self.host.item_completed(item)

    def _show_reason(self, item: CommandExecution | FileChange | McpToolCall, error: Exception) -> None:
        """A file change has no place for a reason, so that gets an item of its own."""
        self.failure_shown = isinstance(error, Declined) or not isinstance(item, FileChange)
        if isinstance(item, McpToolCall) and item.result is None:
            item.error = McpError(_reason(error))
        elif isinstance(item, CommandExecution) and not isinstance(error, Declined):
            item.aggregated_output = _reason(error)
            item.exit_code = None if item.status == "declined" else 1

    async def get_approval(self, item: CommandExecution | FileChange, subject: Hashable, reason: str | None) -> None:
        """Return only if the user allows this, now or for the rest of the thread's session."""
        if not self.settings.may_ask:
            item.status = "declined"
            raise Refused(reason)
        if subject in self.session.approved:
            return
        try:
            decision = await self.host.approve(item, reason)
        finally:
            item.status = "declined"  # unless it is accepted below
        if decision == "cancel":
            raise TurnCancelled
        if decision not in ("accept", "acceptForSession"):
            raise Declined
        if decision == "acceptForSession":
            self.session.approved.add(subject)
        item.status = "inProgress"


@dataclass(frozen=True)
class Tool(Generic[Arguments]):
    spec: ToolSpec
    arguments: type[Arguments]
    run: Callable[[ToolContext, Arguments], Awaitable[str]]

    def parse(self, arguments: str) -> Arguments:
        try:
            return msgspec.json.decode(arguments, type=self.arguments, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            required = self.spec.parameters.get("required", ())
            wanted = f"one JSON object{' with ' * bool(required)}{', '.join(required)}"
            raise ToolError(f"bad arguments for {self.spec.name}: {error}. Call it again with {wanted}.") from None


async def run_call(tools: dict[str, Tool[Any]], call: ToolCall, context: ToolContext) -> str:
    """The result for the model, which is also how it learns of its mistakes. The user sees each of them too."""
    try:
        if (tool := tools.get(call.name)) is None:
            raise ToolError(f"there is no tool {call.name!r}. The tools are: {', '.join(tools) or 'none'}.")
        return await tool.run(context, tool.parse(call.arguments))
    except _FAILURES as error:
        if not context.failure_shown:
            _show_failed_call(context, call, _reason(error))
        return f"Error: {_reason(error)}"


def _show_failed_call(context: ToolContext, call: ToolCall, reason: str) -> None:
    """As a command, which every client can show with its output."""
    line = shlex.join([call.name, " ".join(clip(call.arguments, _SHOWN_ARGUMENT_CHARS).split())])
    item = CommandExecution(line, context.settings.cwd, [UnknownAction(line)])
    with context.showing(item):
        item.aggregated_output, item.exit_code = reason, 1


def _reason(error: Exception) -> str:
    text = describe(error) if isinstance(error, OSError) else str(error)
    return text.encode(errors="replace").decode()


def spec(name: str, description: str, required: Json, optional: Json | None = None) -> ToolSpec:
    properties = required | (optional or {})
    return ToolSpec(name, description, {"type": "object", "properties": properties, "required": list(required)})


def parameter(kind: str, description: str, **more: Any) -> Json:
    return {"type": kind, "description": description, **more}


PATH = parameter("string", "Relative to the working folder, such as main.py")
