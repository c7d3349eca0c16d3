"""An agent's requests for permission, as approvals.

Only the options that count once are ever chosen. An agent may write an "always" into its settings, where it would
outlast the thread, so senpid itself remembers what was accepted for the session.
"""

import asyncio
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from senpid.acp.messages import PermissionRequest
from senpid.acp.rights import Rights
from senpid.acp.tool_calls import Call, ToolCalls, ToolItem
from senpid.agent.host import Host
from senpid.agent.items import CommandExecution, FileChange
from senpid.protocol.envelope import encode

Respond = Callable[[str | None], None]


class Permissions:
    """Those of one prompt. `accepted` lasts while the thread is loaded. `on_cancel` interrupts the turn."""

    def __init__(
        self, host: Host, calls: ToolCalls, rights: Rights, accepted: set[Hashable], on_cancel: Callable[[], None]
    ) -> None:
        self._host, self._calls, self._rights = host, calls, rights
        self._accepted, self._on_cancel = accepted, on_cancel
        self._asking: dict[asyncio.Task[str | None], str] = {}  # with the ids of their tool calls
        self._is_closed = False

    def handle(self, request: PermissionRequest, respond: Respond) -> None:
        if self._is_closed:
            respond(None)
            return
        call = self._calls.find(request.tool_call)
        shown = self._shown(call, request)

        def finish(task: asyncio.Task[str | None]) -> None:
            del self._asking[task]
            option = None if task.cancelled() else task.result()
            respond(option)
            is_allowed = option is not None and option == option_of(request, "allow_once")
            if shown is call or not is_allowed:
                call.is_declined = shown.is_declined = not (is_allowed or task.cancelled())
            if shown is not call:
                shown.facts.status = "completed" if is_allowed else "failed"
                self._calls.complete(shown)

        task = asyncio.create_task(self._decide(request, shown.item or self._calls.start(shown)))
        self._asking[task] = request.tool_call.tool_call_id
        task.add_done_callback(finish)

    def _shown(self, call: Call, request: PermissionRequest) -> Call:
        """The call itself, or else a stand-in if the request is about more than its item shows."""
        asked = Call(call.facts)
        asked.learn(replace(request.tool_call, status=None))
        asked.facts.content = asked.facts.content or call.facts.content
        if call.item is None and call.facts.kind in (None, asked.facts.kind):
            call.facts = asked.facts
            return call
        if call.item and _details(call.item) == _details(self._calls.describe(asked)):
            return call
        return asked

    async def _decide(self, request: PermissionRequest, item: ToolItem) -> str | None:
        allow, reject = option_of(request, "allow_once"), option_of(request, "reject_once")
        key = (self._rights, _subject(item))
        if allow is None:
            self._host.warning("The agent asked for a permission that can only be given for good, so it was declined.")
            return reject
        if self._rights.answer != "ask":
            return allow if self._rights.answer == "allow" else reject
        if key in self._accepted:
            return allow
        decision = await self._host.approve(item, None)
        if decision == "acceptForSession":
            self._accepted.add(key)
        elif decision == "cancel":
            self._on_cancel()
        return allow if decision in ("accept", "acceptForSession") else reject

    def withdraw(self, tool_call_id: str) -> None:
        """The call has ended without waiting for its answer."""
        for task, asked_about in self._asking.items():
            if asked_about == tool_call_id:
                task.cancel()

    def close(self) -> None:
        self._is_closed = True
        for task in self._asking:
            task.cancel()

    async def closed(self) -> None:
        if self._asking:
            await asyncio.wait(self._asking)


def option_of(request: PermissionRequest, kind: str) -> str | None:
    return next((option.option_id for option in request.options if option.kind == kind), None)


def _details(item: ToolItem) -> bytes:
    return encode(replace(item, id=""))


def _subject(item: ToolItem) -> Hashable:
    """What `acceptForSession` covers: that command in that folder, those files, or that call."""
    if isinstance(item, CommandExecution):
        return "command", item.command, item.cwd
    if isinstance(item, FileChange):
        return "files", frozenset(change.path for change in item.changes)
    return "tool", item.tool, encode(item.arguments)
