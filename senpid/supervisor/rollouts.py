"""Reading a thread's latest settings from Codex's own file of it, without loading the thread.

No request tells them, and loading the thread to ask would start its goal with whatever rights it got.
Codex appends a `thread_settings_applied` event at each change. The format is undocumented, so the tests
pin it against the real Codex.
"""

import mmap
import os
from contextlib import suppress

import msgspec

from senpid.protocol.envelope import UNREADABLE, Json
from senpid.relay import sandboxes
from senpid.relay.fields import rows, table, text
from senpid.relay.permissions import Settings

_EVENT = b'"type":"thread_settings_applied"'  # inside a message's text, its quotes would be escaped


def size_of(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_size
    return 0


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
