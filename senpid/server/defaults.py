"""The rights that a thread takes from the config.

A thread keeps its rights when the config is loosened. When the config is tightened, a thread loses
what it had only from the old config.
"""

import os

from msgspec.structs import replace

from senpid.agent.settings import WorkspaceWrite
from senpid.instance.agent_config import Permissions
from senpid.server.settings import Defaults, Settings

# Narrowest first.
_MODES = ("read-only", "workspace-write", "danger-full-access")
_APPROVALS = ("untrusted", "on-request", "never")


def from_config(permissions: Permissions) -> Defaults:
    roots = tuple(os.path.normpath(os.path.expanduser(root)) for root in permissions.writable_roots)
    workspace = WorkspaceWrite(writable_roots=roots, network_access=permissions.network_access)
    return Defaults(permissions.sandbox_mode, permissions.approval_policy, workspace)


def for_new_thread(cwd: str, defaults: Defaults) -> Settings:
    settings = Settings(cwd=cwd, approval=defaults.approval, workspace=defaults.workspace, defaults=defaults)
    return settings.with_mode(defaults.mode)


def tightened(settings: Settings, new: Defaults) -> Settings:
    old, workspace = settings.defaults, settings.workspace
    if new == old:
        return settings
    withdrawn = set(old.workspace.writable_roots) - set(new.workspace.writable_roots)
    workspace = replace(workspace, writable_roots=tuple(r for r in workspace.writable_roots if r not in withdrawn))
    if old.workspace.network_access and not new.workspace.network_access:
        workspace = replace(workspace, network_access=False)
    settings = replace(settings, workspace=workspace, defaults=new)
    if isinstance(settings.sandbox, WorkspaceWrite):
        settings = replace(settings, sandbox=workspace)
    if settings.sandbox == settings.with_mode(old.mode).sandbox and _MODES.index(new.mode) < _MODES.index(old.mode):
        settings = settings.with_mode(new.mode)
    if settings.approval == old.approval and _APPROVALS.index(new.approval) < _APPROVALS.index(old.approval):
        settings = replace(settings, approval=new.approval)
    return settings
