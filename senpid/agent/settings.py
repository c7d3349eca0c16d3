"""What one thread may do, and with which model."""

from typing import Literal

from msgspec import Struct


class _Policy(Struct, frozen=True, rename="camel", tag_field="type", forbid_unknown_fields=True):
    pass


class ReadOnly(_Policy, frozen=True, tag="readOnly"):
    network_access: bool = False


class WorkspaceWrite(_Policy, frozen=True, tag="workspaceWrite"):
    """Writes reach the thread's folder, `writable_roots`, /tmp and $TMPDIR."""

    writable_roots: tuple[str, ...] = ()
    network_access: bool = False
    exclude_slash_tmp: bool = False
    exclude_tmpdir_env_var: bool = False


class FullAccess(_Policy, frozen=True, tag="dangerFullAccess"):
    pass


class ExternalSandbox(_Policy, frozen=True, tag="externalSandbox"):
    """The client vouches that the whole server is confined already, so nothing is added."""

    network_access: Literal["restricted", "enabled"] = "restricted"


SandboxPolicy = ReadOnly | WorkspaceWrite | FullAccess | ExternalSandbox


class ApprovalKinds(Struct, frozen=True):
    """Which questions may be asked; the rest are declined. Only `sandbox_approval` and `mcp_elicitations` arise."""

    sandbox_approval: bool
    rules: bool
    mcp_elicitations: bool
    request_permissions: bool = False
    skill_approval: bool = False


class GranularApproval(Struct, frozen=True):
    granular: ApprovalKinds


ApprovalPolicy = Literal["untrusted", "on-request", "never"] | GranularApproval


class ShellEnvironmentPolicy(Struct, frozen=True, forbid_unknown_fields=True):
    """The environment of commands, built in field order. Patterns are globs that ignore case."""

    inherit: Literal["all", "core", "none"] = "all"
    ignore_default_excludes: bool = False
    exclude: tuple[str, ...] = ()
    set: dict[str, str] = {}
    include_only: tuple[str, ...] = ()


class ThreadSettings(Struct, frozen=True, kw_only=True):
    """`cwd` is absolute. A `model` or `effort` of None means the config's."""

    cwd: str
    model: str | None = None
    effort: str | None = None
    summary: Literal["auto", "concise", "detailed", "none"] | None = None
    sandbox: SandboxPolicy = WorkspaceWrite()
    approval: ApprovalPolicy = "on-request"
    base_instructions: str | None = None
    developer_instructions: str | None = None
    shell_environment: ShellEnvironmentPolicy = ShellEnvironmentPolicy()
    planning: bool = False
    skills: bool = True
    disabled_skills: tuple[str, ...] = ()  # names and paths
    disabled_tools: tuple[str, ...] = ()
    disabled_mcp_servers: tuple[str, ...] = ()

    @property
    def may_ask(self) -> bool:
        """Whether the user may be asked to allow something beyond the sandbox."""
        if isinstance(self.approval, GranularApproval):
            return self.approval.granular.sandbox_approval
        return self.approval != "never"

    @property
    def may_ask_about_mcp(self) -> bool:
        if isinstance(self.approval, GranularApproval):
            return self.approval.granular.mcp_elicitations
        return self.approval != "never"

    @property
    def confined(self) -> bool:
        return isinstance(self.sandbox, ReadOnly | WorkspaceWrite)
