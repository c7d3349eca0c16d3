"""Threads, settings and errors in the shapes that Codex gives them."""

from msgspec import Struct

from senpid.agent.host import TokenUsage, TurnFailure
from senpid.agent.items import McpToolCall
from senpid.agent.model.catalog import Models
from senpid.errors import SenpidError
from senpid.protocol.types import Json
from senpid.server.settings import LOCAL, NO_MODEL, PROVIDER, Settings
from senpid.server.store.threads import Record

NOT_LOADED: Json = {"type": "notLoaded"}
IDLE: Json = {"type": "idle"}
ACTIVE: Json = {"type": "active", "activeFlags": []}
WAITING: Json = {"type": "active", "activeFlags": ["waitingOnApproval"]}
FAILED: Json = {"type": "systemError"}

SOURCE = "vscode"  # Codex's word for any thread of an app-server; its resume picker lists these

_CAUSES_WITH_STATUS = ("httpConnectionFailed", "responseStreamDisconnected")


class Usage(Struct, omit_defaults=True):
    """A thread's token counts, and the turn that last changed them."""

    turn_id: str
    total: TokenUsage
    last: TokenUsage
    window: int | None = None  # if the engine said


def token_usage(usage: Usage, settings: Settings, models: Models) -> Json:
    window = usage.window or models.context_window(settings.model)
    counts = {"total": usage.total, "last": usage.last, "modelContextWindow": window}
    return {"turnId": usage.turn_id, "tokenUsage": counts}


def turn_error(error: SenpidError) -> Json:
    described: Json = {"message": str(error), "codexErrorInfo": "other", "additionalDetails": None}
    if isinstance(error, TurnFailure):
        has_status = error.cause in _CAUSES_WITH_STATUS
        described["codexErrorInfo"] = (
            {error.cause: {"httpStatusCode": error.http_status}} if has_status else error.cause
        )
        if error.cause == "usageLimitExceeded" and error.resets_at:
            described["resetsAt"] = error.resets_at  # ours: the supervisor makes a detached job wait until then
    return described


def mcp_approval(item: McpToolCall, reason: str | None) -> Json:
    """Codex asks about an MCP call with an empty form, and clients know it by its `_meta`."""
    shown = [{"name": name, "display_name": name, "value": value} for name, value in item.arguments.items()]
    why = f" {reason[0].upper()}{reason[1:]}." if reason else ""
    return {
        "serverName": item.server,
        "mode": "form",
        "message": f'Allow the {item.server} MCP server to run tool "{item.tool}"?{why}',
        "requestedSchema": {"type": "object", "properties": {}},
        "_meta": {
            "codex_approval_kind": "mcp_tool_call",
            "persist": ["session"],
            "tool_name": item.tool,
            "tool_params": item.arguments,
            "tool_params_display": shown,
        },
    }


def environments(settings: Settings) -> list[Json]:
    local = {"environmentId": LOCAL, "cwd": settings.cwd, "runtimeWorkspaceRoots": settings.roots}
    return [local] if settings.has_environment else []


def thread(record: Record, models: Models, path: str) -> Json:
    """A thread that is not loaded."""
    facts = record.facts
    return {
        "id": record.id,
        "sessionId": record.id,
        "forkedFromId": facts.forked_from,
        "parentThreadId": None,
        "projectId": None,
        "name": facts.name,
        "preview": facts.preview,
        "ephemeral": record.key == 0,
        "historyMode": "paginated" if record.key else "legacy",
        "modelProvider": PROVIDER,
        "model": facts.model or models.default_name,
        "reasoningEffort": facts.effort or models.config(facts.model).effort,
        "createdAt": record.created // 1_000_000,
        "updatedAt": record.updated // 1_000_000,
        "recencyAt": record.updated // 1_000_000,
        "status": NOT_LOADED,
        "path": path if record.key else None,
        "cwd": record.cwd,
        "environments": None,
        "cliVersion": facts.version,
        "originator": facts.originator,
        "source": SOURCE,
        "threadSource": facts.thread_source,
        "canAcceptDirectInput": None,
        "gitInfo": facts.git_info,
        "turns": [],
    }


def collaboration_mode(settings: Settings, models: Models) -> Json:
    return {
        "mode": "plan" if settings.planning else "default",
        "settings": {
            "model": settings.model or models.default_name or NO_MODEL,
            "reasoning_effort": settings.effort or models.config(settings.model).effort,
            "developer_instructions": settings.mode_instructions,
        },
    }


def _common_settings(settings: Settings, models: Models) -> Json:
    return {
        "model": settings.model or models.default_name or NO_MODEL,
        "modelProvider": PROVIDER,
        "cwd": settings.cwd,
        "approvalPolicy": settings.approval,
        "approvalsReviewer": "user",  # there is no automatic reviewer, whatever was asked for
        "activePermissionProfile": settings.profile and {"id": settings.profile, "extends": None},
        "serviceTier": None,
        "disabledPluginIds": [],
        "multiAgentMode": "explicitRequestOnly",
    }


def opening_settings(settings: Settings, models: Models) -> Json:
    """As in the replies to thread/start, resume and fork."""
    return _common_settings(settings, models) | {
        "sandbox": settings.sandbox,
        "reasoningEffort": settings.effort or models.config(settings.model).effort,
        "runtimeWorkspaceRoots": settings.roots if settings.has_environment else (),
    }


def updated_settings(settings: Settings, models: Models) -> Json:
    """As in thread/settings/updated."""
    return _common_settings(settings, models) | {
        "sandboxPolicy": settings.sandbox,
        "effort": settings.effort or models.config(settings.model).effort,
        "summary": settings.summary,
        "environments": environments(settings),
        "collaborationMode": collaboration_mode(settings, models),
        "personality": None,
    }
