"""The pieces of a turn that a person sees: what they gave, and what the agent said and did."""

import os
from typing import Any, Literal

from msgspec import Struct, field


class _Input(Struct, frozen=True, tag_field="type"):
    pass


class TextInput(_Input, frozen=True, tag="text"):
    text: str


class ImageInput(_Input, frozen=True, tag="image"):
    url: str


class LocalImageInput(_Input, frozen=True, tag="localImage"):
    path: str


class SkillInput(_Input, frozen=True, tag="skill"):
    name: str
    path: str


class MentionInput(_Input, frozen=True, tag="mention"):
    name: str
    path: str


Input = TextInput | ImageInput | LocalImageInput | SkillInput | MentionInput

Phase = Literal["commentary", "final_answer"]
Status = Literal["inProgress", "completed", "failed", "declined"]


class _Item(Struct, kw_only=True, rename="camel", tag_field="type"):
    id: str = field(default_factory=lambda: "item_" + os.urandom(12).hex())


class AgentMessage(_Item, tag="agentMessage"):
    text: str = ""
    phase: Phase | None = None  # few models say


class Plan(_Item, tag="plan"):
    text: str = ""


class Reasoning(_Item, tag="reasoning"):
    summary: list[str] = []
    content: list[str] = []


class ReadAction(Struct, tag_field="type", tag="read"):
    command: str
    name: str
    path: str


class UnknownAction(Struct, tag_field="type", tag="unknown"):
    command: str


class CommandExecution(_Item, tag="commandExecution"):
    command: str
    cwd: str
    command_actions: list[ReadAction | UnknownAction]
    status: Status = "inProgress"
    aggregated_output: str | None = None
    exit_code: int | None = None
    duration_ms: int | None = None
    process_id: str | None = None  # by which a client names it, should it go on in the background
    source: Literal["agent", "unifiedExecStartup", "userShell"] = "agent"


class ImageView(_Item, tag="imageView"):
    path: str


class ChangeKind(Struct):
    type: Literal["add", "delete", "update"]


class Change(Struct):
    """`diff` is the whole text of an added or deleted file, and the hunks of an updated one."""

    path: str
    kind: ChangeKind
    diff: str


class FileChange(_Item, tag="fileChange"):
    changes: list[Change]
    status: Status = "inProgress"


class McpResult(Struct, rename="camel"):
    content: list[Any]
    structured_content: Any = None


class McpError(Struct):
    message: str


class McpToolCall(_Item, tag="mcpToolCall"):
    server: str
    tool: str
    arguments: Any
    status: Literal["inProgress", "completed", "failed"] = "inProgress"
    result: McpResult | None = None
    error: McpError | None = None
    duration_ms: int | None = None


class ContextCompaction(_Item, tag="contextCompaction"):
    pass


class EnteredReviewMode(_Item, tag="enteredReviewMode"):
    review: str


class ExitedReviewMode(_Item, tag="exitedReviewMode"):
    review: str


Item = (
    AgentMessage
    | Plan
    | Reasoning
    | CommandExecution
    | FileChange
    | McpToolCall
    | ImageView
    | ContextCompaction
    | EnteredReviewMode
    | ExitedReviewMode
)
