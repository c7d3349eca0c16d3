"""What this server has to offer. Each list holds only what is really there."""

import asyncio
import os
from urllib.parse import urlsplit

from senpid.agent.model.catalog import Models
from senpid.agent.runtime import Agent
from senpid.protocol.types import Json
from senpid.server import codex_ui, params
from senpid.server.connection import Call
from senpid.server.errors import invalid
from senpid.server.loaded import Threads
from senpid.server.methods.paging import page
from senpid.server.preferences import Choices, Preferences
from senpid.server.settings import MODELS_OWN_EFFORT, PROFILES


class CatalogMethods:
    def __init__(self, threads: Threads, agent: Agent, preferences: Preferences, cwd: str) -> None:
        self._threads, self._agent, self._preferences, self._cwd = threads, agent, preferences, cwd

    def models(self, call: Call, request: params.Paged) -> Json:
        models = self._agent.models
        return page([_model_entry(name, models) for name in models.names], request)

    async def skills(self, call: Call, request: params.OfFolders) -> Json:
        disabled = self._preferences.read().disabled_skills

        def entry(cwd: str) -> Json:
            catalog = self._agent.guidance.skills(cwd)
            found = [
                {
                    "name": skill.name,
                    "description": skill.description,
                    "path": skill.path,
                    "scope": skill.scope,
                    "enabled": not skill.is_among(disabled),
                }
                for skill in catalog.skills
            ]
            return {"cwd": cwd, "skills": found, "errors": catalog.errors}

        return {"data": [await asyncio.to_thread(entry, os.path.abspath(cwd)) for cwd in request.cwds or [self._cwd]]}

    def configure_skill(self, call: Call, request: params.SkillConfig) -> Json:
        selector = request.path or request.name
        if not selector or (request.path and request.name):
            raise invalid("give either `path` or `name`")

        def change(choices: Choices) -> None:
            others = [each for each in choices.disabled_skills if each != selector]
            choices.disabled_skills = others if request.enabled else [*others, selector]

        self._preferences.update(change)
        return {"effectiveEnabled": request.enabled}

    def set_skill_folders(self, call: Call, request: params.SkillFolders) -> Json:
        self._agent.guidance.extra_skill_folders = request.extra_roots
        call.announce("skills/changed", {})
        return {}

    async def mcp_servers(self, call: Call, request: params.McpStatusList) -> Json:
        of_thread = None if request.thread_id is None else self._threads.get(request.thread_id).session.mcp_servers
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
            for server in await self._agent.mcp.status(of_thread)
            if request.server_name in (None, server.name)
        ]
        return page(entries, request)

    def hooks(self, call: Call, request: params.OfFolders) -> Json:
        entry = {"hooks": [], "errors": [], "warnings": ["senpid's built-in agent runs no hooks."]}
        return {"data": [{"cwd": os.path.abspath(cwd)} | entry for cwd in request.cwds or [self._cwd]]}

    def permission_profiles(self, call: Call, request: params.Paged) -> Json:
        codex_ui.warn(call.client, codex_ui.CHANGING_PERMISSIONS)  # after /plan, it would not even ask
        return page([{"id": name, "description": None, "allowed": True} for name in PROFILES], request)

    def experimental_features(self, call: Call, request: params.Paged) -> Json:
        return page([], request)

    def collaboration_modes(self, call: Call, _: params.Params) -> Json:
        modes = ("plan", "default")
        return {"data": [{"name": m.title(), "mode": m, "model": None, "reasoning_effort": None} for m in modes]}


def _model_entry(name: str, models: Models) -> Json:
    model = models.config(name)
    efforts = [{"reasoningEffort": model.effort, "description": "The effort in senpid's config"}]
    return {
        "id": name,
        "model": name,
        "displayName": name,
        "description": f"{model.name} at {urlsplit(model.base_url or '').netloc or 'no address'}",
        "hidden": False,
        "isDefault": name == models.default_name,
        "inputModalities": ["text", "image"],
        "defaultReasoningEffort": model.effort or MODELS_OWN_EFFORT,
        "supportedReasoningEfforts": efforts if model.effort else [],
    }
