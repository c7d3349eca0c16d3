"""What a supervisor holds: the lock, the listening sockets and the record."""

import logging
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO, Self

from msgspec import Struct

from senpid.errors import SenpidError, describe
from senpid.instance import lock
from senpid.instance.address import Address, TcpAddress, UnixAddress
from senpid.instance.files import make_private_folder
from senpid.instance.flags import Flags
from senpid.instance.paths import Instance
from senpid.instance.record import write_record
from senpid.service.attachment import follow_socket, recorded_link
from senpid.service.notify import inherited_sockets
from senpid.supervisor.logs import reopen_log
from senpid.transport.sockets import BoundSocket, bind

log = logging.getLogger(__name__)


class AlreadyRunning(SenpidError):
    def __init__(self, instance: Instance) -> None:
        super().__init__(f"instance {instance.name} is already running", f"see {instance.command('status')}")


class SavedSocket(Struct):
    descriptor: int
    inherited: bool
    inode: int | None
    asked: TcpAddress | None = None  # its port may be 0
    attached: bool = False

    @classmethod
    def of(cls, bound: BoundSocket, asked: Address | None = None, attached: bool = False) -> "SavedSocket":
        tcp = asked if isinstance(asked, TcpAddress) else None
        return cls(bound.socket.fileno(), bound.inherited, bound.inode, tcp, attached)

    def bound(self) -> BoundSocket:
        return BoundSocket(socket.socket(fileno=self.descriptor), inherited=self.inherited, inode=self.inode)


class SavedResources(Struct):
    lock: int
    control: SavedSocket
    sockets: list[SavedSocket]
    unused: list[SavedSocket]  # of systemd's

    @property
    def descriptors(self) -> list[int]:
        return [self.lock, *(each.descriptor for each in (self.control, *self.sockets, *self.unused))]


class Resources:
    def __init__(self, instance: Instance, flags: Flags, saved: SavedResources | None = None) -> None:
        self.instance, self.flags, self._saved = instance, flags, saved
        self.sockets: dict[Address, BoundSocket] = {}  # by the address asked for, whose port may be 0
        self._attached: UnixAddress | None = None
        self._inherited = [BoundSocket(sock, inherited=True) for sock in inherited_sockets()]

    def __enter__(self) -> Self:
        if self._saved:
            self._resume(self._saved)
        else:
            self._take_lock()
            self.found_stale_record = self.instance.record_file.exists()
            self._bind_control()
        self._write_record()
        return self

    def save(self) -> SavedResources:
        unused = [each for each in self._inherited if each not in self.sockets.values() and each.socket.fileno() >= 0]
        return SavedResources(
            self._lock.fileno(),
            SavedSocket.of(self.control),
            [SavedSocket.of(bound, address, address == self._attached) for address, bound in self.sockets.items()],
            [*map(SavedSocket.of, unused)],
        )

    def _resume(self, saved: SavedResources) -> None:
        self._lock: BinaryIO = open(saved.lock, "ab", buffering=0)  # noqa: SIM115
        self.control = saved.control.bound()
        for each in saved.sockets:
            bound = each.bound()
            self.sockets[each.asked or bound.address] = bound
            if each.attached and isinstance(bound.address, UnixAddress):
                self._attached = bound.address
        self._inherited = [
            *(each for each in self.sockets.values() if each.inherited),
            *map(SavedSocket.bound, saved.unused),
        ]

    def __exit__(self, *exc_info: object) -> None:
        for bound in (*self.sockets.values(), self.control):
            bound.close()
        follow_socket(self.instance)
        with suppress(OSError):
            if lock.is_current(self.instance, self._lock):
                self.instance.record_file.unlink(missing_ok=True)
                self.instance.backend_socket.unlink(missing_ok=True)
                for folder in (self.instance.backend_socket.parent, self.instance.socket_folder):
                    folder.rmdir()
        self._lock.close()

    @property
    def urls(self) -> list[str]:
        return [bound.address.url for bound in self.sockets.values()]

    @property
    def socket_activated(self) -> bool:
        """Whether systemd listens on all our addresses, and so can bring us back."""
        return all(bound.inherited for bound in self.sockets.values())

    def listen(self, addresses: Sequence[Address]) -> None:
        """Hold exactly these addresses. If one cannot be bound, nothing changes."""
        inherited = {bound.address: bound for bound in self._inherited}
        sockets: dict[Address, BoundSocket] = {}
        try:
            for address in addresses:
                sockets[address] = self.sockets.get(address) or inherited.get(address) or bind(address)
        except SenpidError:
            for address, bound in sockets.items():
                if address not in self.sockets and not bound.inherited:
                    bound.close()
            raise
        attached: dict[Address, BoundSocket] = {
            address: bound for address, bound in self.sockets.items() if address == self._attached
        }
        self.sockets = sockets
        for bound in self._inherited:
            if bound not in sockets.values() and isinstance(bound.address, TcpAddress):
                log.warning(
                    "not serving %s, which is no longer a setting: install the service again",
                    bound.address.url,
                )
        self._write_record()
        self._follow_attachment(attached)

    def _follow_attachment(self, held: dict[Address, BoundSocket]) -> None:
        """Where no hard link can lead to our socket, Codex's path gets a listener of its own."""
        if held and self._attached and recorded_link(self.instance) == self._attached.path:
            self.sockets |= held
        elif path := follow_socket(self.instance):
            self._attached = UnixAddress(path)
            try:
                self.sockets[self._attached] = bind(self._attached)
            except SenpidError as error:
                log.warning("%s", error)

    def repair(self) -> bool:
        """Put back what was deleted, and say whether any socket is new. Raises AlreadyRunning if too late."""
        instance = self.instance
        if not lock.is_current(instance, self._lock):
            self._take_lock()
            reopen_log()
        if not instance.record_file.exists():
            self._write_record()
        lost = [address for address, bound in self.sockets.items() if not bound.reachable]
        if self.control.reachable and not lost:
            return False
        log.warning("a socket was deleted; putting it back")
        if not self.control.reachable:
            self._bind_control()
        for address in lost:
            try:
                if isinstance(address, UnixAddress):
                    address.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self.sockets[address] = bind(address)
            except (SenpidError, OSError) as error:
                log.warning("%s", error)
        follow_socket(instance)
        return True

    def _take_lock(self) -> None:
        make_private_folder(self.instance.folder)
        held = lock.acquire(self.instance)
        if held is None:
            raise AlreadyRunning(self.instance)
        self._lock = held

    def _bind_control(self) -> None:
        make_private_folder(self.instance.socket_folder)
        self.control = bind(UnixAddress(self.instance.control_socket))

    def _write_record(self) -> None:
        try:
            write_record(self.instance, self.flags, self.urls)
        except OSError as error:
            log.warning("cannot write the record %s", describe(error))
