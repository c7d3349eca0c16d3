"""Checks of the instance's files."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from senpid.agent.model.key import key_file
from senpid.instance.token import token_path
from senpid.manage.doctor.context import Context
from senpid.manage.doctor.findings import FAIL, OK, WARN, Verdict
from senpid.manage.instances import is_attached
from senpid.service import attachment as links

_ANY_ACCESS, _WRITE_ACCESS = 0o077, 0o022


def permissions(context: Context) -> Iterator[Verdict]:
    instance, settings = context.instance, context.settings
    secrets = (
        *(instance.folder, instance.data_folder, instance.socket_folder, instance.backend_socket.parent),
        *(instance.log_file, token_path(instance, settings.ws_auth), settings.env_file),
        key_file(settings.config.model, instance.config_file),
    )
    # Whoever can write these chooses what runs as this user.
    trusted = (instance.config_file, *(context.manager.paths if context.manager else ()))
    forbidden = dict.fromkeys(trusted, _WRITE_ACCESS) | {Path(path): _ANY_ACCESS for path in secrets if path}
    faults = [fault for path, bits in forbidden.items() if path.exists() and (fault := _fault(path, bits))]
    yield from faults or [(OK, "no other user can read or change the instance's files", None)]


def _fault(path: Path, forbidden: int) -> Verdict | None:
    facts, quoted = path.stat(), shlex.quote(str(path))
    if facts.st_uid not in (os.getuid(), 0):
        return FAIL, f"{path} belongs to another user", f"run `sudo chown {os.getuid()} {quoted}`, or remove it"
    if not facts.st_mode & forbidden:
        return None
    if forbidden == _WRITE_ACCESS:
        # Many systems give each user a group of their own, and a umask to match.
        level = FAIL if facts.st_mode & 0o002 else WARN
        return level, f"others may be able to change {path}", f"run `chmod go-w {quoted}`"
    return FAIL, f"{path} is open to other users", f"run `chmod go= {quoted}`"


def attachment(context: Context) -> Iterator[Verdict]:
    instance = context.instance
    if link := links.recorded_link(instance):
        if context.status["status"] != "running":
            yield WARN, "codex is attached, but the instance is not running", f"run {instance.command('start')}"
        elif link.is_symlink():
            yield (
                WARN,
                f"{link} is a symbolic link, on which codex fails if senpid is killed",
                f"run {instance.command('attach')}",
            )
        elif not is_attached(instance):
            yield WARN, f"{link} no longer leads to this instance", f"run {instance.command('attach')}"
        else:
            yield OK, f"plain codex uses this instance, through {link}", None
