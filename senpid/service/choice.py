"""Which service an instance has, or would get."""

import os
import sys
from pathlib import Path

from senpid.instance.paths import DEFAULT_NAME, Instance
from senpid.service.installed import Installation, read_installation
from senpid.service.launchd import Launchd
from senpid.service.manager import Manager, signer_of, tag_of
from senpid.service.systemd import Systemd

MANAGERS: dict[str, type[Manager]] = {"systemd": Systemd, "launchd": Launchd}
NATIVE = "launchd" if sys.platform == "darwin" else "systemd"


def portable_manager(instance: Instance, kind: str) -> Manager:
    return MANAGERS[kind](instance, "senpid" if instance.name == DEFAULT_NAME else f"senpid-{instance.name}")


def new_manager(instance: Instance, kind: str) -> Manager:
    """Under the plain name, unless that is or could be a namesake's."""
    plain, tag = portable_manager(instance, kind), tag_of(instance)
    tagged = MANAGERS[kind](instance, f"{plain.label}-{tag}")
    is_namesake = os.environ.get("SENPID_HOME") or signer_of(plain.paths[0]) not in (None, tag)
    return tagged if is_namesake or signer_of(tagged.paths[0]) == tag else plain


def manager_of(instance: Instance, installation: Installation) -> Manager:
    return MANAGERS[installation.manager](instance, installation.label, Path(installation.folder))


def find_manager(instance: Instance) -> Manager | None:
    """The service that owns the instance: one that we installed, or a portable one that the user enabled."""
    if installation := read_installation(instance):
        return manager_of(instance, installation)
    return next(filter(lambda each: each.is_enabled(), (new_manager(instance, kind) for kind in MANAGERS)), None)
