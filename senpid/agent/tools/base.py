"""What a tool is, and what it gets to work with."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from senpid.agent.diff import TurnDiff
from senpid.agent.host import Host, TurnCancelled
from senpid.agent.items import CommandExecution, FileChange, McpToolCall
from senpid.agent.model.api import Json, ToolSpec
from senpid.agent.runtime import Agent
from senpid.agent.sandbox.access import Access
from senpid.agent.settings import ThreadSettings
from senpid.errors import describe
from senpid.instance.agent_config import CommandRule

Arguments = TypeVar("Arguments")

DECLINED = "The user declined this. Do not try to get the same effect another way."


class ToolError(Exception):
    """The call did not work. The model is told why, and the turn goes on."""


@dataclass
class ThreadMemory:
    """What is remembered only while a thread is loaded."""

    approved: set[Hashable] = field(default_factory=set)
    failed_under_rule: set[str] = field(default_factory=set)
    mark: str = field(default_factory=lambda: os.urandom(8).hex())
    may_have_processes: bool = False
    warned: set[str] = field(default_factory=set)

    def warn_once(self, host: Host, problem: str | None) -> None:
        if problem and problem not in self.warned:
            self.warned.add(problem)
            host.warning(problem)


@dataclass
class ToolContext:
    agent: Agent
    settings: ThreadSettings
    host: Host
    memory: ThreadMemory
    diff: TurnDiff

    def access(self, rule: CommandRule | None = None) -> Access:
        access = self.agent.access(self.settings, rule)
        for problem in access.problems:
            self.memory.warn_once(self.host, problem)
        return access

    @contextlib.contextmanager
    def showing(self, item: CommandExecution | FileChange | McpToolCall) -> Iterator[None]:
        """Start an item, and complete it whatever happens: as failed, unless it was given a status."""
        self.host.item_started(item)
        started = time.monotonic()
        try:
            yield
        finally:
            if item.status == "inProgress":
                item.status = "failed"
            if not isinstance(item, FileChange) and item.duration_ms is None and item.status != "declined":
                item.duration_ms = milliseconds_since(started)
            self.host.item_completed(item)

    async def get_approval(self, item: CommandExecution | FileChange, subject: Hashable, reason: str | None) -> None:
        """Return only if the user allows this, now or for the rest of the thread's session."""
        if not self.settings.may_ask:
            item.status = "declined"
            raise ToolError(f"Refused: this needs approval ({reason}), and the approval policy forbids asking.")
        if subject in self.memory.approved:
            return
        try:
            decision = await self.host.approve(item, reason)
        finally:
            item.status = "declined"  # unless it is accepted below
        if decision == "cancel":
            raise TurnCancelled
        if decision not in ("accept", "acceptForSession"):
            raise ToolError(DECLINED)
        if decision == "acceptForSession":
            self.memory.approved.add(subject)
        item.status = "inProgress"


@dataclass(frozen=True)
class Tool(Generic[Arguments]):
    spec: ToolSpec
    arguments: type[Arguments]
    run: Callable[[ToolContext, Arguments], Awaitable[str]]

    async def call(self, context: ToolContext, arguments: str) -> str:
        """The result for the model, which is also how it learns of its mistakes."""
        try:
            parsed = msgspec.json.decode(arguments, type=self.arguments, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            return f"Error: bad arguments for {self.spec.name}: {error}"
        try:
            return await self.run(context, parsed)
        except OSError as error:
            return f"Error: {describe(error)}".encode(errors="replace").decode()
        except (ToolError, ValueError) as error:  # the latter for a NUL in a path or a command
            return f"Error: {error}"


def spec(name: str, description: str, required: Json, optional: Json | None = None) -> ToolSpec:
    properties = required | (optional or {})
    return ToolSpec(name, description, {"type": "object", "properties": properties, "required": list(required)})


def parameter(kind: str, description: str | None = None, **more: Any) -> Json:
    return {"type": kind, **({"description": description} if description else {}), **more}


def milliseconds_since(started: float) -> int:
    return round((time.monotonic() - started) * 1000)
