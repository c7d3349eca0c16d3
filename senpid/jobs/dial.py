"""Opening a JSON-lines connection to an instance, with nothing but the standard library's lightest parts."""

import os
import socket
from contextlib import suppress

from senpid.errors import SenpidError, describe
from senpid.instance.paths import Instance
from senpid.manage.status import TIMEOUT_SECONDS
from senpid.progress import Progress, no_progress
from senpid.protocol.limits import MAX_UPGRADE_BYTES
from senpid.transport.lines import UPGRADE_HEADERS

_ACTIVATION_SECONDS = 150.0  # systemd may have to start the supervisor first


def dial(instance: Instance, progress: Progress = no_progress, *, start: bool = False) -> socket.socket:
    """A blocking socket, past its upgrade. With `start`, an instance that is not running is started."""
    with suppress(OSError, SenpidError):
        return _upgraded(instance, TIMEOUT_SECONDS)
    # Only now is it worth asking what is true of the instance. These raise if it cannot serve.
    from senpid.manage import instances

    if start:
        instances.url_of_started(instance, progress)
    else:
        instances.url(instance)
    try:
        return _upgraded(instance, _ACTIVATION_SECONDS)
    except OSError as error:
        message = f"cannot connect to instance {instance.name}: {describe(error)}"
        raise SenpidError(message, f"see {instance.command('status')}") from None


def closed_by(instance: Instance, reason: str | None) -> SenpidError:
    """The error for a connection that the instance has ended."""
    message = f"instance {instance.name} closed the connection"
    return SenpidError(f"{message}: {reason}" if reason else message, f"see {instance.command('status')}")


def _upgraded(instance: Instance, max_silence: float) -> socket.socket:
    # In /tmp, a folder of that name could be another user's.
    if instance.socket_folder.lstat().st_uid != os.getuid():
        raise SenpidError(f"{instance.socket_folder} belongs to another user")
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(max_silence)
        sock.connect(os.fspath(instance.socket))
        sock.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n" + UPGRADE_HEADERS)
        _read_acceptance(instance, sock)
        sock.settimeout(None)
    except BaseException:
        sock.close()
        raise
    return sock


def _read_acceptance(instance: Instance, sock: socket.socket) -> None:
    head = b""
    # Byte by byte, since what follows the head belongs to whoever reads the socket next.
    while not head.endswith(b"\r\n\r\n") and len(head) < MAX_UPGRADE_BYTES:
        if not (byte := sock.recv(1)):
            raise closed_by(instance, None)
        head += byte
    status = head.partition(b" ")[2][:3]
    if status == b"503":
        raise closed_by(instance, sock.recv(MAX_UPGRADE_BYTES).decode(errors="replace").strip())
    if status != b"101":
        hint = f"run {instance.command('restart')}"
        raise SenpidError(f"the supervisor of instance {instance.name} is older than this command", hint)
