"""Plain `codex` uses whatever listens at one path in its home. A hard link there sends it to an instance.

It must be a hard link. Codex refuses to start on a symbolic link that leads to no server, as after a kill or a
reboot, but it replaces a dead socket without complaint. A hard link cannot cross file systems, and in that
case the supervisor listens at the path itself.

`python -m senpid.service.attachment NAME` makes the link again. systemd runs that when it makes a new socket.
"""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

from senpid.errors import SenpidError
from senpid.instance.address import UnixAddress, is_served
from senpid.instance.codex_config import codex_home
from senpid.instance.files import make_private_folder
from senpid.instance.paths import Instance, host_key

_SOCKET = Path("app-server-control", "app-server-control.sock")


def codex_socket() -> Path:
    return Path(os.path.abspath(codex_home(os.environ))) / _SOCKET


def _reminder(instance: Instance) -> Path:
    """A link to the link, so that it is found again whatever CODEX_HOME is then."""
    return instance.folder / f"{host_key()}.attached"


def recorded_link(instance: Instance) -> Path | None:
    with suppress(OSError):
        return _reminder(instance).readlink()
    return None


def leads_to(link: Path, instance: Instance) -> bool:
    with suppress(OSError):
        return link.samefile(instance.socket)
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
    if recorded_link(instance) != link:
        if recorded_link(instance):
            detach(instance)
        _reminder(instance).symlink_to(link)
    follow_socket(instance)
    return link


def detach(instance: Instance) -> Path | None:
    """The path that it was attached by, if any."""
    link = recorded_link(instance)
    _unmake(link or codex_socket(), instance)
    _reminder(instance).unlink(missing_ok=True)
    return link


def follow_socket(instance: Instance) -> Path | None:
    """Keep the link on the instance's present socket. Returns its path if no link can be made there."""
    if link := recorded_link(instance):
        try:
            (_make if instance.socket.exists() else _unmake)(link, instance)
        except (SenpidError, OSError) as error:  # `doctor` reports a link that is not ours
            return link if isinstance(error, OSError) and error.errno in (errno.EXDEV, errno.EPERM) else None
    return None


def _make(link: Path, instance: Instance) -> None:
    check_free(link, instance)
    if link.is_symlink() or not leads_to(link, instance):
        make_private_folder(link.parent)
        link.unlink(missing_ok=True)
        os.link(instance.socket, link)


def _unmake(link: Path, instance: Instance) -> None:
    """Whatever has replaced our link stays, unless it is a dead socket, which ours may be."""
    is_dead = link.is_socket() and not link.is_symlink() and not is_served(UnixAddress(link))
    if is_dead or leads_to(link, instance) or (link.is_symlink() and link.readlink() == instance.socket):
        link.unlink()
    with suppress(OSError):
        link.parent.rmdir()


if __name__ == "__main__":
    follow_socket(Instance.locate(sys.argv[1]))
