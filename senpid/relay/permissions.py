"""What a thread may do, and how to give it exactly that again.

Codex forgets part of this when a thread is unloaded or forked: a workspace-write sandbox becomes the
config's default, and config overrides and environments are lost. So the relay keeps a record.

The record follows the thread: `reported` takes a load's reply, and `changed_by` and `notified` take later
changes. Before a load, `within` narrows it to what has happened elsewhere, and `as_params` states it.
After the load, `corrections` and `exceeded_by` compare it with the reply. Wherever two sources disagree,
the narrower one wins, and only a client that states a setting can widen it.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from senpid.protocol.overrides import merged, nested
from senpid.protocol.types import Json
from senpid.relay import sandboxes
from senpid.relay.fields import dig, rows, table, text

SANDBOX, APPROVAL = "sandbox", "approvalPolicy"
_ROOTS, _PROFILE = "runtimeWorkspaceRoots", "activePermissionProfile"
_PLAIN_PARAMS = ("model", "modelProvider", "serviceTier", "cwd", APPROVAL, "approvalsReviewer")
_INSTRUCTIONS = ("baseInstructions", "developerInstructions")
_OVERRIDES = (*_PLAIN_PARAMS, *_INSTRUCTIONS, _ROOTS, SANDBOX, "permissions", "config", "personality")
_ASKS_MORE = {"never": 0, "on-failure": 1, "on-request": 2, "untrusted": 3}

# Config keys that say what a setting says too. The setting is the later word.
_SANDBOX_CONFIG = ("sandbox_mode", "default_permissions")
_SETTING_OF_CONFIG = {
    "model": "model",
    "model_provider": "modelProvider",
    "model_reasoning_effort": "reasoningEffort",
    "approval_policy": APPROVAL,
    "approvals_reviewer": "approvalsReviewer",
}
_RESTRICTS_SERVER = ("enabled_tools", "disabled_tools", "default_tools_approval_mode", "tools")


class Settings(Struct, frozen=True, rename="camel", omit_defaults=True):
    """In the words of a `thread/start` reply. None means not known."""

    model: str | None = None
    model_provider: str | None = None
    service_tier: str | None = None
    reasoning_effort: str | None = None
    cwd: str | None = None
    runtime_workspace_roots: list[str] | None = None
    environments: list[Json] | None = None
    approval_policy: str | Json | None = None
    approvals_reviewer: str | None = None
    sandbox: Json | None = None
    active_permission_profile: Json | None = None

    @classmethod
    def of_reply(cls, reply: Json) -> Self:
        return cls().updated(reply | {"environments": dig(reply, "thread", "environments")})

    def updated(self, members: Json) -> Self:
        """With those of the wire's `members` that are settings. One of the wrong type is left out."""
        changes = {}
        for field in _FIELDS:
            if field.encode_name in members:
                with suppress(msgspec.ValidationError):
                    changes[field.name] = msgspec.convert(members[field.encode_name], field.type)
        return replace(self, **changes)

    def members(self, names: Iterable[str]) -> Json:
        return _stated(msgspec.to_builtins(self), names)

    @property
    def profile(self) -> str:
        return text(self.active_permission_profile, "id")

    @property
    def workspace(self) -> list[str | None]:
        return [self.cwd, *(self.runtime_workspace_roots or ())]

    @property
    def environment_ids(self) -> set[str]:
        return {text(place, "environmentId") for place in self.environments or ()}

    def moved_to(self, cwd: str) -> Self:
        """A new working folder takes the old one's place among the roots too."""
        if not cwd.startswith("/"):
            # Only the backend knows what it resolves to, and it keeps that itself.
            return replace(self, cwd=None, runtime_workspace_roots=None)
        cwd = cwd.rstrip("/") or "/"

        def moved(place: Json) -> Json:
            roots = [cwd if root == self.cwd else root for root in rows(place, _ROOTS)]
            return place | ({_ROOTS: roots} if roots else {}) | ({"cwd": cwd} if place.get("cwd") == self.cwd else {})

        environments = self.environments and [moved(place) for place in self.environments]
        return replace(self.updated(moved(self.members([_ROOTS]))), cwd=cwd, environments=environments)


