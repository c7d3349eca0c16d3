"""Reading Codex's own file of a thread, its rollout, without loading the thread.

No request tells a stored thread's latest settings, and to load it and ask would start its goal with whatever
rights it got. Codex appends a `thread_settings_applied` event at each change. The format is undocumented, so the
tests pin it against the real Codex.
"""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from senpid.protocol.envelope import UNREADABLE
from senpid.protocol.types import Json
from senpid.relay import sandboxes
from senpid.relay.fields import rows, table, text
from senpid.relay.permissions import Settings

_EVENT = b'"type":"thread_settings_applied"'  # inside a message's text, its quotes would be escaped
_MAX_FIRST_LINE_BYTES = 4 * 1024 * 1024
_FOLDERS = ("sessions", "archived_sessions")
_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def size_of(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_size
    return 0


def thread_id_in(path: str) -> str:
    """Empty if that is no rollout."""
    with suppress(OSError, *UNREADABLE, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return text(msgspec.json.decode(file.readline(_MAX_FIRST_LINE_BYTES)), "payload", "id")
    return ""


def stored_ids(rollout: str) -> set[str] | None:
    """Those of all threads in the Codex home that this file was in, archived ones too. None if that is not known."""
    home = next((folder.parent for folder in Path(rollout).parents if folder.name in _FOLDERS), None)
    if home is None or not (home / _FOLDERS[0]).is_dir():
        return None
    errors: list[OSError] = []
    folders = [home / name for name in _FOLDERS if (home / name).exists()]
    names = (name for folder in folders for _, _, files in os.walk(folder, onerror=errors.append) for name in files)
    ids = {thread_id for name in names for thread_id in _ID.findall(name)}
    return None if errors else ids


def latest_settings(path: str, since: int) -> Settings | None:
    """The last settings written after byte `since`, if any."""
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        end, since = len(content), since if since <= len(content) else 0
        while (found := content.rfind(_EVENT, since, end)) >= 0:
            end = content.rfind(b"\n", 0, found) + 1
            content.seek(end)
            with suppress(*UNREADABLE):  # a crash can cut the last line
                if applied := table(msgspec.json.decode(content.readline()), "payload", "thread_settings"):
                    return _settings_of(applied)
    return None


def _settings_of(applied: Json) -> Settings:
    return Settings().updated(
        {
            "model": applied.get("model"),
            "modelProvider": applied.get("model_provider_id"),
            "serviceTier": applied.get("service_tier"),
            "reasoningEffort": applied.get("reasoning_effort"),
            "cwd": applied.get("cwd"),
            "approvalPolicy": applied.get("approval_policy"),
            "approvalsReviewer": applied.get("approvals_reviewer"),
            "activePermissionProfile": applied.get("active_permission_profile"),
            "sandbox": _sandbox_of(table(applied, "permission_profile"), applied),
        }
    )


def _sandbox_of(profile: Json, applied: Json) -> Json | None:
    network = profile.get("network") == "enabled"
    match profile.get("type"):
        case "disabled":
            return {"type": sandboxes.FULL_ACCESS}
        case "external":
            return {"type": sandboxes.EXTERNAL, "networkAccess": profile.get("network")}
        case "managed" if text(profile, "file_system", "type") == "restricted":
            entries = rows(profile, "file_system", "entries")
            writable = [table(entry, "path") for entry in entries if text(entry, "access") == "write"]
        case _:
            return None
    if not writable:
        return {"type": sandboxes.READ_ONLY, "networkAccess": network}
    special = {text(place, "value", "kind") for place in writable}
    workspace = [applied.get("cwd"), *rows(applied, "runtime_workspace_roots")]
    return {
        "type": sandboxes.WORKSPACE_WRITE,
        "writableRoots": [path for place in writable if (path := text(place, "path")) and path not in workspace],
        "networkAccess": network,
        "excludeSlashTmp": "slash_tmp" not in special,
        "excludeTmpdirEnvVar": "tmpdir" not in special,
    }
