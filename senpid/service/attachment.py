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
    return Path(os.path.abspath(os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex"))) / _SOCKET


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


def check_free(link: Path, instance: Instance) -> None:
    """Raises SenpidError unless the path is ours, unused, or a dead server's."""
    for sibling in instance.siblings():
        if sibling.name != instance.name and recorded_link(sibling) == link:
            raise SenpidError(f"codex is attached to instance {sibling.name}", f"run {sibling.command('detach')}")
    if leads_to(link, instance) or not os.path.exists(link):
        return
    if not link.is_socket():
        raise SenpidError(f"{link} is in the way, and is no socket", "move it, and attach again")
    if is_served(UnixAddress(link.resolve())):
        raise SenpidError(f"a server is listening at {link}", "if it is Codex's, run `codex app-server daemon stop`")


def attach(instance: Instance) -> Path:
    link = codex_socket()
    _make(link, instance)
    if recorded_link(instance) != link:
        if recorded_link(instance):
            detach(instance)
        _reminder(instance).symlink_to(link)
    return link


def detach(instance: Instance) -> Path | None:
    """The path that it was attached by, if any."""
    link = recorded_link(instance)
    _unmake(link or codex_socket(), instance)
    _reminder(instance).unlink(missing_ok=True)
    return link


def follow_socket(instance: Instance) -> None:
    """Keep the link only while the socket exists: Codex refuses to start on one that leads nowhere."""
    if link := recorded_link(instance):
        with suppress(SenpidError, OSError):  # `doctor` reports a link that is not ours
            (_make if instance.socket.exists() else _unmake)(link, instance)


def _make(link: Path, instance: Instance) -> None:
    check_free(link, instance)
    if not leads_to(link, instance):
        make_private_folder(link.parent)
        link.unlink(missing_ok=True)
        link.symlink_to(instance.socket)


def _unmake(link: Path, instance: Instance) -> None:
    """Whatever has replaced our link stays."""
    if leads_to(link, instance):
        link.unlink()
        with suppress(OSError):
            link.parent.rmdir()