_FIELDS = msgspec.structs.fields(Settings)


class Rights(Struct, frozen=True, omit_defaults=True):
    settings: Settings
    config: Json = {}
    instructions: Json = {}
    variables: dict[str, str] = {}  # PATH and VIRTUAL_ENV, of a thread that had a client's environment
    defaults: tuple[str, ...] = ()  # those of SANDBOX and APPROVAL that nobody chose: they came from the config

    @classmethod
    def chosen_in(cls, params: Json) -> "Rights":
        """What a `thread/start` says, and which settings it leaves to the config."""
        return cls(Settings(), defaults=(SANDBOX, APPROVAL)).yielding_to(params)

    @property
    def has_other_environments(self) -> bool:
        """Whether they differ from the one that a resume gives."""
        return self.settings.environments is not None and self.settings.environment_ids != {"local"}

    @property
    def needs_experimental_api(self) -> bool:
        """Whether only a connection with that capability can state them."""
        return self.settings.runtime_workspace_roots not in (None, [self.settings.cwd])

    def following_default(self, name: str) -> Self:
        return self if name in self.defaults else replace(self, defaults=(*self.defaults, name))

    # Following the thread

    def reported(self, reply: Json) -> Self:
        """With the settings in a start, resume or fork reply."""
        return replace(self, settings=Settings.of_reply(reply))

    def notified(self, thread_settings: Json) -> Self:
        """After `thread/settings/updated`."""
        changed = self.changed_by({key: value for key, value in thread_settings.items() if value is not None})
        profile = {key: value for key, value in thread_settings.items() if key == _PROFILE}
        return replace(changed, settings=changed.settings.updated(profile))

    def changed_by(self, params: Json) -> Self:
        """After a `turn/start` or `thread/settings/update` with these params has succeeded."""
        old = new = self.settings
        if cwd := text(params, "cwd"):
            new = new.moved_to(cwd)
        new = new.updated(_stated(params, {*_PLAIN_PARAMS, _ROOTS} - {"cwd"}))
        if params.get("serviceTier", "") is None and new.service_tier:
            new = replace(new, service_tier="default")  # here a null clears, and this is what Codex calls that
        mode = table(params, "collaborationMode", "settings")
        effort = text(mode, "reasoning_effort") or text(params, "effort") or new.reasoning_effort
        new = replace(new, model=text(mode, "model") or new.model, reasoning_effort=effort)
        if policy := table(params, "sandboxPolicy"):
            new = replace(new, sandbox=policy, active_permission_profile=None)
        if profile := text(params, "permissions"):
            sandbox = new.sandbox if profile == new.profile else None
            new = replace(new, sandbox=sandbox, active_permission_profile={"id": profile})
        if isinstance(environments := params.get("environments"), list):
            cwd = text(environments[0], "cwd") if environments else ""
            new = replace(new.updated({"environments": environments}), runtime_workspace_roots=None, cwd=cwd or new.cwd)
        kept = {SANDBOX: new.sandbox == old.sandbox, APPROVAL: new.approval_policy == old.approval_policy}
        return replace(self, settings=new, defaults=tuple(name for name in self.defaults if kept.get(name)))

    def narrowed_by(self, params: Json) -> Self:
        """After a change that the backend never confirmed: keep the narrower of the old and the new."""
        asked = self.changed_by(params).settings
        limit = replace(asked, cwd=self.settings.cwd)
        narrowed = self.within(limit)
        return narrowed.changed_by({"environments": []}) if asked.environments == [] else narrowed

    # Before a load

    def within(self, limit: Settings, names: Iterable[str] = (SANDBOX, APPROVAL)) -> Self:
        """Narrowed wherever `limit` is narrower."""
        new = self.settings
        if SANDBOX in names:
            new = _within_sandbox(new, limit)
        if APPROVAL in names:
            # Nothing can be said of a policy that is a table, so ours stays and theirs is taken.
            ours, theirs = (_ASKS_MORE.get(str(each.approval_policy), 2.5) for each in (new, limit))
            if limit.approval_policy and theirs > ours:
                new = replace(new, approval_policy=limit.approval_policy)
            if limit.approvals_reviewer == "user" and new.approvals_reviewer:
                new = replace(new, approvals_reviewer="user")
        return replace(self, settings=new)

    def outgrown_by(self, latest: Settings) -> Self:
        """After another program has used the thread: its model and folder are taken, and its rights if narrower."""
        new = self.settings.moved_to(latest.cwd) if latest.cwd and self.settings.cwd else self.settings
        new = new.updated(latest.members(("model", "modelProvider", "serviceTier", "reasoningEffort")))
        return replace(self, settings=new).within(latest)

    def under(self, config: Json) -> Self:
        """Under the backend's config as it is now.

        A setting that nobody chose follows a tighter default. An override for an MCP server that is no longer
        defined goes, as Codex would refuse the load.
        """
        servers = {
            name: server
            for name, server in table(self.config, "mcp_servers").items()
            if _has_transport(server) or name in table(config, "mcp_servers")
        }
        return replace(self, config=_with_servers(self.config, servers)).within(_defaults_in(config), self.defaults)

    def yielding_to(self, params: Json) -> Self:
        """With the config and instructions in a start, resume or fork, less the settings that it states."""
        stated, new = nested(table(params, "config")), self.settings
        if cwd := text(params, "cwd"):
            new = new.moved_to(cwd)
        given_up = [*_stated(params, (*_PLAIN_PARAMS, _ROOTS))]
        given_up += [setting for key, setting in _SETTING_OF_CONFIG.items() if key in stated]
        if states_sandbox(params):
            given_up += [SANDBOX, _PROFILE]
        elif new.sandbox:
            new = replace(new, sandbox=new.sandbox | sandboxes.options_in(stated))
        chosen = [*given_up, SANDBOX] if sandboxes.options_in(stated) else given_up
        return replace(
            self,
            settings=new.updated(dict.fromkeys(given_up)),
            config=merged(_without(self.config, (*_SANDBOX_CONFIG, *_SETTING_OF_CONFIG)), stated),
            instructions=self.instructions | _stated(params, _INSTRUCTIONS),
            defaults=tuple(name for name in self.defaults if name not in chosen),
        )

    def as_params(self, *, experimental: bool) -> Json:
        """The members of a `thread/resume` or `thread/fork` that state these rights."""
        settings, config = self.settings, dict(self.config)
        params = settings.members((*_PLAIN_PARAMS, _ROOTS) if experimental else _PLAIN_PARAMS) | self.instructions
        if settings.reasoning_effort:
            config["model_reasoning_effort"] = settings.reasoning_effort  # naming a model would drop the saved effort
        if settings.profile and experimental:
            params["permissions"] = settings.profile
        elif settings.profile:
            config["default_permissions"] = settings.profile
        elif settings.sandbox:
            # A sandbox that has no mode starts read-only, and is then put right.
            params[SANDBOX] = sandboxes.MODES.get(text(settings.sandbox, "type"), "read-only")
            if params[SANDBOX] == "workspace-write":
                config["sandbox_workspace_write"] = sandboxes.as_config(settings.sandbox)
        return params | ({"config": config} if config else {})

    # After a load

    def corrections(self, reply: Json) -> Json:
        """The `thread/settings/update` params that turn what a load gave into these rights."""
        wanted, actual, wider = self.settings, Settings.of_reply(reply), self.exceeded_by(reply)
        update = wanted.members(key for key in (APPROVAL, "approvalsReviewer", "cwd") if key in wider)
        if wanted.profile:
            if _PROFILE in wider:
                update["permissions"] = wanted.profile
        elif wanted.sandbox and (
            SANDBOX in wider or sandboxes.is_wider(wanted.sandbox, actual.sandbox or {}, actual.workspace)
        ):
            update["sandboxPolicy"] = wanted.sandbox
        if wanted.environments is not None and (_ROOTS in wider or wanted.environment_ids != actual.environment_ids):
            update["environments"] = wanted.environments
        return update

    def exceeded_by(self, reply: Json) -> list[str]:
        """The settings in a load's reply that cannot be shown to be within these rights."""
        wanted, actual = self.settings, Settings.of_reply(reply)
        exact = wanted.members((APPROVAL, "approvalsReviewer", "cwd"))
        wider = [key for key, value in exact.items() if _plain(reply.get(key)) != _plain(value)]
        if wanted.profile and wanted.profile != actual.profile:
            wider.append(_PROFILE)
        if wanted.sandbox and sandboxes.is_wider(actual.sandbox or {}, wanted.sandbox, wanted.workspace):
            wider.append(SANDBOX)
        roots = wanted.runtime_workspace_roots
        if roots is not None and any(root not in roots for root in actual.runtime_workspace_roots or ()):
            wider.append(_ROOTS)
        if wanted.environments is not None and not actual.environment_ids <= wanted.environment_ids:
            wider.append("environments")
        return wider

    def for_storage(self) -> Self:
        """Of an MCP server that the config adds, only what restricts it is kept: the rest can hold secrets."""
        servers = {
            name: _restrictions_of(server) if _has_transport(server) else server
            for name, server in table(self.config, "mcp_servers").items()
        }
        return replace(self, config=_with_servers(self.config, {name: kept for name, kept in servers.items() if kept}))


