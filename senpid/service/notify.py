"""What systemd hands a running service, and what it wants to hear back."""

import os
import socket
from contextlib import suppress

_FIRST_INHERITED_DESCRIPTOR = 3


def notify(*assignments: str) -> None:
    """Send `READY=1` and the like. Does nothing outside systemd."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        message = "\n".join(assignment.replace("\n", " ") for assignment in assignments)
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.settimeout(1)
            sock.sendto(message.encode(errors="replace"), "\0" + address[1:] if address[0] == "@" else address)


def watchdog_seconds() -> float | None:
    """The time within which systemd wants each `WATCHDOG=1`."""
    period = os.environ.get("WATCHDOG_USEC", "")
    ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(period) / 1e6 if ours and period.isdecimal() and int(period) else None


def inherited_sockets() -> list[socket.socket]:
    """The listeners of socket activation. They may be closed, but never unlinked or shut down."""
    count = os.environ.get("LISTEN_FDS", "")
    if os.environ.get("LISTEN_PID") != str(os.getpid()) or not count.isdecimal():
        return []
    sockets = [socket.socket(fileno=_FIRST_INHERITED_DESCRIPTOR + index) for index in range(int(count))]
    for sock in sockets:
        sock.set_inheritable(False)
    return sockets
