"""What a thread may do, and how to give it exactly that again.

Codex forgets part of this when a thread is unloaded: on a bare resume a workspace-write sandbox
becomes the config's default, and config overrides and environments are lost.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from senpid.protocol.envelope import Json
from senpid.protocol.overrides import merged, nested
from senpid.supervisor.relay.fields import dig, rows, table, text

_RESUMABLE = ("model", "modelProvider", "serviceTier", "cwd", "approvalPolicy", "approvalsReviewer")
_ROOTS, _PROFILE = "runtimeWorkspaceRoots", "activePermissionProfile"
_SETTINGS = (*_RESUMABLE, _ROOTS, _PROFILE, "sandbox", "reasoningEffort")
_INSTRUCTIONS = ("baseInstructions", "developerInstructions")
_OVERRIDES = (*_RESUMABLE, *_INSTRUCTIONS, _ROOTS, "sandbox", "permissions", "config", "personality")

_MODES = {
    "readOnly": "read-only",
    "workspaceWrite": "workspace-write",
    "dangerFullAccess": "danger-full-access",
}
_SANDBOX_RANK = {"readOnly": 0, "workspaceWrite": 1, "externalSandbox": 2, "dangerFullAccess": 3}
_WORKSPACE_KEYS = {
    "writableRoots": "writable_roots",
    "networkAccess": "network_access",
    "excludeSlashTmp": "exclude_slash_tmp",
    "excludeTmpdirEnvVar": "exclude_tmpdir_env_var",
}
# Config keys that say what a setting says too. The setting is the later word.
_SANDBOX_CONFIG = ("sandbox_mode", "default_permissions")
_SETTING_OF_CONFIG = {
    "model": "model",
    "model_provider": "modelProvider",
    "model_reasoning_effort": "reasoningEffort",
    "approval_policy": "approvalPolicy",
    "approvals_reviewer": "approvalsReviewer",
}


class UnreadableRights(Exception):
    """A thread has a record, but it cannot be read."""


class RightsStore(Protocol):
    def load(self, thread_id: str) -> "Rights | None":
        """None for a thread that was never seen. Raises UnreadableRights."""

    def save(self, thread_id: str, rights: "Rights") -> None: ...

    def delete(self, thread_id: str) -> None: ...


@dataclass(frozen=True)
class Rights:
    """`settings` uses the words of a `thread/start` reply. One that is absent is not known."""

    settings: Json = field(default_factory=dict)
    config: Json = field(default_factory=dict)
    instructions: Json = field(default_factory=dict)

    @property
    def has_other_environments(self) -> bool:
        """Whether they differ from the one that a resume gives."""
        return "environments" in self.settings and _environment_ids(self.settings) != {"local"}

    def reported(self, reply: Json) -> "Rights":
        """With the settings in a start, resume or fork reply."""
        return replace(self, settings=_settings_of(reply))

    def notified(self, thread_settings: Json) -> "Rights":
        """After `thread/settings/updated`."""
        changed = self.changed_by(thread_settings)
        return replace(changed, settings=changed.settings | _pick(thread_settings, (_PROFILE,), nulls=True))

    def changed_by(self, params: Json) -> "Rights":
        """After a `turn/start` or `thread/settings/update` with these params has succeeded."""
        settings = dict(self.settings)
        if cwd := text(params, "cwd"):
            _move(settings, cwd)
        settings |= _pick(params, [key for key in (*_RESUMABLE, _ROOTS) if key != "cwd"])
        mode = table(params, "collaborationMode", "settings")
        if model := mode.get("model"):
            settings["model"] = model
        if effort := mode.get("reasoning_effort") or params.get("effort"):
            settings["reasoningEffort"] = effort
        if policy := table(params, "sandboxPolicy"):
            settings |= {"sandbox": policy, _PROFILE: None}
        if profile := text(params, "permissions"):
            if profile != dig(settings, _PROFILE, "id"):
                settings.pop("sandbox", None)
            settings[_PROFILE] = {"id": profile}
        if isinstance(environments := params.get("environments"), list):
            settings["environments"] = environments
            settings.pop(_ROOTS, None)
            if environments and (cwd := text(environments[0], "cwd")):
                settings["cwd"] = cwd
        return replace(self, settings=settings)

    def narrowed_by(self, params: Json) -> "Rights":
        """After a request that a crash left in doubt: only what narrows is taken as done."""
        narrowing: Json = {"environments": [], "approvalPolicy": "untrusted", "approvalsReviewer": "user"}
        taken = {key: value for key, value in narrowing.items() if params.get(key) == value}
        policy = table(params, "sandboxPolicy")
        if policy and not _is_wider(policy, table(self.settings, "sandbox"), []):
            taken["sandboxPolicy"] = policy
        return self.changed_by(taken)

    def yielding_to(self, params: Json) -> "Rights":
        """With the config and instructions in a start, resume or fork, less the settings that it states."""
        stated = nested(table(params, "config"))
        settings = dict(self.settings)
        if cwd := text(params, "cwd"):
            _move(settings, cwd)
        given_up = [key for key in _RESUMABLE if params.get(key) is not None]
        given_up += [setting for key, setting in _SETTING_OF_CONFIG.items() if key in stated]
        if params.get(_ROOTS) is not None:
            given_up.append(_ROOTS)
        if states_sandbox(params):
            given_up += ["sandbox", _PROFILE]
        elif "sandbox" in settings:
            options = table(stated, "sandbox_workspace_write")
            settings["sandbox"] = table(settings, "sandbox") | {
                name: options[key] for name, key in _WORKSPACE_KEYS.items() if key in options
            }
        inherited = _without(self.config, (*_SANDBOX_CONFIG, *_SETTING_OF_CONFIG))
        instructions = self.instructions | _pick(params, _INSTRUCTIONS)
        return Rights(_without(settings, given_up), merged(inherited, stated), instructions)

    def resume_params(self, params: Json, *, experimental: bool) -> Json:
        """A `thread/resume` that says these rights wherever `params` says nothing."""
        rights = self.yielding_to(params)
        settings, config = rights.settings, dict(rights.config)
        ours = _pick(settings, (*_RESUMABLE, _ROOTS) if experimental else _RESUMABLE) | rights.instructions
        if effort := settings.get("reasoningEffort"):
            config["model_reasoning_effort"] = effort  # naming a model would drop the saved effort
        sandbox = table(settings, "sandbox")
        if profile := text(settings, _PROFILE, "id"):
            if experimental:
                ours["permissions"] = profile
            else:
                config["default_permissions"] = profile
        elif sandbox:
            # A sandbox that has no mode starts read-only, and is then put right.
            ours["sandbox"] = _MODES.get(text(sandbox, "type"), "read-only")
            if ours["sandbox"] == "workspace-write":
                config["sandbox_workspace_write"] = {
                    key: sandbox.get(name) or ([] if name == "writableRoots" else False)
                    for name, key in _WORKSPACE_KEYS.items()
                }
        return params | ours | ({"config": config} if config else {})

    def corrections(self, reply: Json) -> Json:
        """The `thread/settings/update` params that turn what a resume gave into these rights."""
        wanted, actual = self.settings, _settings_of(reply)
        wider = self.exceeded_by(reply)
        update = _pick(wanted, [key for key in ("approvalPolicy", "approvalsReviewer", "cwd") if key in wider])
        sandbox = table(wanted, "sandbox")
        if profile := text(wanted, _PROFILE, "id"):
            if _PROFILE in wider:
                update["permissions"] = profile
        elif "sandbox" in wider or (sandbox and _is_wider(sandbox, table(actual, "sandbox"), _workspace(actual))):
            update["sandboxPolicy"] = sandbox
        if "environments" in wanted and (_ROOTS in wider or _environment_ids(wanted) != _environment_ids(actual)):
            update["environments"] = wanted["environments"]
        return update

    def exceeded_by(self, reply: Json) -> list[str]:
        """The settings in a resume reply that cannot be shown to be within these rights."""
        wanted, actual = self.settings, _settings_of(reply)
        exact = _pick(wanted, ("approvalPolicy", "approvalsReviewer", "cwd"))
        wider = [key for key, value in exact.items() if _plain(actual.get(key)) != _plain(value)]
        if (profile := text(wanted, _PROFILE, "id")) and profile != text(actual, _PROFILE, "id"):
            wider.append(_PROFILE)
        sandbox = table(wanted, "sandbox")
        if sandbox and _is_wider(table(actual, "sandbox"), sandbox, _workspace(wanted)):
            wider.append("sandbox")
        if _ROOTS in wanted and any(root not in rows(wanted, _ROOTS) for root in rows(actual, _ROOTS)):
            wider.append(_ROOTS)
        if "environments" in wanted and not _environment_ids(actual) <= _environment_ids(wanted):
            wider.append("environments")
        return wider

    def for_storage(self) -> "Rights":
        """Less the MCP servers that the config adds: they carry secrets, and their loss only narrows."""
        servers = {
            name: server
            for name, server in table(self.config, "mcp_servers").items()
            if not (dig(server, "command") or dig(server, "url"))
        }
        config = _without(self.config, ("mcp_servers",))
        return replace(self, config=config | {"mcp_servers": servers} if servers else config)


def states_overrides(params: Json) -> bool:
    return bool(_pick(params, _OVERRIDES))


def states_sandbox(params: Json) -> bool:
    return bool(_pick(params, ("sandbox", "permissions")) or _pick(table(params, "config"), _SANDBOX_CONFIG))


def _settings_of(reply: Json) -> Json:
    return _pick(reply, _SETTINGS) | _pick(table(reply, "thread"), ("environments",))


def _pick(source: Json, keys: Any, *, nulls: bool = False) -> Json:
    return {key: source[key] for key in keys if key in source and (nulls or source[key] is not None)}


def _without(source: Json, keys: Any) -> Json:
    return {key: value for key, value in source.items() if key not in keys}


def _plain(value: Any) -> Any:
    """Less the options that are off, which a request may leave out and a reply spells out."""
    return {key: _plain(item) for key, item in value.items() if item} if isinstance(value, dict) else value


def _move(settings: Json, cwd: str) -> None:
    """A new working folder takes the old one's place among the roots too."""
    old = text(settings, "cwd")
    if not cwd.startswith("/"):
        # Only the backend knows what it resolves to, and it keeps that itself.
        for key in ("cwd", _ROOTS):
            settings.pop(key, None)
        return
    cwd = cwd.rstrip("/") or "/"

    def moved(place: Json) -> Json:
        roots = {_ROOTS: [cwd if root == old else root for root in rows(place, _ROOTS)]} if place.get(_ROOTS) else {}
        return place | roots | ({"cwd": cwd} if place.get("cwd") == old else {})

    settings |= moved(settings) | {"cwd": cwd}
    if rows(settings, "environments"):
        settings["environments"] = [moved(table(place)) for place in settings["environments"]]


