"""What one server process holds: its clients, its loaded threads, the store and the agent."""

import asyncio
import functools
import os
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from senpid.agent.runtime import Agent
from senpid.instance.memory import give_back_memory
from senpid.protocol.limits import MIB
from senpid.server import defaults
from senpid.server.approvals import Approvals
from senpid.server.connection import Connection
from senpid.server.loaded import Threads
from senpid.server.methods.files import Session
from senpid.server.registry import METHODS
from senpid.server.store.database import Database
from senpid.server.store.upkeep import Upkeep
from senpid.transport.link import Link

if TYPE_CHECKING:
    from senpid.server.files import FileSearch

LARGE_MESSAGE_BYTES = 4 * MIB
STOP_SECONDS = 1.0
CLOSE_SECONDS = 10.0  # an MCP server gets some seconds to exit before it is killed


class App:
    def __init__(self, agent: Agent, database: Database, unload_seconds: float) -> None:
        self.agent = agent
        self.database = database
        self.unload_seconds = unload_seconds
        self.cwd = os.getcwd()
        self.mcp_servers = {server.name: server.config for server in agent.mcp_servers}
        self.defaults = defaults.from_config(agent.permissions)
        self.originator: str | None = None
        self.stopping = False
        self.clients: dict[Connection, None] = {}  # those that are initialized
        self.search_sessions: dict[str, Session] = {}
        self.approvals = Approvals()
        self.threads = Threads(self)
        self._upkeep = Upkeep(database, self.threads.holds)
        self._tasks: set[asyncio.Task[None]] = set()
        self._links: set[Link] = set()
        self._trimming = False

    @functools.cached_property
    def file_search(self) -> "FileSearch":
        from senpid.server.files import FileSearch

        return FileSearch()

    def accept(self, link: Link) -> None:
        client = Connection(self, METHODS, link.send)
        self._links.add(link)
        link.on_frame = client.receive
        link.on_close = lambda: self._forget(client, link)

    def _forget(self, client: Connection, link: Link) -> None:
        client.is_open = False
        self._links.discard(link)
        self.clients.pop(client, None)
        self.search_sessions = {key: each for key, each in self.search_sessions.items() if each.owner is not client}
        for thread in self.threads.loaded.values():
            thread.unsubscribe(client)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def sent(self, size: int) -> None:
        """After a large exchange, hand its memory back to the system."""
        if size > LARGE_MESSAGE_BYTES and not self._trimming:
            self._trimming = True
            asyncio.get_running_loop().call_later(0.5, self._trim, 60)

    def _trim(self, patience: int) -> None:
        if patience and any(link.backlog for link in self._links):
            asyncio.get_running_loop().call_later(0.5, self._trim, patience - 1)
            return
        self._trimming = False
        give_back_memory()

    async def stop(self) -> None:
        """Interrupt every turn, and answer what can be answered soon."""
        self.stopping = True
        if "file_search" in vars(self):
            self.file_search.close()
        for thread in self.threads.loaded.values():
            self.spawn(thread.stop())
        await self._finish_tasks(STOP_SECONDS)
        for thread in self.threads.loaded.values():
            thread.outbox.flush()

    async def close(self) -> None:
        """End the threads' processes and the MCP servers. No client needs to wait for this."""
        for thread in self.threads.loaded.values():
            thread.forget_conversation()
        self.spawn(self.agent.close())
        await self._finish_tasks(CLOSE_SECONDS)
        self._upkeep.stop()

    async def _finish_tasks(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)
