"""Config overrides that a client's launcher adds to the threads of that client."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from senpid.errors import UsageError
from senpid.instance.paths import Instance
from senpid.manage import control
from senpid.manage.status import TIMEOUT_SECONDS
from senpid.protocol.overrides import merged, nested
from senpid.protocol.types import Json

# The keys of Codex's config that one thread can have for itself. The others concern the whole server.
THREAD_KEYS = (
    *("model", "model_provider", "model_providers", "model_reasoning_*", "model_verbosity", "review_model"),
    *("model_context_window", "model_auto_compact_token_limit", "service_tier", "personality"),
    *("approval_policy", "approvals_reviewer", "sandbox_mode", "sandbox_workspace_write"),
    *("default_permissions", "permissions", "shell_environment_policy", "allow_login_shell"),
    *("instructions", "developer_instructions", "model_instructions_file", "project_doc_*", "compact_prompt"),
    *("features", "mcp_servers", "skills", "tools", "web_search"),
)


def is_in_other_hands(instance: Instance, thread_id: object) -> bool:
    """Whether a thread is busy or open in another client. Codex then ignores the overrides in a resume."""
    found = control.send(instance, "status", max_silence=TIMEOUT_SECONDS, verbose=True)
    watchers = [client["pid"] for client in found["connections"] if thread_id in client["threads"]]
    is_busy = any(thread["id"] == thread_id for thread in found["busy_threads"])
    return os.getpid() not in watchers and (bool(watchers) or is_busy)


def feature_assignments(enable: Iterable[str], disable: Iterable[str]) -> list[str]:
    """Codex's `--enable` and `--disable`, as `KEY=VALUE` words."""
    return [f"features.{name}=true" for name in enable] + [f"features.{name}=false" for name in disable]


def parse_overrides(assignments: Iterable[str]) -> Json:
    """Codex's `KEY=VALUE` words. A value is TOML, or else a string."""
    overrides: Json = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise UsageError("--config takes KEY=VALUE, as in model=o3")
        if re.search(r"[\ud800-\udfff]", assignment):
            raise UsageError(f"--config {key} is not UTF-8")
        if not any(fnmatchcase(key.partition(".")[0], pattern) for pattern in THREAD_KEYS):
            raise UsageError(
                f"--config {key} cannot be applied to one client's threads, and the server is shared",
                "set it in the backend's own config, and run `senpid reload`",
            )
        overrides = merged(overrides, nested({key: _value(value)}))
    return overrides


def _value(text: str) -> object:
    import tomllib

    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip("\"'")
