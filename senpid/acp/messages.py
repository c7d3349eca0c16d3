"""The parts of ACP version 1 that senpid reads. Unknown members are dropped, and so are unknown kinds of update.

These are msgspec structs because the official SDK takes about a second and 42 MiB to import.
"""

from typing import Any

from msgspec import Raw, Struct, field

from senpid.protocol.types import Json

VERSION = 1
AUTH_REQUIRED = -32000


class Message(Struct, rename="camel", kw_only=True):
    pass


class PromptCapabilities(Message):
    image: bool = False


class Capabilities(Message):
    load_session: bool = False
    prompt_capabilities: PromptCapabilities | None = None
    session_capabilities: Json | None = None
    auth: Json | None = None

    def has(self, name: str) -> bool:
        """Whether the agent has that optional part of sessions, such as `resume`."""
        return (self.session_capabilities or {}).get(name) is not None

    @property
    def can_resume(self) -> bool:
        return self.load_session or self.has("resume")


class Described(Message):
    """A way to log in, a command, or the agent itself."""

    name: str = ""
    description: str | None = None
    version: str = ""


class Initialized(Message):
    protocol_version: int
    agent_capabilities: Capabilities | None = None
    auth_methods: list[Described] | None = None
    agent_info: Described | None = None


class AuthStatus(Message):
    state: str


class Value(Message):
    """A mode, a model, or one value of a config option. Each spells its id in its own way."""

    value: str = ""
    id: str = ""
    model_id: str = ""
    name: str = ""
    description: str | None = None
    options: list["Value"] | None = None  # makes this a group of values


class ConfigOption(Message):
    id: str
    category: str | None = None
    current_value: Any = None
    options: list[Value] | None = None


class Modes(Message):
    current_mode_id: str
    available_modes: list[Value] = []


class Models(Message):
    """How agents listed their models before there were config options."""

    current_model_id: str
    available_models: list[Value] = []


class SessionState(Message):
    """The reply to a request that opens a session or sets one of its options."""

    session_id: str = ""
    modes: Modes | None = None
    models: Models | None = None
    config_options: list[ConfigOption] | None = None


class Usage(Message):
    """Not yet a stable part of ACP, but agents send it."""

    total_tokens: int = 0
    input_tokens: int | None = None  # less the cached ones
    output_tokens: int | None = None
    thought_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


class PromptEnd(Message):
    stop_reason: str
    usage: Usage | None = None


class Block(Message):
    type: str
    text: str | None = None
    uri: str | None = None
    resource: Json | None = None

    @property
    def as_text(self) -> str:
        """Items hold no pictures or sound, so those are only named."""
        text = self.text if self.text is not None else (self.resource or {}).get("text")
        return text if isinstance(text, str) else f"[{self.uri or self.type}]"


class ToolContent(Message):
    type: str
    content: Block | None = None
    path: str = ""  # this and the next two belong to a diff
    old_text: str | None = None
    new_text: str | None = None


class Location(Message):
    path: str


class ToolCall(Message):
    """A whole call, or the members of one that have changed."""

    tool_call_id: str
    title: str | None = None
    name: str | None = None
    kind: str | None = None
    status: str | None = None
    content: list[ToolContent] | None = None
    locations: list[Location] | None = None
    raw_input: Any = None
    raw_output: Any = None
    meta: Json | None = field(default=None, name="_meta")


class Chunk(Message):
    content: Block
    message_id: str | None = None


class PlanEntry(Message):
    content: str
    status: str


class Plan(Message):
    entries: list[PlanEntry]


class ContextUsage(Message):
    used: int
    size: int


class Notice(Message):
    title: str
    severity: str = "warning"
    description: str | None = None


class Compaction(Message):
    status: str
    error: str | None = None


class CurrentMode(Message):
    current_mode_id: str


class Commands(Message):
    available_commands: list[Described]


class Notification(Message):
    """The params of `session/update`."""

    session_id: str
    update: Raw


class UpdateKind(Message):
    session_update: str


class Retry(Struct):
    """Not a part of ACP, which has no word for a failed request to the model. Claude's adapter can send it."""

    attempt: int
    max_retries: int
    error_status: int | None = None


class RetryNotification(Message):
    message: Retry


class PermissionOption(Message):
    option_id: str
    kind: str


class PermissionRequest(Message):
    tool_call: ToolCall
    options: list[PermissionOption]
