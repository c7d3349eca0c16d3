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
from senpid.agent.settings import ThreadSettings
from senpid.instance.agent_config import McpServerConfig, Permissions, secret_variables

if TYPE_CHECKING:
    from senpid.agent.model.client import ModelClient

MAX_TOOL_OUTPUT = 32 * 1024  # characters of one result that the model sees

_EXAMPLE = '[model]\nname = "qwen3-coder"\nbase_url = "http://127.0.0.1:11434/v1"\n'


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
        self.model = model = models.config(None)
        self.permissions = permissions
        self.config_file = config_file = config_file.absolute()
        own = (config_file.parent, config_file, *(key_file(each, config_file) for each in models.configs))
        secrets = [path.absolute() for path in (*hidden, *own, empty_folder) if path]
        self.secrets = Secrets(config_file.parent, secrets, permissions)
        self.secret_variables = secret_variables(models.configs, mcp_servers)
        self.guidance = Guidance(self.secrets)
        self.sandbox = Sandbox()
        self.mcp = McpPool(mcp_servers, Folders(config_file.parent, empty_folder))
        # As many characters as the window has tokens fill about a quarter of it.
        self.tool_output_limit = min(MAX_TOOL_OUTPUT, model.context_window or MAX_TOOL_OUTPUT)
        self._clients: dict[str | None, ModelClient] = {}
        self._loading: asyncio.Task[None] | None = None

    def has_credential(self) -> bool:
        try:
            return read_key(self.model, self.config_file) is not None
        except TurnFailure:
            return False

    def warm_up(self) -> None:
        """Begin, in the background, the imports that a first turn would wait for."""
        if self.model.base_url and self._loading is None:
            self._loading = asyncio.create_task(asyncio.to_thread(_import_http))

    def model_name(self, settings: ThreadSettings) -> str:
        name = self.models.config(settings.model).name
        if name and self.model.base_url:
            return name
        raise TurnFailure(
            "other",
            f"No model is set. Put its name and address in {self.config_file}, then run `senpid reload`:\n\n"
            f"{_EXAMPLE}"
            '# api = "responses"              # the default is "chat"\n'
            '# api_key_env = "OPENAI_API_KEY" # or api_key_file; a local model needs neither',
        )

    async def model_client(self, settings: ThreadSettings) -> "ModelClient":
        table = self.models.table(settings.model)
        if table not in self._clients:
            self.warm_up()
            assert self._loading
            await asyncio.shield(self._loading)
            from senpid.agent.model.client import ModelClient

            if table not in self._clients:
                self._clients[table] = ModelClient(self.models.config(settings.model))
        return self._clients[table]

    async def close(self) -> None:
        await self.mcp.close()
        for client in self._clients.values():
            await client.close()


def _import_http() -> None:
    for module in ("senpid.agent.model.client", "httpcore2"):
        importlib.import_module(module)
