"""One server process: it builds the parts, hands each what it needs, and stops them in order."""

import asyncio
import functools
import os

from senpid.agent.runtime import Agent
from senpid.processes.memory import give_back_memory
from senpid.protocol.limits import MIB
from senpid.server import defaults
from senpid.server.approvals import Approvals
from senpid.server.connection import Clients, Connection
from senpid.server.dispatch import Dispatcher
from senpid.server.engines import Engines
from senpid.server.loaded import Threads
from senpid.server.methods.account import AccountMethods
from senpid.server.methods.catalogs import CatalogMethods
from senpid.server.methods.commands import CommandMethods
from senpid.server.methods.config import ConfigMethods
from senpid.server.methods.files import FileMethods
from senpid.server.methods.history import HistoryMethods
from senpid.server.methods.metadata import MetadataMethods
from senpid.server.methods.queue import QueueMethods
from senpid.server.methods.threads import ThreadMethods
from senpid.server.methods.turns import TurnMethods
from senpid.server.preferences import Preferences
from senpid.server.registry import method_table
from senpid.server.store.database import Database
from senpid.server.store.maintenance import Maintenance
from senpid.server.tasks import Tasks
from senpid.server.thread import ThreadServices
from senpid.transport.link import Link

LARGE_MESSAGE_BYTES = 4 * MIB
STOP_SECONDS = 1.0
CLOSE_SECONDS = 10.0  # an MCP server gets some seconds to exit before it is killed


class App:
    def __init__(
        self,
        agent: Agent,
        engines: Engines,
        database: Database,
        preferences: Preferences,
        unload_seconds: float,
    ) -> None:
        self._agent, self._engines = agent, engines
        self._clients: Clients = {}  # those that are initialized
        self._tasks = Tasks()
        self._links: set[Link] = set()
        self._trimming = False

        cwd, rights, approvals = os.getcwd(), defaults.from_config(agent.permissions), Approvals()
        services = ThreadServices(agent, engines, database, preferences, self._clients, approvals, self._tasks)
        self._threads = threads = Threads(services, rights, unload_seconds)
        self._maintenance = Maintenance(database, threads.holds)
        self._files = FileMethods(self._clients, self._tasks)
        self._commands = CommandMethods(threads, agent, cwd)
        account = AccountMethods(self._clients, agent, database)
        methods = method_table(
            account,
            ThreadMethods(threads, database, agent, approvals, preferences, cwd, lambda: account.originator),
            HistoryMethods(threads, database),
            MetadataMethods(threads, database),
            TurnMethods(threads),
            QueueMethods(threads, database),
            self._commands,
            CatalogMethods(threads, agent, preferences, cwd),
            ConfigMethods(agent, preferences, rights, unload_seconds),
            self._files,
        )
        self._dispatcher = Dispatcher(engines.methods(methods), self._clients, approvals, self._tasks, self._answered)

    def accept(self, link: Link) -> None:
        client = Connection(link.send)
        self._links.add(link)
        link.on_frame = functools.partial(self._dispatcher.receive, client)
        link.on_close = lambda: self._forget(client, link)

    def _forget(self, client: Connection, link: Link) -> None:
        client.is_open = False
        self._links.discard(link)
        self._clients.pop(client, None)
        self._files.forget(client)
        self._commands.forget(client)
        for thread in self._threads.loaded.values():
            thread.unsubscribe(client)

    def _answered(self, size: int) -> None:
        """After a large exchange, hand its memory back to the system."""
        if size > LARGE_MESSAGE_BYTES and not self._trimming:
            self._trimming = True
            asyncio.get_running_loop().call_later(0.5, self._trim, 60)

    def _trim(self, tries: int) -> None:
        if tries and any(link.backlog for link in self._links):
            asyncio.get_running_loop().call_later(0.5, self._trim, tries - 1)
            return
        self._trimming = False
        give_back_memory()

    async def stop(self) -> None:
        """Interrupt every turn, and answer what can be answered soon."""
        self._dispatcher.stopping = True
        self._files.close()
        for thread in self._threads.loaded.values():
            self._tasks.spawn(thread.stop())
        await self._tasks.finish(STOP_SECONDS)
        for thread in self._threads.loaded.values():
            thread.outbox.flush()

    async def close(self) -> None:
        """End the threads' processes and the MCP servers. No client needs to wait for this."""
        for thread in self._threads.loaded.values():
            thread.close()
        self._tasks.spawn(self._agent.close())
        self._tasks.spawn(self._engines.close())
        await self._tasks.finish(CLOSE_SECONDS)
        self._maintenance.stop()
