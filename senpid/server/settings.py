"""A thread's settings, and how a request changes them. What a request leaves out stays as it was."""

import os
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from senpid.agent.model.catalog import Models
from senpid.agent.settings import ApprovalPolicy, FullAccess, ReadOnly, SandboxPolicy, ThreadSettings, WorkspaceWrite
from senpid.instance.agent_config import SandboxMode
from senpid.server.errors import invalid, unsupported
from senpid.server.params import CommandExec, Overrides, TurnStart

PROVIDER = "senpid"
LOCAL = "local"
# Shown when the config names no model. Without a name, Codex's terminal UI would never send
# the turn whose error says what to set.
NO_MODEL = "(no model set)"

# Every model must list an effort, and clients send that back. This one stands for none being set.
MODELS_OWN_EFFORT = "default"

PROFILES: dict[str, SandboxMode] = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "danger-full-access",
}

_SHELL_TOOLS = ("shell", "background")
_ENVIRONMENT_TOOLS = (*_SHELL_TOOLS, "read_file", "edit_file", "write_file", "delete_file", "view_image")


class Defaults(Struct, frozen=True):
    """The rights that the config gives a thread which states none."""

    mode: SandboxMode = "workspace-write"
    approval: ApprovalPolicy = "on-request"
    workspace: WorkspaceWrite = WorkspaceWrite()


class Settings(ThreadSettings, frozen=True, kw_only=True):
    """The agent's settings, and those that only the wire knows. Stored whole, defaults too."""

    profile: str | None = None
    # What workspace-write means for this thread, even while another mode is in force.
    workspace: WorkspaceWrite = WorkspaceWrite()
    workspace_roots: tuple[str, ...] | None = None  # None: just the thread's folder
    mode_instructions: str | None = None
    goals: bool = True
    shell_tool: bool = True
    view_image: bool = True
    distrusted: bool = False  # its client said that the project is not to be trusted
    has_environment: bool = True  # without one there is no shell and no file to reach
    defaults: Defaults = Defaults()  # as they were when the thread was last loaded

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.cwd,) if self.workspace_roots is None else self.workspace_roots

    def with_mode(self, mode: SandboxMode, profile: str | None = None) -> "Settings":
        policies: dict[SandboxMode, SandboxPolicy] = {
            "read-only": ReadOnly(),
            "workspace-write": self.workspace,
            "danger-full-access": FullAccess(),
        }
        return replace(self, sandbox=policies[mode], profile=profile)

    def for_agent(self) -> ThreadSettings:
        sandbox = self.sandbox
        if isinstance(sandbox, WorkspaceWrite):
            others = tuple(root for root in self.roots if root != self.cwd)
            sandbox = replace(sandbox, writable_roots=sandbox.writable_roots + others)
        if self.planning:
            sandbox = sandbox if isinstance(sandbox, ReadOnly) else ReadOnly()
        instructions = "\n\n".join(filter(None, (self.developer_instructions, self.mode_instructions))) or None
        off: tuple[str, ...] = (
            _ENVIRONMENT_TOOLS if not self.has_environment else () if self.shell_tool else _SHELL_TOOLS
        )
        off += () if self.view_image else ("view_image",)
        return replace(self, sandbox=sandbox, disabled_tools=off, developer_instructions=instructions)

    def same_rights(self, other: "Settings") -> bool:
        neutral = dict.fromkeys(("model", "effort", "summary", "profile", "mode_instructions"))
        return replace(self, **neutral) == replace(other, **neutral)

    def with_known_profile(self) -> "Settings":
        if self.profile is not None and self.profile not in PROFILES:
            raise invalid(f"permissions must be one of {', '.join(PROFILES)}, not `{self.profile}`")
        return self

    def checked(self) -> "Settings":
        for root in getattr(self.sandbox, "writable_roots", ()) + self.workspace.writable_roots:
            if not os.path.isabs(root) or "\0" in root:
                raise invalid(f"writableRoots must be absolute paths, and {root!r} is not")
        if isinstance(self.sandbox, WorkspaceWrite) and not any(_holds(root, self.cwd) for root in self.roots):
            raise unsupported("runtimeWorkspaceRoots that leave out the thread's cwd")
        return self


def _holds(root: str, path: str) -> bool:
    return os.path.commonpath([root, path]) == os.path.normpath(root)


def stated(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def chosen_model(name: str | None) -> str | None:
    return None if name in ("", NO_MODEL) else name


def chosen_effort(effort: str | None) -> str | None:
    return None if effort == MODELS_OWN_EFFORT else effort


def leaving_model(settings: Settings, chosen: str | None, models: Models) -> Settings:
    """A thread that moves to another model of the config leaves its effort behind, since that one may refuse it."""
    moves = chosen_model(chosen) and models.table(chosen) != models.table(settings.model)
    return replace(settings, effort=None) if moves else settings


def _moved(settings: Settings, cwd: str | None, roots: tuple[str, ...] | None) -> Settings:
    if cwd is not None:
        cwd = os.path.abspath(cwd)
        if not os.path.isdir(cwd):
            raise invalid(f"cwd {cwd} is not a folder")
        if roots is None and settings.workspace_roots:
            roots = tuple(cwd if root == settings.cwd else root for root in settings.workspace_roots)
    moved = replace(settings, **stated(cwd=cwd, workspace_roots=roots))
    return replace(moved, workspace_roots=None) if moved.workspace_roots == (moved.cwd,) else moved


def with_profile(settings: Settings, profile: str | None) -> Settings:
    """A name that is not in PROFILES is for the engines to accept or refuse."""
    return settings if profile is None else settings.with_mode(PROFILES.get(profile, "workspace-write"), profile)


def _with_policy(settings: Settings, policy: SandboxPolicy | None, profile: str | None) -> Settings:
    if policy is None:
        return settings
    if profile is not None:
        raise invalid("`permissions` cannot be combined with `sandboxPolicy`")
    workspace = policy if isinstance(policy, WorkspaceWrite) else settings.workspace
    return replace(settings, sandbox=policy, workspace=workspace, profile=None)


def for_exec(settings: Settings, params: CommandExec) -> Settings:
    settings = with_profile(_moved(settings, params.cwd, None), params.permission_profile).with_known_profile()
    return _with_policy(settings, params.sandbox_policy, params.permission_profile).checked()


def with_overrides(settings: Settings, params: Overrides) -> Settings:
    settings = _moved(settings, params.cwd, params.runtime_workspace_roots)
    if params.environments is not None:
        if [environment.environment_id for environment in params.environments] not in ([], [LOCAL]):
            raise unsupported(f"environments other than `{LOCAL}`")
        settings = replace(settings, has_environment=bool(params.environments))
        for environment in params.environments:
            settings = _moved(settings, environment.cwd, environment.runtime_workspace_roots)
    settings = with_profile(settings, params.permissions)
    return replace(settings, **stated(model=chosen_model(params.model), approval=params.approval_policy))


def for_turn(settings: Settings, params: TurnStart) -> Settings:
    """A turn's overrides last for the turns after it too."""
    settings = replace(with_overrides(settings, params), **stated(effort=params.effort, summary=params.summary))
    settings = _with_policy(settings, params.sandbox_policy, params.permissions)
    if (mode := params.collaboration_mode) is not None:
        settings = replace(
            settings,
            model=chosen_model(mode.settings.model),
            effort=mode.settings.reasoning_effort,
            planning=mode.mode == "plan",
            mode_instructions=mode.settings.developer_instructions,
        )
    return replace(settings, effort=chosen_effort(settings.effort)).checked()
