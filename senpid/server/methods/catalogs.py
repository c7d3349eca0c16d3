"""What this server has to offer. Each list holds only what is really there."""

import asyncio
import os
from collections.abc import Sequence

from senpid.protocol.envelope import Json
from senpid.server import params
from senpid.server.connection import Call
from senpid.server.errors import bad_cursor
from senpid.server.settings import NO_MODEL, PROFILES, PROVIDER


def _page(entries: Sequence[Json], request: params.Paged) -> Json:
    cursor = request.cursor or "0"
    if not (cursor.isascii() and cursor.isdigit()) or int(cursor) > len(entries):
        raise bad_cursor(cursor)
    end = len(entries) if request.limit is None else int(cursor) + max(request.limit, 1)
    return {"data": entries[int(cursor) : end], "nextCursor": str(end) if end < len(entries) else None}


def models(call: Call, request: params.Paged) -> Json:
    model = call.app.agent.model
    entry = {
        "id": model.name,
        "model": model.name,
        "displayName": model.name,
        "description": "The model in senpid's config",
        "hidden": False,
        "isDefault": True,
        "inputModalities": ["text", "image"],
        "defaultReasoningEffort": model.effort or "none",
        "supportedReasoningEfforts": (
            [{"reasoningEffort": model.effort, "description": "The effort in senpid's config"}] if model.effort else []
        ),
    }
    return _page([entry] if model.name else [], request)


def config(call: Call, request: params.ConfigRead) -> Json:
    """Built from named fields, so that no secret can slip in: URLs, arguments and headers may hold one."""
    model, defaults = call.app.agent.model, call.app.defaults
    values = {
        "model": model.name or NO_MODEL,
        "model_provider": PROVIDER,
        "model_reasoning_effort": model.effort,
        "model_context_window": model.context_window,
        "approval_policy": defaults.approval,
        "approvals_reviewer": "user",
        "sandbox_mode": defaults.mode,
        "sandbox_workspace_write": {
            "writable_roots": defaults.workspace.writable_roots,
            "network_access": defaults.workspace.network_access,
        },
        "mcp_servers": {name: {"enabled": server.enabled} for name, server in call.app.mcp_servers.items()},
    }
    return {"config": values, "origins": {}} | ({"layers": []} if request.include_layers else {})


def config_requirements(call: Call, _: params.Params) -> Json:
    return {"requirements": None}


async def skills(call: Call, request: params.SkillsList) -> Json:
    def entry(cwd: str) -> Json:
        catalog = call.app.agent.skills(cwd)
        found = [
            {
                "name": s.name,
                "description": s.description,
                "path": str(s.path),
                "scope": s.scope,
                "enabled": True,
            }
            for s in catalog.skills
        ]
        return {
            "cwd": cwd,
            "skills": found,
            "errors": [{"path": str(e.path), "message": e.message} for e in catalog.errors],
        }

    return {"data": [await asyncio.to_thread(entry, os.path.abspath(cwd)) for cwd in request.cwds or [call.app.cwd]]}


async def mcp_servers(call: Call, request: params.McpStatusList) -> Json:
    entries = [
        {
            "name": server.name,
            "runtimeStatus": server.state,
            "authStatus": server.auth,
            "tools": server.tools,
            "toolsError": server.error,
            "resources": server.resources,
            "resourceTemplates": server.resource_templates,
        }
        for server in await call.app.agent.mcp_status()
        if request.server_name in (None, server.name)
    ]
    return _page(entries, request)


def permission_profiles(call: Call, request: params.Paged) -> Json:
    return _page([{"id": name, "description": None, "allowed": True} for name in PROFILES], request)


def experimental_features(call: Call, request: params.Paged) -> Json:
    return _page([], request)


def collaboration_modes(call: Call, _: params.Params) -> Json:
    modes = ("plan", "default")
    return {"data": [{"name": mode.title(), "mode": mode, "model": None, "reasoning_effort": None} for mode in modes]}
