"""Settings as a person gives them, before they are checked."""

import os
from collections.abc import Mapping
from typing import Any

Flags = Mapping[str, Any]  # the keys of an `[instances.NAME]` table
BACKEND_KEYS = ("backend", "command")
AUTH_OFF = "off"


def merge_flags(older: Flags, newer: Flags) -> dict[str, Any]:
    """A kind and its command go together, so naming either replaces both."""
    replaced = BACKEND_KEYS if any(key in newer for key in BACKEND_KEYS) else ()
    return {key: value for key, value in older.items() if key not in replaced} | dict(newer)


def anchor_paths(flags: Flags, folder: str = "") -> dict[str, Any]:
    """With paths made absolute, from `folder` or else the current one: the daemon runs elsewhere."""

    def anchored(path: str) -> str:
        return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))

    result = dict(flags)
    if "env_file" in result:
        result["env_file"] = anchored(result["env_file"])
    if result.get("ws_auth", AUTH_OFF) != AUTH_OFF:
        result["ws_auth"] = anchored(result["ws_auth"])
    for key in ("command", "notify"):
        if (command := result.get(key)) and "/" in command[0]:
            result[key] = [anchored(command[0]), *command[1:]]
    return result