def states_overrides(params: Json) -> bool:
    return bool(_stated(params, _OVERRIDES))


def states_sandbox(params: Json) -> bool:
    return bool(_stated(params, (SANDBOX, "permissions")) or _stated(table(params, "config"), _SANDBOX_CONFIG))


def _within_sandbox(ours: Settings, limit: Settings) -> Settings:
    sandbox, bound = (each.sandbox or _sandbox_of_profile(each.profile) for each in (ours, limit))
    if limit.profile and limit.profile == ours.profile:
        return ours  # if the profile itself has grown, the load's reply shows that
    if limit.profile:
        # A profile can also deny reading, so it is taken whole wherever it is no wider.
        is_within = bound and sandbox and not sandboxes.is_wider(bound, sandbox, ours.workspace)
        if (is_within and not ours.profile) or text(sandbox, "type") == sandboxes.FULL_ACCESS:
            return replace(ours, sandbox=limit.sandbox, active_permission_profile=limit.active_permission_profile)
    if sandbox and bound and sandboxes.is_wider(sandbox, bound, ours.workspace):
        return replace(ours, sandbox=sandboxes.narrower(sandbox, bound, ours.workspace), active_permission_profile=None)
    return ours


def _sandbox_of_profile(profile: str) -> Json | None:
    kind = sandboxes.BUILT_IN_PROFILES.get(profile)
    return {"type": kind} if kind else None


