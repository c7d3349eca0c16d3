"""A job's sandbox, as `turn/start` takes it: a whole policy or a profile's name, where the config has a mode.

A new thread of Codex can need that too. When `thread/start` may write in a project that the user has neither
trusted nor distrusted, Codex records the project as trusted, and then runs the MCP servers and hooks that the
project names, outside any sandbox. `codex exec` does not, and neither may a script's `ask` in a stranger's
repository. So there the thread starts read-only, and gets its rights with its first turn.
"""

from senpid.errors import UsageError
from senpid.jobs.connection import Connection, RequestFailed
from senpid.protocol.errors import METHOD_NOT_FOUND
from senpid.protocol.overrides import WORKSPACE_MEMBERS, workspace_members
from senpid.protocol.types import Json
from senpid.worktrees import repository_of

READ_ONLY, WORKSPACE_WRITE, FULL_ACCESS = MODES = ("read-only", "workspace-write", "danger-full-access")
MODE, PROFILE, WORKSPACE = "sandbox_mode", "default_permissions", "sandbox_workspace_write"  # config keys


def check(config: Json) -> None:
    """A mistake in these keys would be lost in translation, and might have been a restriction."""
    if config.get(MODE, READ_ONLY) not in MODES:
        raise UsageError(f"--config {MODE} takes one of: {', '.join(MODES)}")
    table = config.get(WORKSPACE, {})
    if not (isinstance(table, dict) and table.keys() <= WORKSPACE_MEMBERS.keys()):
        raise UsageError(f"--config {WORKSPACE} is a table with the keys {', '.join(WORKSPACE_MEMBERS)}")


def for_first_turn(connection: Connection, config: Json, folder: str) -> Json:
    """The `turn/start` members of a new thread that must start read-only. Empty if it need not."""
    if connection.is_built_in or config.get(MODE) == READ_ONLY:
        return {}
    configured = _configured(connection, folder)
    projects = configured.get("projects") or {}
    if any((projects.get(str(place)) or {}).get("trust_level") for place in (folder, repository_of(folder))):
        return {}
    # With neither key anywhere, Codex's default for such a project is read-only.
    source = config if config.keys() & {MODE, PROFILE} else configured
    if source.get(PROFILE) and source.get(MODE) != READ_ONLY:
        return {"permissions": source[PROFILE]}
    if source.get(MODE):
        return _members(source[MODE], (configured.get(WORKSPACE) or {}) | config.get(WORKSPACE, {}))
    return {}


def for_later_turn(connection: Connection, config: Json, folder: str, current: Json) -> Json:
    """The `turn/start` members that apply a mode or a workspace table to a thread whose policy is `current`."""
    mode, stated = config.get(MODE), config.get(WORKSPACE, {})
    if current["type"] == "workspaceWrite" and (mode == WORKSPACE_WRITE or (stated and not mode)):
        return {"sandboxPolicy": current | workspace_members(stated)}
    if mode == WORKSPACE_WRITE:
        stated = (_configured(connection, folder).get(WORKSPACE) or {}) | stated
    return _members(mode, stated) if mode else {}


def _configured(connection: Connection, folder: str) -> Json:
    try:
        return dict(connection.call("config/read", {"cwd": folder})["config"])
    except RequestFailed as failure:
        if failure.rpc_error.code != METHOD_NOT_FOUND:
            raise
    return {}


def _members(mode: str, workspace: Json) -> Json:
    if mode == WORKSPACE_WRITE:
        return {"sandboxPolicy": {"type": "workspaceWrite"} | workspace_members(workspace)}
    return {"sandboxPolicy": {"type": "dangerFullAccess" if mode == FULL_ACCESS else "readOnly"}}
