"""One running copy of an MCP server: started on demand, in a task of its own, and again after it fails."""

import asyncio
import contextlib
import importlib
import time
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from senpid.agent.mcp.failure import McpFailure
from senpid.agent.mcp.placement import Placement
from senpid.instance.agent_config import McpServerConfig
from senpid.protocol.types import Json

if TYPE_CHECKING:
    from senpid.agent.mcp.connection import Connection

GRACE_SECONDS = 5.0  # how long after its launch a server that is not `required` is waited for
RETRY_SECONDS = 30.0

State = Literal["notStarted", "starting", "connected", "failed", "disabled"]


class McpStatus(Struct, frozen=True):
    name: str
    state: State
    auth: Literal["unsupported", "bearerToken"]
    error: str | None
    tools: dict[str, Json]
    resources: list[Json]
    resource_templates: list[Json]


class McpServer:
    """With no `place` it is disabled."""

    def __init__(self, name: str, config: McpServerConfig, place: Placement | None) -> None:
        self.name = name
        self.config = config
        self.state: State = "notStarted" if place else "disabled"
        self.error: str | None = None
        self.place = place
        self._connection: Connection | None = None
        self._tasks: set[asyncio.Task[None]] = set()  # an old one may still be winding down
        self._settled = asyncio.Event()
        self._grace_over = asyncio.Event()
        self._retry_at = 0.0

    @property
    def tools(self) -> dict[str, Json]:
        listed = self._connection.tools if self._connection else {}
        return {name: tool for name, tool in listed.items() if self.config.offers(name)}

    def status(self) -> McpStatus:
        auth: Literal["unsupported", "bearerToken"] = (
            "bearerToken" if self.config.bearer_token_env_var else "unsupported"
        )
        resources, templates = (
            (self._connection.resources, self._connection.templates) if self._connection else ([], [])
        )
        return McpStatus(self.name, self.state, auth, self.error, self.tools, resources, templates)

    def start(self) -> None:
        if self.state == "notStarted" or (self.state == "failed" and time.monotonic() >= self._retry_at):
            self.state = "starting"
            self._settled = asyncio.Event()
            if self.error is None:  # one that failed to start before holds up no turn again
                self._grace_over = asyncio.Event()
            task = asyncio.create_task(self._serve(self._settled, self._grace_over))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def ready(self) -> None:
        """Start it, and wait for as long as it is worth waiting for."""
        self.start()
        if self.state == "starting":
            await (self._settled if self.config.required else self._grace_over).wait()

    async def call(self, tool: str, arguments: Json) -> Json:
        await self.ready()
        connection = self._connection
        if connection is None:
            raise McpFailure(f"MCP server {self.name} is not connected: {self.error or 'it is still starting'}")
        try:
            return await connection.call(tool, arguments)
        finally:
            if connection.lost and connection is self._connection:
                self._connection, self.state = None, "notStarted"

    async def close(self) -> None:
        self.state = "disabled"
        self._settled.set()
        self._grace_over.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, settled: asyncio.Event, grace_over: asyncio.Event) -> None:
        def settle(state: State, error: str | None = None) -> None:
            self.state, self.error = state, error
            self._retry_at = time.monotonic() + (0 if self.config.required else RETRY_SECONDS)
            settled.set()
            grace_over.set()

        def connected() -> None:
            self._connection = connection
            settle("connected")

        await asyncio.to_thread(importlib.import_module, "senpid.agent.mcp.connection")  # most of a second
        from senpid.agent.mcp.connection import Connection

        assert self.place
        connection = Connection(self.config, self.place)
        with contextlib.ExitStack() as stack:
            stack.callback(settled.set)
            stack.callback(grace_over.set)
            stack.callback(asyncio.get_running_loop().call_later(GRACE_SECONDS, grace_over.set).cancel)
            try:
                await connection.serve(connected)
            except McpFailure as failure:
                if not settled.is_set():
                    settle("failed", str(failure))
            if connection is self._connection:
                self._connection, self.state = None, "notStarted"
