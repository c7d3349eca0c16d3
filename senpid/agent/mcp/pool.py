"""The MCP servers that are running, and which threads use each."""

import asyncio
import contextlib
from collections.abc import Hashable, Mapping, Sequence

from senpid.agent.mcp import placement
from senpid.agent.mcp.placement import Folders, Placement
from senpid.agent.mcp.server import McpServer, McpStatus
from senpid.agent.settings import ThreadSettings
from senpid.instance.agent_config import McpServerConfig


class McpPool:
    """A server that has anything of a thread's ends with its last thread. Any other stays, ready for the next."""

    def __init__(self, configs: Mapping[str, McpServerConfig], folders: Folders) -> None:
        self.configs = configs
        self._folders = folders
        self._servers: dict[tuple[str, Placement], McpServer] = {}
        self._users: dict[McpServer, set[Hashable]] = {}
        self._used_by: dict[Hashable, list[McpServer]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def use(
        self, user: Hashable, settings: ThreadSettings, environment: Mapping[str, str], trusted: bool
    ) -> list[McpServer]:
        """The servers for a thread, in place of those that it had."""
        servers = [
            self._server(name, placement.for_thread(config, self._folders, settings.cwd, environment, trusted))
            for name, config in self.configs.items()
            if config.enabled and name not in settings.disabled_mcp_servers
        ]
        self._assign(user, servers)
        return servers

    async def release(self, user: Hashable) -> None:
        self._assign(user, [])
        await asyncio.gather(*map(asyncio.shield, self._closing))

    async def status(self, of_thread: Sequence[McpServer] | None = None) -> list[McpStatus]:
        """Of every configured server. With no thread, any copy that runs will do."""
        known = {server.name: server for server in (self._servers.values() if of_thread is None else of_thread)}
        servers = []
        for name, config in self.configs.items():
            if name not in known and config.enabled and of_thread is None:
                known[name] = self._server(name, placement.for_no_thread(config, self._folders))
            servers.append(known.get(name) or McpServer(name, config, None))
        asker = object()
        self._assign(asker, list(known.values()))
        try:
            await asyncio.gather(*(server.ready() for server in servers))
            return [server.status() for server in servers]
        finally:
            self._assign(asker, [])

    async def close(self) -> None:
        servers, self._servers = self._servers, {}
        await asyncio.gather(*(server.close() for server in servers.values()), *self._closing)

    def _server(self, name: str, place: Placement) -> McpServer:
        if (name, place) not in self._servers:
            if place.cwd == str(self._folders.empty):
                with contextlib.suppress(OSError):  # the server then fails to start, and says why
                    self._folders.empty.mkdir(0o700, exist_ok=True)
            server = self._servers[name, place] = McpServer(name, self.configs[name], place)
            self._users[server] = set()
        return self._servers[name, place]

    def _assign(self, user: Hashable, servers: list[McpServer]) -> None:
        for server in servers:
            self._users[server].add(user)
        for server in set(self._used_by.pop(user, ())) - set(servers):
            self._users[server].discard(user)
            if not self._users[server] and not self._is_common(server):
                self._retire(server)
        if servers:
            self._used_by[user] = servers

    def _is_common(self, server: McpServer) -> bool:
        config = server.config
        return config.cwd != placement.PROJECT and server.place == placement.for_no_thread(config, self._folders)

    def _retire(self, server: McpServer) -> None:
        assert server.place
        del self._users[server]
        self._servers.pop((server.name, server.place), None)
        task = asyncio.create_task(server.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
