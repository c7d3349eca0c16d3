"""The params of the requests that the built-in app-server answers. Unknown fields are dropped."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from senpid.agent import items
from senpid.agent.settings import ApprovalPolicy, SandboxPolicy
from senpid.instance.agent_config import SandboxMode

Name = Annotated[str, Meta(max_length=1024)]
PathText = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
AbsolutePath = Annotated[str, Meta(max_length=4096, pattern=r"^/[^\x00]*$")]
Count = Annotated[int, Meta(ge=0, lt=2**32)]
Term = Annotated[str, Meta(max_length=65536)]
Query = Annotated[str, Meta(max_length=1024)]
ThreadIds = Annotated[list[Name], Meta(max_length=100)]
Roots = Annotated[list[PathText], Meta(max_length=100)]
Milliseconds = Annotated[int, Meta(ge=0, lt=2**53)]
Argument = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
VariableName = Annotated[str, Meta(pattern=r"^[^=\x00]+$")]
Variables = dict[VariableName, Argument]
Direction = Literal["asc", "desc"]
ItemsView = Literal["notLoaded", "summary", "full"]
Reviewer = Literal["user", "auto_review", "guardian_subagent"]
Summary = Literal["auto", "concise", "detailed", "none"]
GoalStatus = Literal["active", "paused", "blocked", "usageLimited", "budgetLimited", "complete"]


class Params(Struct, rename="camel", kw_only=True):
    # Fields that need the experimentalApi capability.
    experimental: ClassVar[tuple[str, ...]] = ()


class OfThread(Params):
    thread_id: Name


class Paged(Params, kw_only=True):
    cursor: Name | None = None
    limit: Count | None = None


class PageOfThread(Paged, kw_only=True):
    thread_id: Name


class ClientInfo(Params):
    name: Name
    version: Name


class Capabilities(Params):
    experimental_api: bool = False
    opt_out_notification_methods: frozenset[str] | None = None


class Initialize(Params):
    client_info: ClientInfo
    capabilities: Capabilities | None = None


class Environment(Params):
    environment_id: Name
    cwd: PathText
    runtime_workspace_roots: tuple[AbsolutePath, ...] | None = None


class Overrides(Params, kw_only=True):
    """The settings that both a thread and a turn can state."""

    model: Name | None = None
    cwd: PathText | None = None
    approval_policy: ApprovalPolicy | None = None
    approvals_reviewer: Reviewer | None = None
    permissions: Name | None = None
    runtime_workspace_roots: tuple[AbsolutePath, ...] | None = None
    environments: list[Environment] | None = None


class ThreadOverrides(Overrides, kw_only=True):
    experimental = ("permissions", "runtime_workspace_roots", "environments")

    model_provider: Name | None = None
    sandbox: SandboxMode | None = None
    config: dict[str, Any] | None = None
    base_instructions: str | None = None
    developer_instructions: str | None = None
    senpid_environment: Variables | None = None


class ThreadStart(ThreadOverrides, kw_only=True):
    ephemeral: bool | None = None
    thread_source: Name | None = None


class TurnsPage(Paged, kw_only=True):
    sort_direction: Direction | None = None
    items_view: ItemsView | None = None


class ThreadResume(ThreadOverrides, kw_only=True):
    thread_id: Name
    exclude_turns: bool = False
    initial_turns_page: TurnsPage | None = None
    path: str | None = None
    history: list[Any] | None = None


class ThreadFork(ThreadStart, kw_only=True):
    thread_id: Name
    exclude_turns: bool = False
    last_turn_id: Name | None = None
    before_turn_id: Name | None = None
    path: str | None = None


class ThreadRevert(OfThread):
    before_turn_id: Name


class ThreadRead(OfThread):
    include_turns: bool = False


class ThreadsPage(Paged, kw_only=True):
    archived: bool | None = None
    sort_key: Literal["created_at", "updated_at", "recency_at", "section_position"] | None = None
    sort_direction: Direction | None = None
    source_kinds: list[Name] | None = None


class ThreadList(ThreadsPage, kw_only=True):
    cwd: PathText | Roots | None = None
    search_term: Term | None = None
    model_providers: list[Name] | None = None
    included_thread_ids: ThreadIds | None = None
    excluded_thread_ids: ThreadIds | None = None
    section_id: Name | None = None
    project_id: Name | None = None
    parent_thread_id: Name | None = None
    ancestor_thread_id: Name | None = None
    attached_to_thread_id: Name | None = None


class ThreadSearch(ThreadsPage, kw_only=True):
    search_term: Term


class SearchOccurrences(Paged, kw_only=True):
    thread_id: Name
    search_term: Term


class TurnsList(TurnsPage, kw_only=True):
    thread_id: Name


class ItemAnchor(Params, tag="item"):
    item_id: Name


class ItemsList(OfThread):
    turn_id: Name | None = None
    cursor: Name | ItemAnchor | None = None
    limit: Count | None = None
    sort_direction: Direction | None = None


class SetName(OfThread):
    name: Name


class GitInfoUpdate(Params):
    sha: Name | UnsetType | None = UNSET
    branch: Name | UnsetType | None = UNSET
    origin_url: Name | UnsetType | None = UNSET


class MetadataUpdate(OfThread):
    git_info: GitInfoUpdate | None = None


class ByteRange(Params):
    start: Count
    end: Count


class TextElement(Params):
    byte_range: ByteRange
    placeholder: str | None = None


class TextInput(items.TextInput, frozen=True, tag="text"):
    text_elements: tuple[TextElement, ...] = ()


UserInput = TextInput | items.ImageInput | items.LocalImageInput | items.SkillInput | items.MentionInput


class ModeSettings(Struct):
    model: Name
    reasoning_effort: Name | None = None
    developer_instructions: str | None = None


class CollaborationMode(Params):
    mode: Literal["default", "plan"]
    settings: ModeSettings


class SettingsUpdate(OfThread):
    model: Name | None = None
    effort: Name | None = None
    collaboration_mode: CollaborationMode | None = None


class TurnStart(Overrides, kw_only=True):
    experimental = (*ThreadOverrides.experimental, "collaboration_mode")

    thread_id: Name
    input: list[UserInput]
    client_user_message_id: Name | None = None
    sandbox_policy: SandboxPolicy | None = None
    effort: Name | None = None
    summary: Summary | None = None
    collaboration_mode: CollaborationMode | None = None
    output_schema: dict[str, Any] | None = None
    tool_output: Any = None
    additional_context: Any = None


class TurnSteer(OfThread):
    expected_turn_id: Name
    input: list[UserInput]
    client_user_message_id: Name | None = None
    additional_context: Any = None


class TurnInterrupt(OfThread):
    turn_id: Name


class InjectItems(OfThread):
    items: list[Any]


class ApprovedPlan(OfThread):
    markdown: str


class UncommittedChanges(Struct, tag="uncommittedChanges"):
    pass


class BaseBranch(Struct, tag="baseBranch"):
    branch: Name


class Commit(Struct, tag="commit"):
    sha: Name
    title: str | None = None


class CustomReview(Struct, tag="custom"):
    instructions: str


ReviewTarget = UncommittedChanges | BaseBranch | Commit | CustomReview


class ReviewStart(OfThread):
    target: ReviewTarget
    delivery: Literal["inline"] | None = None


class QueueAdd(OfThread):
    input: Annotated[list[UserInput], Meta(min_length=1)]
    client_user_message_id: Name


class QueueDelete(OfThread):
    queued_submission_id: Name


class QueueUpdate(QueueDelete):
    input: Annotated[list[UserInput], Meta(min_length=1)]


class QueueReorder(OfThread):
    queued_submission_ids: list[Name]


class QueueStart(OfThread):
    queued_submission_id: Name | None = None


class ShellCommand(OfThread):
    command: Argument
    timeout_ms: Milliseconds | None = None


class OfProcess(OfThread):
    process_id: Name


class CommandExec(Params):
    command: list[Argument]
    cwd: PathText | None = None
    env: dict[VariableName, Argument | None] | None = None
    senpid_environment: Variables | None = None
    sandbox_policy: SandboxPolicy | None = None
    permission_profile: Name | None = None
    timeout_ms: Milliseconds | None = None
    disable_timeout: bool = False
    output_bytes_cap: Annotated[int, Meta(ge=0)] | None = None
    disable_output_cap: bool = False
    tty: bool = False
    stream_stdin: bool = False
    stream_stdout_stderr: bool = False


class GoalSet(OfThread):
    objective: Annotated[str, Meta(max_length=4000)] | None = None
    status: GoalStatus | None = None
    token_budget: Annotated[int, Meta(ge=-(2**62), le=2**62)] | UnsetType | None = UNSET


class ConfigRead(Params):
    include_layers: bool = False


class ConfigEdit(Params):
    key_path: PathText
    value: Any


class ConfigEdits(Params):
    edits: Annotated[list[ConfigEdit], Meta(max_length=100)]


class SkillConfig(Params):
    enabled: bool
    name: Name | None = None
    path: AbsolutePath | None = None


class SkillFolders(Params):
    extra_roots: Annotated[list[AbsolutePath], Meta(max_length=100)]


class OfFolders(Params):
    cwds: Roots = field(default_factory=list)


class McpStatusList(Paged, kw_only=True):
    server_name: Name | None = None
    thread_id: Name | None = None


class FileSearch(Params):
    query: Query
    roots: Roots


class OfSession(Params):
    session_id: Name


class SessionStart(OfSession):
    roots: Roots


class SessionUpdate(OfSession):
    query: Query
