"""The tables of the config that the built-in app-server reads: models, permissions and MCP servers."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

_Url = Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")]
_Seconds = Annotated[float, Meta(gt=0)]
_Paths = tuple[Annotated[str, Meta(min_length=1)], ...]

SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
# Codex's words. "auto" and "writes" both ask unless the tool says that it only reads.
ToolApproval = Literal["auto", "writes", "prompt", "approve"]


class ModelConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """The user's model. A turn needs `name` and `base_url`."""

    name: str | None = None
    base_url: _Url | None = None
    api: Literal["chat", "responses"] = "chat"
    api_key_env: str | None = None
    api_key_file: str | None = None
    context_window: Annotated[int, Meta(ge=1024)] | None = None
    effort: str | None = None
    max_retries: Annotated[int, Meta(ge=0, le=20)] = 4
    idle_timeout_sec: _Seconds = 600.0

    def __post_init__(self) -> None:
        if self.api_key_env and self.api_key_file:
            raise ValueError("set api_key_env or api_key_file, not both")
        if self.base_url and "@" in self.base_url.split("/")[2]:
            raise ValueError("base_url must hold no user or password; use api_key_env or api_key_file")


class NamedModelConfig(ModelConfig, frozen=True):
    """A `[models.NAME]` table. It takes nothing from `[model]`, so that no key can reach another's server."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.base_url:
            raise ValueError("set base_url; a model takes no setting from [model]")


class CommandRule(Struct, frozen=True, forbid_unknown_fields=True):
    """Commands that start with these words run unasked, in the sandbox, with these further rights."""

    command: str
    writable_roots: _Paths = ()
    network_access: bool = False

    def __post_init__(self) -> None:
        words = self.words
        if not words or "=" in words[0] or any(mark in self.command for mark in "$`;&|<>()*\n"):
            raise ValueError('command must be the first words of one command, such as "git commit"')

    @property
    def words(self) -> list[str]:
        return shlex.split(self.command)


class Permissions(Struct, frozen=True, forbid_unknown_fields=True):
    """The rights of a thread that states none, and the paths and rules that hold for every thread."""

    sandbox_mode: SandboxMode = "workspace-write"
    approval_policy: Literal["untrusted", "on-request", "never"] = "on-request"
    network_access: bool = False
    writable_roots: _Paths = ()
    hidden_paths: _Paths = ()
    readable_paths: _Paths = ()
    rules: tuple[CommandRule, ...] = ()

    def __post_init__(self) -> None:
        # A relative path would let a link in a repository choose what is opened.
        for key in ("writable_roots", "readable_paths"):
            for path in getattr(self, key):
                if not path.startswith(("/", "~/")) and path != "~":
                    raise ValueError(f"each of {key} must start with / or ~/, and {path!r} does not")
        for path in (*self.writable_roots, *self.hidden_paths, *self.readable_paths):
            if "*" in path:
                raise ValueError(f"{path!r} is a pattern; name each file, or the folder that holds them")


class McpToolConfig(Struct, frozen=True, forbid_unknown_fields=True):
    approval_mode: ToolApproval | None = None


class McpServerConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """One MCP server: a `command` that speaks on stdio, or a streamable HTTP `url`."""

    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str | None = None
    env: dict[str, str] = {}
    env_vars: tuple[str, ...] = ()
    url: _Url | None = None
    bearer_token_env_var: str | None = None
    http_headers: dict[str, str] = {}
    enabled: bool = True
    required: bool = False
    enabled_tools: tuple[str, ...] | None = None
    disabled_tools: tuple[str, ...] = ()
    startup_timeout_sec: _Seconds = 30.0
    tool_timeout_sec: _Seconds = 120.0
    default_tools_approval_mode: ToolApproval = "auto"
    tools: dict[str, McpToolConfig] = {}

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("set either command or url")
        if self.url and (self.args or self.cwd or self.env or self.env_vars):
            raise ValueError("args, cwd, env and env_vars go with command, not with url")
        if self.command and (self.bearer_token_env_var or self.http_headers):
            raise ValueError("bearer_token_env_var and http_headers go with url, not with command")

    def approval_mode(self, tool: str) -> ToolApproval:
        return self.tools.get(tool, McpToolConfig()).approval_mode or self.default_tools_approval_mode


def secret_variables(models: Iterable[ModelConfig], mcp_servers: Mapping[str, McpServerConfig]) -> set[str]:
    """The environment variables that the config names, which the built-in app-server must be given."""
    names = {model.api_key_env for model in models}
    for server in mcp_servers.values():
        names |= {server.bearer_token_env_var, *server.env_vars}
    return {name for name in names if name}
