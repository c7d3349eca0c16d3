"""Listening sockets. Binding needs no event loop, so a taken port is found before anything starts."""

import errno
import os
import resource
import socket
import stat
from contextlib import suppress
from pathlib import Path

from senpid.errors import SenpidError, describe
from senpid.instance.address import Address, TcpAddress, UnixAddress, is_served

_BACKLOG = 1024
_WANTED_DESCRIPTORS = 8192


class AddressTaken(SenpidError):
    """Someone else's server holds an address."""

    def __init__(self, address: Address) -> None:
        super().__init__(
            f"cannot listen on {address.url}: the address is already in use",
            "stop the program that holds it, or choose another address",
        )


class BoundSocket:
    """A listening socket, and its file if we made one."""

    def __init__(self, sock: socket.socket, *, inherited: bool = False, inode: int | None = None) -> None:
        self.socket = sock
        self.inherited = inherited
        name = sock.getsockname()
        self.address: Address
        if sock.family == socket.AF_UNIX:
            self.address = UnixAddress(Path(os.fsdecode(name)))
        else:
            self.address = TcpAddress(name[0], name[1])
        self.inode = inode or self._inode_now()
        sock.setblocking(False)

    def _inode_now(self) -> int | None:
        if isinstance(self.address, UnixAddress):
            with suppress(OSError):
                return self.address.path.stat().st_ino
        return None

    @property
    def reachable(self) -> bool:
        """False once the socket's file has been deleted or replaced."""
        return isinstance(self.address, TcpAddress) or (self._inode_now() or -1) == self.inode

    def close(self) -> None:
        if isinstance(self.address, UnixAddress) and self.reachable and not self.inherited:
            with suppress(OSError):
                self.address.path.unlink()
        self.socket.close()


def bind(address: Address) -> BoundSocket:
    """Listen there. A dead server's socket file is replaced, a live one's never."""
    try:
        if isinstance(address, TcpAddress):
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            return BoundSocket(socket.create_server(address, family=family, backlog=_BACKLOG))
        return BoundSocket(_bind_unix(address))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise AddressTaken(address) from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else describe(error)
        raise SenpidError(f"cannot listen on {address.url}: {cause}") from None


def _bind_unix(address: UnixAddress) -> socket.socket:
    path = address.path
    if os.path.lexists(path):
        if not (path.is_symlink() and not path.exists()) and not stat.S_ISSOCK(path.stat().st_mode):
            raise SenpidError(f"cannot listen on {address.url}: a file that is no socket is in the way")
        if is_served(address):
            raise AddressTaken(address)
        path.unlink()
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.bind(os.fspath(path))
        path.chmod(0o600)  # before `listen`, so that nobody else can connect meanwhile
        sock.listen(_BACKLOG)
    except OSError:
        sock.close()
        raise
    return sock


def raise_descriptor_limit() -> int:
    """Lift the soft limit, which launchd sets to 256, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return max(soft, wanted)
