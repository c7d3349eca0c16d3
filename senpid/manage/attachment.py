"""Plain `codex` uses whatever listens at one path in its home. A link there sends it to an instance."""

import os
from contextlib import suppress
from pathlib import Path

from senpid.errors import SenpidError
from senpid.instance.address import UnixAddress, is_served
from senpid.instance.files import make_private_folder
from senpid.instance.paths import Instance, host_key

_SOCKET = Path("app-server-control", "app-server-control.sock")


def codex_socket() -> Path:
    return Path(os.path.abspath(os.environ.get("CODEX_HOME") or Path.home() / ".codex")) / _SOCKET


def _reminder(instance: Instance) -> Path:
    """A link to the link, so that it is found again whatever CODEX_HOME is then."""
    return instance.folder / f"{host_key()}.attached"


def recorded_link(instance: Instance) -> Path | None:
    with suppress(OSError):
        return _reminder(instance).readlink()
    return None


def leads_to(link: Path, instance: Instance) -> bool:
    with suppress(OSError):
        return link.readlink() == instance.socket
    return False


def check_free(instance: Instance) -> None:
    """Raises SenpidError unless the path is ours, unused, or a dead server's."""
    link = codex_socket()
    if leads_to(link, instance) or not os.path.lexists(link):
        return
    for sibling in instance.siblings():
        if leads_to(link, sibling):
            raise SenpidError(f"codex is attached to instance {sibling.name}", f"run {sibling.command('detach')}")
    if link.exists() and not link.is_socket():
        raise SenpidError(f"{link} is in the way, and is no socket", "move it, and attach again")
    if is_served(UnixAddress(link.resolve())):
        raise SenpidError(f"a server is listening at {link}", "if it is Codex's, run `codex app-server daemon stop`")


def attach(instance: Instance) -> Path:
    check_free(instance)
    link = codex_socket()
    if recorded_link(instance) != link:
        detach(instance)
        make_private_folder(instance.folder)
        _reminder(instance).symlink_to(link)
    if not leads_to(link, instance):
        make_private_folder(link.parent)
        link.unlink(missing_ok=True)
        link.symlink_to(instance.socket)
    return link


def detach(instance: Instance) -> Path | None:
    """The link that was removed, if any. Whatever has replaced ours stays."""
    link = recorded_link(instance) or codex_socket()
    is_ours = leads_to(link, instance)
    if is_ours:
        link.unlink()
        with suppress(OSError):
            link.parent.rmdir()
    _reminder(instance).unlink(missing_ok=True)
    return link if is_ours else None
