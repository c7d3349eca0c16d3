"""The tables of the config that the built-in app-server reads: models, permissions and MCP servers."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

_Url = Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")]
_Seconds = Annotated[float, Meta(gt=0)]
_Paths = tuple[Annotated[str, Meta(min_length=1)], ...]

_HEADER_NAME = r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"

ApiName = Literal["chat", "responses", "messages"]
SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
# Codex's words. "auto" and "writes" both ask unless the tool says that it only reads.
ToolApproval = Literal["auto", "writes", "prompt", "approve"]


def _check_headers(*tables: Mapping[str, str]) -> None:
    for name, value in (header for table in tables for header in table.items()):
        if not (re.match(_HEADER_NAME, name) and value.isascii() and value.isprintable() and value == value.strip()):
            raise ValueError(
                f"the header {name!r} needs a name with no space or colon, and one line of ASCII as its value"
            )


class ModelConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """The user's model. A turn needs `name` and `base_url`."""

    name: str | None = None
    base_url: _Url | None = None
    api: ApiName = "chat"
    api_key_env: str | None = None
    api_key_file: str | None = None
    context_window: Annotated[int, Meta(ge=1024)] | None = None
    effort: str | None = None
    max_output_tokens: Annotated[int, Meta(ge=1)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}
    max_retries: Annotated[int, Meta(ge=0, le=20)] = 4
    idle_timeout_sec: _Seconds = 600.0

    def __post_init__(self) -> None:
        if self.api_key_env and self.api_key_file:
            raise ValueError("set api_key_env or api_key_file, not both")
        if self.base_url and "@" in self.base_url.split("/")[2]:
            raise ValueError("base_url must hold no user or password; use api_key_env or api_key_file")
        if own := self.extra_body.keys() & {"input", "messages", "model", "stream", "tools"}:
            raise ValueError(f"extra_body cannot set {min(own)}, which senpid sets itself")
        _check_headers(self.http_headers, self.env_http_headers)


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
    output_token_limit: Annotated[int, Meta(gt=0)] | None = None


class PassedVariable(Struct, frozen=True, forbid_unknown_fields=True):
    """Codex's longer way to write one of `env_vars`."""

    name: str
    source: Literal["local"] = "local"


class McpServerConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """One MCP server: a `command` that speaks on stdio, or a streamable HTTP `url`. The keys are Codex's."""

    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str | None = None
    env: dict[str, str] = {}
    env_vars: tuple[str | PassedVariable, ...] = ()
    url: _Url | None = None
    bearer_token_env_var: str | None = None
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    enabled: bool = True
    required: bool = False
    enabled_tools: tuple[str, ...] | None = None
    disabled_tools: tuple[str, ...] = ()
    startup_timeout_sec: _Seconds | None = None
    startup_timeout_ms: _Seconds | None = None
    tool_timeout_sec: _Seconds = 120.0
    default_tools_approval_mode: ToolApproval = "auto"
    tools: dict[str, McpToolConfig] = {}
    # These tune parts of Codex that senpid lacks. None of them restricts a server.
    name: Any = None
    startup_readiness: Any = None
    supports_parallel_tool_calls: Any = None
    tool_input_schema_max_bytes: Any = None
    environment_id: Literal["local"] = "local"
    # With these, the server fails to start and says why. The rest of the config still works.
    auth: Any = None
    oauth: Any = None
    oauth_resource: Any = None
    scopes: Any = None
    http_headers_helper: Any = None
    omit_tools_from: Any = None

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("set either command or url")
        if self.url and (self.args or self.cwd or self.env or self.env_vars):
            raise ValueError("args, cwd, env and env_vars go with command, not with url")
        if self.command and (self.bearer_token_env_var or self.http_headers or self.env_http_headers):
            raise ValueError("bearer_token_env_var, http_headers and env_http_headers go with url, not with command")

    @property
    def startup_seconds(self) -> float:
        return self.startup_timeout_sec or (self.startup_timeout_ms or 30_000) / 1000

    @property
    def passed_variables(self) -> tuple[str, ...]:
        return tuple(each if isinstance(each, str) else each.name for each in self.env_vars)

    @property
    def unsupported(self) -> str | None:
        """Why a server with this config cannot be used here."""
        if self.omit_tools_from:
            return "senpid has no omit_tools_from; remove it, or use disabled_tools"
        logs_in = self.auth or self.oauth or self.oauth_resource or self.scopes or self.http_headers_helper
        if logs_in and not (self.bearer_token_env_var or self.http_headers or self.env_http_headers):
            return "senpid cannot log in to it as Codex does; give it a token with bearer_token_env_var"
        return None

    def offers(self, tool: str) -> bool:
        return (self.enabled_tools is None or tool in self.enabled_tools) and tool not in self.disabled_tools

    def approval_mode(self, tool: str) -> ToolApproval:
        return self.tools.get(tool, McpToolConfig()).approval_mode or self.default_tools_approval_mode


def secret_variables(models: Iterable[ModelConfig], mcp_servers: Mapping[str, McpServerConfig]) -> set[str]:
    """The environment variables that the config names, which the built-in app-server must be given."""
    names = {name for model in models for name in (model.api_key_env, *model.env_http_headers.values())}
    for server in mcp_servers.values():
        names |= {server.bearer_token_env_var, *server.passed_variables, *server.env_http_headers.values()}
    return {name for name in names if name}