def _workspace(settings: Json) -> list[Any]:
    return [settings.get("cwd"), *rows(settings, _ROOTS)]


def _environment_ids(settings: Json) -> set[str]:
    return {text(place, "environmentId") for place in rows(settings, "environments")}


def _is_wider(sandbox: Json, limit: Json, workspace: list[Any]) -> bool:
    """Whether `sandbox` allows something that `limit` does not. What is unknown must be equal."""
    kind, limit_kind = text(sandbox, "type"), text(limit, "type")
    if limit_kind == "dangerFullAccess":
        return False
    known = {"type", *_WORKSPACE_KEYS}
    if kind not in _SANDBOX_RANK or limit_kind not in _SANDBOX_RANK:
        return sandbox != limit
    if _SANDBOX_RANK[kind] > _SANDBOX_RANK[limit_kind]:
        return True
    if any(sandbox.get(key) != value for key, value in _without(limit, known).items()):
        return True
    if sandbox.get("networkAccess") in (True, "enabled") and limit.get("networkAccess") not in (
        True,
        "enabled",
    ):
        return True
    if not kind == limit_kind == "workspaceWrite":
        return False
    allowed = [*rows(limit, "writableRoots"), *workspace]
    return any(root not in allowed for root in rows(sandbox, "writableRoots")) or any(
        limit.get(key) and not sandbox.get(key) for key in ("excludeSlashTmp", "excludeTmpdirEnvVar")
    )