def _defaults_in(config: Json) -> Settings:
    """The widest that a new thread would get. With no mode, Codex gives workspace-write at most."""
    settings = Settings().updated({APPROVAL: config.get("approval_policy")})
    if profile := text(config, "default_permissions"):
        return replace(settings, active_permission_profile={"id": profile})
    kinds = {mode: kind for kind, mode in sandboxes.MODES.items()}
    kind = kinds.get(text(config, "sandbox_mode"), sandboxes.WORKSPACE_WRITE)
    options = sandboxes.options_in(config) if kind == sandboxes.WORKSPACE_WRITE else {}
    return replace(settings, sandbox={"type": kind} | options)


def _has_transport(server: object) -> bool:
    return bool(dig(server, "command") or dig(server, "url"))


def _restrictions_of(server: Json) -> Json:
    return _stated(server, _RESTRICTS_SERVER) | ({"enabled": False} if server.get("enabled") is False else {})


def _with_servers(config: Json, servers: Json) -> Json:
    return _without(config, ("mcp_servers",)) | ({"mcp_servers": servers} if servers else {})


def _stated(source: Json, keys: Iterable[str]) -> Json:
    return {key: source[key] for key in keys if source.get(key) is not None}


def _without(source: Json, keys: tuple[str, ...]) -> Json:
    return {key: value for key, value in source.items() if key not in keys}


def _plain(value: Any) -> Any:
    """Less the options that are off, which a request may leave out and a reply spells out."""
    return {key: _plain(item) for key, item in value.items() if item} if isinstance(value, dict) else value
