"""Where a service's files are. Every `start` and `stop` looks here, so the imports stay light."""

import os
from pathlib import Path

from senpid.instance.paths import Instance, host_key


def unit_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "systemd", "user")


def agent_folder() -> Path:
    return Path(os.path.expanduser("~/Library/LaunchAgents"))


def record_file(instance: Instance) -> Path:
    return instance.folder / f"{host_key()}.service.json"


def outcome_file(instance: Instance) -> Path:
    """Where a supervisor says how its start went, when its manager cannot be told."""
    return instance.folder / f"{host_key()}.outcome"


def may_have_service(instance: Instance) -> bool:
    return (
        record_file(instance).exists()
        or any(unit_folder().glob("*.target.wants/senpid*"))
        or any(agent_folder().glob("local.senpid*"))
    )
