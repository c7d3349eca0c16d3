"""An agent's tool calls, as commands, file changes and calls of any other tool.

An agent announces a call before it knows the arguments, and fills it in bit by bit. An item cannot be corrected
once it has started. So a call becomes an item only when it is clear what it does: when it has its command, when
it asks for permission, or when it ends.
"""

import os
import shlex
import time
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from senpid.acp import changes
from senpid.acp.messages import ToolCall, ToolContent
from senpid.agent.diff import TurnDiff
from senpid.agent.host import Host
from senpid.agent.items import (
    CommandExecution,
    FileChange,
    McpError,
    McpResult,
    McpToolCall,
    ReadAction,
    UnknownAction,
)
from senpid.agent.output import KEPT_BYTES
from senpid.agent.sandbox.files import Snapshot
from senpid.agent.text import clip
from senpid.agent.timing import milliseconds_since

ToolItem = CommandExecution | FileChange | McpToolCall

_FILE_KINDS = ("edit", "delete", "move")


class Call:
    """All that the agent has said of one call so far."""

    def __init__(self, facts: ToolCall) -> None:
        self.facts = facts
        self.item: ToolItem | None = None  # once it has started
        self.edits: list[changes.Edit] = []
        self.output = ""  # as much as has been shown
        self.exit_code: int | None = None
        self.is_declined = False
        self.started_at = time.monotonic()

    def learn(self, update: ToolCall) -> None:
        self.facts = replace(self.facts, **{key: value for key, value in asdict(update).items() if value is not None})

    @property
    def command(self) -> str | None:
        command = _member(self.facts.raw_input, "command")
        if isinstance(command, list) and all(isinstance(word, str) for word in command):
            return shlex.join(command)
        return command if isinstance(command, str) else None

    @property
    def diffs(self) -> list[ToolContent]:
        return [part for part in self.facts.content or () if part.type == "diff" and part.path]

    @property
    def text(self) -> str:
        return "\n".join(part.content.as_text for part in self.facts.content or () if part.content)

    @property
    def result(self) -> str:
        """Its content is often its raw output again, in Markdown."""
        return self.facts.raw_output if isinstance(self.facts.raw_output, str) else self.text


class ToolCalls:
    """Those of one prompt."""

    def __init__(self, host: Host, cwd: str, agent_name: str) -> None:
        self._host, self._cwd, self._agent_name = host, cwd, agent_name
        self._open: dict[str, Call] = {}
        self._ended: set[str] = set()
        self._diff = TurnDiff()

    def find(self, facts: ToolCall) -> Call:
        """A new one, if the agent has not announced it."""
        return self._open.setdefault(facts.tool_call_id, Call(facts))

    def update(self, update: ToolCall, *, is_new: bool) -> None:
        if update.tool_call_id in self._ended and not is_new:
            return
        call = self.find(update)
        call.learn(update)
        has_ended, is_running = call.facts.status in ("completed", "failed"), call.facts.status == "in_progress"
        is_clear = call.command is not None if call.facts.kind == "execute" else is_running
        if call.item is None and (has_ended or (is_clear and call.facts.kind not in _FILE_KINDS)):
            self.start(call, is_made=call.facts.status == "completed")
        self._follow_output(call, update, is_running)
        if has_ended:
            self.complete(call)

    def describe(self, call: Call, *, is_made: bool = False) -> ToolItem:
        """A new item for the call as it stands."""
        facts, title = call.facts, call.facts.title or call.facts.name or "tool"
        if call.diffs and facts.kind != "execute":
            read = changes.made if is_made else changes.proposed
            call.edits = [read(diff, self._cwd, facts.kind == "delete") for diff in call.diffs]
            return FileChange([edit.as_change() for edit in call.edits])
        if facts.kind == "execute":
            folder = _member(facts.raw_input, "workdir") or _member(facts.raw_input, "cwd")
            cwd = os.path.join(self._cwd, folder) if isinstance(folder, str) else self._cwd
            script = call.command or title
            # Clients take the command for a list of words, and would show `a; b` as `'a;' b`.
            return CommandExecution(shlex.join(["sh", "-c", script]), cwd, [UnknownAction(script)])
        if facts.kind == "read" and len(facts.locations or ()) == 1 and facts.locations:
            path = Path(self._cwd, facts.locations[0].path)
            command = shlex.join(["read", str(path)])
            return CommandExecution(command, self._cwd, [ReadAction(command, path.name, str(path))])
        arguments = facts.raw_input if isinstance(facts.raw_input, dict) else {"input": facts.raw_input}
        return McpToolCall(self._agent_name, facts.name or title, {} if facts.raw_input is None else arguments)

    def start(self, call: Call, *, is_made: bool = False) -> ToolItem:
        call.item = self.describe(call, is_made=is_made)
        self._host.item_started(call.item)
        return call.item

    def _follow_output(self, call: Call, update: ToolCall, is_running: bool) -> None:
        """Output comes as pieces in `_meta`, a convention among editors, or else whole each time."""
        if not isinstance(call.item, CommandExecution):
            return
        piece = _member(update.meta, "terminal_output_delta", "data") or _member(update.meta, "terminal_output", "data")
        if not isinstance(piece, str):
            whole = call.text if is_running and update.content else ""
            piece = whole[len(call.output) :] if whole.startswith(call.output) else ""
        else:
            call.facts.content = call.facts.raw_output = None
        if piece := piece[: KEPT_BYTES - len(call.output)]:
            call.output += piece
            self._host.output_delta(call.item, piece)
        for code in (
            _member(update.meta, "terminal_exit", "exit_code"),
            _member(update.raw_output, "metadata", "exit"),
        ):
            call.exit_code = code if type(code) is int and abs(code) < 2**31 else call.exit_code

    def complete(self, call: Call) -> None:
        if self._open.get(call.facts.tool_call_id) is call:
            del self._open[call.facts.tool_call_id]
            self._ended.add(call.facts.tool_call_id)
        item, call.item = call.item, None
        if item is None:
            return
        succeeded = call.facts.status == "completed" and not call.exit_code and not call.is_declined
        result = clip(call.result or call.output, KEPT_BYTES)
        if isinstance(item, McpToolCall):
            item.status = "completed" if succeeded else "failed"
            item.result = McpResult([{"type": "text", "text": result}] if result else []) if succeeded else None
            item.error = None if succeeded else McpError(result or ("declined" if call.is_declined else "it was cut"))
        else:
            item.status = "completed" if succeeded else "declined" if call.is_declined else "failed"
        if isinstance(item, CommandExecution) and not call.is_declined:
            item.aggregated_output, item.exit_code = result or None, call.exit_code
        if not isinstance(item, FileChange):
            item.duration_ms = milliseconds_since(call.started_at)
        self._host.item_completed(item)
        if succeeded and isinstance(item, FileChange):
            self._add_to_diff([edit for edit in call.edits if edit.is_whole])

    def _add_to_diff(self, edits: list[changes.Edit]) -> None:
        for edit in edits:
            before = None if edit.before is None else Snapshot(edit.before.encode(), 0o644)
            after = None if edit.after is None else edit.after.encode()
            self._host.diff_updated(self._diff.record(Path(self._cwd), edit.path, before, after))

    def complete_all(self) -> None:
        for call in list(self._open.values()):
            self.complete(call)


def _member(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
