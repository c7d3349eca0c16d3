"""The config as clients see it, in Codex's keys. Of these, a client can change only a project's trust."""

import os
import typing
import zlib

from senpid.agent.runtime import Agent
from senpid.protocol.envelope import encode
from senpid.protocol.types import Json
from senpid.server import params
from senpid.server.connection import Call
from senpid.server.errors import invalid, refusal
from senpid.server.preferences import Choices, Preferences, TrustLevel
from senpid.server.settings import NO_MODEL, PROVIDER, Defaults, chosen_effort

USUAL_UNLOAD_SECONDS = 60.0

# Where senpid's own config has what these keys of Codex's set.
_TABLES = {
    **dict.fromkeys(("model", "model_reasoning_effort", "model_context_window"), "model"),
    **dict.fromkeys(("approval_policy", "sandbox_mode", "sandbox_workspace_write"), "permissions"),
    "mcp_servers": "mcp_servers",
}


class ConfigMethods:
    def __init__(self, agent: Agent, preferences: Preferences, defaults: Defaults, unload_seconds: float) -> None:
        self._agent, self._preferences = agent, preferences
        self._defaults, self._unload_seconds = defaults, unload_seconds

    def read(self, call: Call, request: params.ConfigRead) -> Json:
        return {"config": self._values(), "origins": {}} | ({"layers": []} if request.include_layers else {})

    def requirements(self, call: Call, _: params.Params) -> Json:
        return {"requirements": None}

    def write_value(self, call: Call, request: params.ConfigEdit) -> Json:
        return self.write(call, params.ConfigEdits(edits=[request]))

    def write(self, call: Call, request: params.ConfigEdits) -> Json:
        """All of the edits, or none. One that asks for what is so already is no change.

        Codex's terminal UI also saves each model that is picked. It is told that the config overrides that.
        """
        values, trust = self._values(), {}
        picked = next((edit.value for edit in request.edits if edit.key_path == "model"), None)
        is_overridden = picked != values["model"] and picked in self._agent.models.names
        for edit in request.edits:
            match _keys(edit.key_path):
                case ["projects", folder, "trust_level"]:
                    if not os.path.isabs(folder) or edit.value not in (None, *typing.get_args(TrustLevel)):
                        raise invalid("a project is an absolute path, and its trust_level is trusted or untrusted")
                    trust[os.path.normpath(folder)] = edit.value
                case ["model" | "model_reasoning_effort"] if is_overridden:
                    pass
                case ["model_reasoning_effort"] if chosen_effort(edit.value) in (
                    None,
                    values["model_reasoning_effort"],
                ):
                    pass
                case [key] if edit.value == values.get(key):
                    pass
                case [key, *_] if key in _TABLES:
                    raise refusal(f"senpid's config sets this: edit [{_TABLES[key]}] in {self._agent.config_file}")
                case _:
                    raise refusal(f"senpid's built-in agent has no setting `{edit.key_path}`")

        def change(choices: Choices) -> None:
            choices.projects = {name: level for name, level in (choices.projects | trust).items() if level}

        if trust:
            self._preferences.update(change)
        version = f"{zlib.crc32(encode(self._values())):08x}"
        reply = {
            "status": "ok",
            "version": version,
            "filePath": str(self._preferences.path),
            "overriddenMetadata": None,
        }
        if is_overridden:
            file = str(self._agent.config_file)
            overridden = {
                "message": f"New threads still start with {values['model']}. To change that, edit [model] in {file}.",
                "effectiveValue": values["model"],
                "overridingLayer": {"name": {"type": "system", "file": file}, "version": version},
            }
            return reply | {"status": "okOverridden", "overriddenMetadata": overridden}
        return reply

    def _values(self) -> Json:
        """Built from named fields, so that no secret can slip in: URLs, arguments and headers may hold one."""
        models, workspace = self._agent.models, self._defaults.workspace
        values: Json = {
            "model": models.default_name or NO_MODEL,
            "model_provider": PROVIDER,
            "model_reasoning_effort": models.config(None).effort,
            "model_context_window": models.config(None).context_window,
            "approval_policy": self._defaults.approval,
            "approvals_reviewer": "user",
            "sandbox_mode": self._defaults.mode,
            "sandbox_workspace_write": {
                "writable_roots": workspace.writable_roots,
                "network_access": workspace.network_access,
            },
            "mcp_servers": {name: {"enabled": server.enabled} for name, server in self._agent.mcp.configs.items()},
            "projects": {name: {"trust_level": level} for name, level in self._preferences.read().projects.items()},
        }
        if (seconds := self._unload_seconds) != USUAL_UNLOAD_SECONDS:
            values["thread_unload_delay_secs"] = int(seconds) if seconds.is_integer() else seconds
        return values


def _keys(key_path: str) -> list[str]:
    """The parts of a dotted TOML key."""
    import tomllib

    try:
        table = tomllib.loads(f"{key_path} = 0") if "\n" not in key_path else None
    except (ValueError, RecursionError):
        table = None
    if not table:
        raise invalid(f"keyPath {key_path!r} is not a dotted key")
    keys = []
    while isinstance(table, dict) and table:
        key, table = next(iter(table.items()))
        keys.append(key)
    return keys
