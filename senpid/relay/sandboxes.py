"""Comparing sandbox policies. They stay JSON, since a newer backend may add kinds and members."""

from collections.abc import Sequence

from senpid.protocol.overrides import WORKSPACE_MEMBERS, workspace_members
from senpid.protocol.types import Json
from senpid.relay.fields import rows, table, text

READ_ONLY, WORKSPACE_WRITE, EXTERNAL, FULL_ACCESS = "readOnly", "workspaceWrite", "externalSandbox", "dangerFullAccess"
MODES = {READ_ONLY: "read-only", WORKSPACE_WRITE: "workspace-write", FULL_ACCESS: "danger-full-access"}
BUILT_IN_PROFILES = {":read-only": READ_ONLY, ":workspace": WORKSPACE_WRITE, ":danger-full-access": FULL_ACCESS}

_RANK = {READ_ONLY: 0, WORKSPACE_WRITE: 1, EXTERNAL: 2, FULL_ACCESS: 3}
_EXCLUSIONS = ("excludeSlashTmp", "excludeTmpdirEnvVar")
_KNOWN_MEMBERS = {"type", *WORKSPACE_MEMBERS.values()}


def _has_network(sandbox: Json) -> bool:
    return sandbox.get("networkAccess") in (True, "enabled")


def is_wider(sandbox: Json, limit: Json, workspace: Sequence[object] = ()) -> bool:
    """Whether `sandbox` allows something that `limit` does not. What is unknown must be equal."""
    kind, limit_kind = text(sandbox, "type"), text(limit, "type")
    if limit_kind == FULL_ACCESS:
        return False
    if kind not in _RANK or limit_kind not in _RANK:
        return sandbox != limit
    if _RANK[kind] > _RANK[limit_kind] or (_has_network(sandbox) and not _has_network(limit)):
        return True
    if any(sandbox.get(key) != value for key, value in limit.items() if key not in _KNOWN_MEMBERS):
        return True
    if not kind == limit_kind == WORKSPACE_WRITE:
        return False
    allowed = [*rows(limit, "writableRoots"), *workspace]
    return any(root not in allowed for root in rows(sandbox, "writableRoots")) or any(
        limit.get(key) and not sandbox.get(key) for key in _EXCLUSIONS
    )


def narrower(first: Json, second: Json, workspace: Sequence[object] = ()) -> Json:
    """A sandbox that allows only what both allow."""
    if not is_wider(first, second, workspace):
        return first
    if not is_wider(second, first, workspace):
        return second
    network = _has_network(first) and _has_network(second)
    lower, upper = sorted((first, second), key=lambda sandbox: _RANK.get(text(sandbox, "type"), -1))
    if lower.get("type") != WORKSPACE_WRITE:
        return {"type": READ_ONLY, "networkAccess": network}
    if upper.get("type") != WORKSPACE_WRITE:
        return lower | {"networkAccess": network}
    roots = [root for root in rows(lower, "writableRoots") if root in rows(upper, "writableRoots")]
    exclusions = {key: bool(lower.get(key) or upper.get(key)) for key in _EXCLUSIONS}
    return lower | exclusions | {"writableRoots": roots, "networkAccess": network}


def options_in(config: Json) -> Json:
    """What a config's `sandbox_workspace_write` states, in a policy's words."""
    return workspace_members(table(config, "sandbox_workspace_write"))


def as_config(sandbox: Json) -> Json:
    """The `sandbox_workspace_write` table that gives exactly this policy, whatever the config file says."""
    return {
        key: sandbox.get(name) or ([] if name == "writableRoots" else False) for key, name in WORKSPACE_MEMBERS.items()
    }
