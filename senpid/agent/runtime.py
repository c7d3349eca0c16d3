"""What all threads of one process share."""

import asyncio
import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from senpid.agent.guidance import Guidance
from senpid.agent.host import TurnFailure
from senpid.agent.mcp.placement import Folders
from senpid.agent.mcp.pool import McpPool
from senpid.agent.model.catalog import Models
from senpid.agent.model.key import key_file, read_key
from senpid.agent.sandbox.access import Secrets
from senpid.agent.sandbox.confinement import Sandbox
from senpid.instance.agent_config import McpServerConfig, Permissions, secret_variables

if TYPE_CHECKING:
    from senpid.agent.model.client import ModelClient
    from senpid.agent.model.model import Model


class Agent:
    """`hidden` are the paths that a confined thread can neither read nor change.

    `empty_folder` is where an MCP server runs that must not run in a project. It is hidden too.
    """

    def __init__(
        self,
        models: Models,
        mcp_servers: Mapping[str, McpServerConfig],
        permissions: Permissions,
        *,
        config_file: Path,
        empty_folder: Path,
        hidden: Iterable[Path] = (),
    ) -> None:
        self.models = models
        self.permissions = permissions
        self.config_file = config_file = config_file.absolute()
        own = (config_file.parent, config_file, *(key_file(each, config_file) for each in models.configs))
        secrets = [path.absolute() for path in (*hidden, *own, empty_folder) if path]
        self.secrets = Secrets(config_file.parent, secrets, permissions)
        self.secret_variables = secret_variables(models.configs, mcp_servers)
        self.guidance = Guidance(self.secrets)
        self.sandbox = Sandbox()
        self.mcp = McpPool(mcp_servers, Folders(config_file.parent, empty_folder))
        self._clients: dict[str | None, ModelClient] = {}  # by table
        self._in_use: dict[tuple[str | None, str | None], Model] = {}
        self._loading: asyncio.Task[None] | None = None

    def has_credential(self) -> bool:
        try:
            return read_key(self.models.config(None), self.config_file) is not None
        except TurnFailure:
            return False

    def warm_up(self) -> None:
        """Begin, in the background, the imports that a first turn would wait for."""
        if self._loading is None and self.models.config(None).base_url:
            self._loading = asyncio.create_task(asyncio.to_thread(_import_http))

    async def model(self, choice: str | None) -> "Model":
        """The model that a thread chose, with what its server says of it. Raises TurnFailure."""
        model = self._in_use.get(self.models.identity(choice)) or await self._open(choice)
        await model.learn()
        # A mistyped name must not send what was meant for one server to another.
        if self.models.has_several_servers and not (self.models.knows(choice) or model.facts.is_listed):
            message = f"there is no model `{choice}` in the config, and the default's server does not list one"
            raise TurnFailure(
                "modelNotFound", message, f"choose one of {', '.join(self.models.names)}, or add it as [models.NAME]"
            )
        return model

    async def _open(self, choice: str | None) -> "Model":
        config, identity, table = self.models.config(choice), self.models.identity(choice), self.models.table(choice)
        if not (config.name and config.base_url):
            hint = f"run `senpid setup`, or put name and base_url under [model] in {self.config_file}"
            raise TurnFailure("other", "no model is set", hint)
        self.warm_up()
        assert self._loading
        await asyncio.shield(self._loading)
        from senpid.agent.model.client import ModelClient
        from senpid.agent.model.model import Model

        if table not in self._clients:
            self._clients[table] = ModelClient(config, self.config_file, table)
        model = self._in_use.setdefault(identity, Model(config, self._clients[table]))
        self.models.learnt_windows[identity] = lambda: model.context_window
        return model

    async def close(self) -> None:
        await self.mcp.close()
        for client in self._clients.values():
            await client.close()


def _import_http() -> None:
    for module in ("senpid.agent.model.model", "httpcore2"):
        importlib.import_module(module)
