"""The `config` of thread/start, resume and fork: Codex's config keys, dotted or nested.

A key is honoured, or known to concern only something that this server lacks, or an error.
Nothing else is ignored, since it might be a restriction.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from senpid.agent.settings import ApprovalPolicy, ShellEnvironmentPolicy, WorkspaceWrite
from senpid.instance.agent_config import SandboxMode
from senpid.protocol.overrides import merged, nested
from senpid.protocol.types import Json
from senpid.server.errors import invalid, unsupported
from senpid.server.params import Name, PathText, Summary, ThreadOverrides
from senpid.server.settings import PROVIDER, Settings, chosen_effort, stated, with_overrides, with_profile

# Settings of Codex's interface and hosted tools, and tuning that no right depends on.
_NOT_APPLICABLE = frozenset(
    """allow_login_shell analytics approvals_reviewer apps check_for_update_on_startup cloud feedback
    file_opener hide_agent_reasoning memories model_auto_compact_token_limit model_context_window
    model_verbosity notice personality plan_mode_reasoning_effort plugins service_tier
    show_raw_agent_reasoning suppress_unstable_features_warning tools tui web_search""".split()  # noqa: SIM905
)


class _Workspace(Struct, forbid_unknown_fields=True):
    writable_roots: tuple[str, ...] | None = None
    network_access: bool | None = None
    exclude_slash_tmp: bool | None = None
    exclude_tmpdir_env_var: bool | None = None


class _Features(Struct):
    """The other features switch parts of Codex that this server lacks."""

    shell_tool: bool | None = None
    goals: bool | None = None
    view_image: bool | None = None
    network_proxy: Any = None


class _SkillRule(Struct, forbid_unknown_fields=True):
    enabled: bool
    name: Name | None = None
    path: PathText | None = None


class _Skills(Struct, forbid_unknown_fields=True):
    include_instructions: bool | None = None
    config: list[_SkillRule] = []


class _Project(Struct, forbid_unknown_fields=True):
    trust_level: Literal["trusted", "untrusted"] | None = None


class _Config(Struct, forbid_unknown_fields=True):
    model: Name | None = None
    model_provider: Name | None = None
    model_reasoning_effort: Name | None = None
    model_reasoning_summary: Summary | None = None
    approval_policy: ApprovalPolicy | None = None
    sandbox_mode: SandboxMode | None = None
    default_permissions: Name | None = None
    instructions: str | None = None
    developer_instructions: str | None = None
    sandbox_workspace_write: _Workspace = field(default_factory=_Workspace)
    shell_environment_policy: Json = {}
    features: _Features = field(default_factory=_Features)
    skills: _Skills = field(default_factory=_Skills)
    mcp_servers: dict[str, Json] = {}
    projects: dict[str, _Project] = {}


def _applicable(config: Json) -> Json:
    return {key: value for key, value in nested(config).items() if key not in _NOT_APPLICABLE}


def _shell_environment(policy: ShellEnvironmentPolicy, changes: Json) -> ShellEnvironmentPolicy:
    if not changes:
        return policy
    policy = msgspec.convert(merged(msgspec.to_builtins(policy), changes), ShellEnvironmentPolicy)
    for name, value in policy.set.items():
        if not name or "=" in name or "\0" in name + value:
            raise invalid(f"config shell_environment_policy.set: {name!r} cannot be put in an environment")
    return policy


def _disabled_servers(settings: Settings, changes: dict[str, Json], configured: Collection[str]) -> set[str]:
    """A server that a client adds is left out, which only narrows what the thread can do."""
    disabled = set(settings.disabled_mcp_servers)
    for name, change in changes.items():
        if change.get("enabled") is False:
            disabled.add(name)
        elif name in configured:
            if change != {"enabled": True}:
                raise unsupported(f"config mcp_servers.{name}, apart from `enabled`")
            disabled.discard(name)
    return disabled


def _disabled_skills(settings: Settings, rules: list[_SkillRule]) -> tuple[str, ...]:
    enabled = dict.fromkeys(settings.disabled_skills, False)
    enabled |= {selector: rule.enabled for rule in rules if (selector := rule.path or rule.name)}
    return tuple(selector for selector, is_on in enabled.items() if not is_on)


def _with_trust(settings: Settings, projects: dict[str, _Project]) -> Settings:
    """A client can withdraw trust for its thread, but not give it: some clients trust every folder unasked."""
    levels = {project.trust_level for name, project in projects.items() if Path(settings.cwd).is_relative_to(name)}
    return replace(settings, distrusted="untrusted" in levels) if levels else settings


def _with_config(settings: Settings, config: _Config, mcp_servers: Collection[str]) -> Settings:
    if config.features.network_proxy:
        raise unsupported("config features.network_proxy")
    settings = replace(
        settings,
        workspace=replace(settings.workspace, **stated(**msgspec.structs.asdict(config.sandbox_workspace_write))),
        shell_environment=_shell_environment(settings.shell_environment, config.shell_environment_policy),
        disabled_mcp_servers=tuple(sorted(_disabled_servers(settings, config.mcp_servers, mcp_servers))),
        disabled_skills=_disabled_skills(settings, config.skills.config),
        **stated(
            model=config.model,
            effort=config.model_reasoning_effort,
            summary=config.model_reasoning_summary,
            approval=config.approval_policy,
            base_instructions=config.instructions,
            developer_instructions=config.developer_instructions,
            shell_tool=config.features.shell_tool,
            goals=config.features.goals,
            view_image=config.features.view_image,
            skills=config.skills.include_instructions,
        ),
    )
    _check_provider(config.model_provider)
    if (profile := config.default_permissions) is not None:
        if config.sandbox_mode:
            raise unsupported(f"config default_permissions `{profile}` together with sandbox_mode")
        return with_profile(settings, profile)
    if config.sandbox_mode:
        return settings.with_mode(config.sandbox_mode)
    return replace(settings, sandbox=settings.workspace) if isinstance(settings.sandbox, WorkspaceWrite) else settings


def _check_provider(provider: str | None) -> None:
    if provider not in (None, PROVIDER):
        raise unsupported(f"modelProvider `{provider}`: its one provider is `{PROVIDER}`, set in senpid's config")


def for_thread(settings: Settings, params: ThreadOverrides, mcp_servers: Collection[str]) -> Settings:
    """Params beat `config`, which beats what the thread had."""
    _check_provider(params.model_provider)
    projects = {}
    if params.config:
        try:
            config = msgspec.convert(_applicable(params.config), _Config)
            settings, projects = _with_config(settings, config, mcp_servers), config.projects
        except msgspec.ValidationError as error:
            raise unsupported(f"this config: {error}") from None
    if params.sandbox:
        if params.permissions is not None:
            raise invalid("`permissions` cannot be combined with `sandbox`")
        settings = settings.with_mode(params.sandbox)
    instructions = stated(
        base_instructions=params.base_instructions, developer_instructions=params.developer_instructions
    )
    settings = replace(with_overrides(settings, params), effort=chosen_effort(settings.effort), **instructions)
    return _with_trust(settings, projects).checked()
