"""What a thread has only while it is loaded: its environment, its processes and its answers to approvals."""

import asyncio
import os
from collections.abc import Hashable, Mapping

from senpid.agent.commands import Commands
from senpid.agent.environment import command_environment
from senpid.agent.host import Host
from senpid.agent.mcp.server import McpServer
from senpid.agent.runtime import Agent
from senpid.agent.sandbox.access import Access
from senpid.agent.settings import ThreadSettings
from senpid.instance.agent_config import CommandRule

MAX_TOOL_OUTPUT = 32 * 1024


class Session:
    """Its owner may replace `settings`, `environment` and `trusted` between turns."""

    def __init__(self, agent: Agent, settings: ThreadSettings, thread_id: str = "") -> None:
        self.agent = agent
        self._identity = {"CODEX_THREAD_ID": thread_id} if thread_id else {}
        self.settings = settings
        self.environment: Mapping[str, str] = os.environ  # a secret: it is never stored, logged or sent
        self.trusted = False  # the user trusts the project's files to be run outside the sandbox
        self.commands = Commands(agent.sandbox)
        self.mcp_servers: list[McpServer] = []
        self.approved: set[Hashable] = set()
        self.failed_under_rule: set[str] = set()
        self._warned: set[str] = set()

    @property
    def tool_output_limit(self) -> int:
        """The characters of one result that the model sees. As many as its window has tokens fill a quarter of it."""
        return min(MAX_TOOL_OUTPUT, self.agent.models.context_window(self.settings.model) or MAX_TOOL_OUTPUT)

    def access(self, rule: CommandRule | None = None) -> Access:
        return Access(self.settings, self.agent.secrets, self.environment, rule)

    def command_environment(self) -> dict[str, str]:
        policy = self.settings.shell_environment
        return command_environment(self.environment, policy, self.agent.secret_variables) | self._identity

    def start_mcp_servers(self) -> None:
        """Start those that suit the settings in force, and let go of any that no longer do."""
        self.mcp_servers = self.agent.mcp.use(self, self.settings, self.environment, self.trusted)
        for server in self.mcp_servers:
            server.start()

    def warn_once(self, host: Host, problem: str | None) -> None:
        if problem and problem not in self._warned:
            self._warned.add(problem)
            host.warning(problem)

    async def close(self) -> None:
        """End the thread's commands, and the MCP servers that only it used."""
        self.mcp_servers = []
        await asyncio.gather(self.commands.close(), self.agent.mcp.release(self))
