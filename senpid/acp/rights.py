"""What a thread's sandbox and approval policy mean for an agent that senpid cannot confine.

senpid has three levers: how the agent is started, the mode that it is put in, and the answers to its requests
for permission. Clients send back what they were told, so the settings that are reported must lead to the same
rights as those that were asked for.
"""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from senpid.acp.presets import Level, Program
from senpid.agent.settings import ApprovalKinds, FullAccess, GranularApproval, ReadOnly, WorkspaceWrite
from senpid.server.settings import PROFILES, Settings

_DECLINE_ALL = GranularApproval(ApprovalKinds(sandbox_approval=False, rules=False, mcp_elicitations=False))


class Rights(NamedTuple):
    level: Level
    mode: str | None  # None leaves it to the agent, up to the preset's asking mode
    answer: Literal["ask", "allow", "decline"]  # to its requests for permission


def rights_of(settings: Settings, program: Program) -> Rights:
    preset = program.preset
    answer: Literal["ask", "decline"] = "ask" if settings.may_ask else "decline"
    if isinstance(settings.sandbox, ReadOnly):
        return Rights("read-only", preset.plan_mode, answer)
    if settings.planning:
        return Rights("asking", preset.plan_mode, answer)
    if settings.approval == "never" and not settings.confined:
        return Rights("unrestricted", None, "allow")
    return Rights("asking", None if settings.profile in PROFILES else settings.profile, answer)


def reported(settings: Settings) -> Settings:
    if isinstance(settings.sandbox, ReadOnly):
        return replace(settings, sandbox=ReadOnly(network_access=True))
    if not isinstance(settings.sandbox, WorkspaceWrite):
        return settings
    return replace(
        settings,
        sandbox=FullAccess(),
        profile=None if settings.profile in PROFILES else settings.profile,
        # With full access, "never" would mean that every request is allowed.
        approval=_DECLINE_ALL if settings.approval == "never" else settings.approval,
    )


def without_echo(before: Settings, after: Settings) -> Settings:
    """A client that only repeats what it was told changes nothing. To lift the questions, it must say `never` too."""
    if after.approval == _DECLINE_ALL == reported(before).approval:
        return _with_sandbox_kept(before, replace(after, approval=before.approval))
    return after if after.approval == "never" else _with_sandbox_kept(before, after)


def _with_sandbox_kept(before: Settings, after: Settings) -> Settings:
    is_echo = isinstance(before.sandbox, WorkspaceWrite) and after.sandbox == FullAccess() and after.profile is None
    return replace(after, sandbox=before.sandbox, profile=before.profile) if is_echo else after


def unenforceable(settings: Settings, program: Program) -> str | None:
    """A restriction that the agent would not keep, and what to do about it."""
    if isinstance(settings.sandbox, ReadOnly) and "read-only" not in program.preset.setups:
        return (
            f"senpid cannot make {program.name} read-only, since it does not know that agent's modes. "
            "To run it without a sandbox, give `--sandbox danger-full-access`"
        )
    usual = Settings(cwd=settings.cwd)
    for field, name in _RESTRICTIONS.items():
        if getattr(settings, field) != getattr(usual, field):
            return f"senpid cannot apply {name} to an ACP agent. Leave that out, and use the agent's own settings"
    return None


_RESTRICTIONS = {
    "base_instructions": "baseInstructions",
    "disabled_mcp_servers": "config mcp_servers",
    "disabled_skills": "config skills",
    "distrusted": "a project's trust_level `untrusted`",
    "has_environment": "an empty `environments`",
    "shell_environment": "config shell_environment_policy",
    "shell_tool": "config features.shell_tool",
}
