"""One peer's connection, and the queue that keeps a slow peer from holding up the others."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from enum import StrEnum, auto
from itertools import takewhile
from typing import ClassVar, cast

from msgspec import Struct

from senpid.protocol import close_codes
from senpid.protocol.envelope import Frame
from senpid.protocol.limits import MAX_QUEUED_BYTES

_WRITE_BYTES = 256 * 1024
_LINGER_SECONDS = 60.0  # how long a closed link waits for its peer to read the rest


class Peer(Struct, frozen=True):
    kind: str  # unix, tcp or stdio
    pid: int | None = None
    address: str | None = None


class Stage(StrEnum):
    DIALLING = auto()
    UPGRADING = auto()
    WEBSOCKET = auto()
    LINES = auto()


class SavedLink(Struct, omit_defaults=True):
    """What it takes to carry on with a link after an exec."""

    peer: Peer
    stage: Stage
    descriptor: int | None = None
    number: int = 0  # its owner's name for it
    closed: bool = False
    unread: bytes = b""  # the start of a message
    skipping: bool = False  # that message is too long
    unsent: bytes = b""
    largest: int = 0
    early: list[bytes] = []  # messages that wait for the upgrade


class Link(asyncio.Protocol):
    """Set `on_frame` and `on_close`, and call `send`. No method blocks or raises.

    `on_close` fires once, from the event loop, whichever side closed. `finished` is done when
    the last byte has left too.
    """

    # While any link reads: those that were written to meanwhile. Flushing them then saves a pass of the event loop.
    _to_flush: ClassVar["list[Link] | None"] = None

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.on_frame: Callable[[Frame], None] = lambda frame: None
        self.on_close: Callable[[], None] = lambda: None
        self.closed = False
        self.backlog = 0  # bytes that wait for the peer to read
        self._loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[None] = self._loop.create_future()
        self._transport: asyncio.WriteTransport | None = None
        self._socket: socket.socket | None = None
        self._attaching: asyncio.Task[object] | None = None
        self._leaving = b""  # the latest write, while the transport has some of it
        self._queue: deque[bytes | memoryview] = deque()
        self._largest = 0
        self._paused = True
        self._corked = False
        self._aborted = False
        self._linger: asyncio.TimerHandle | None = None

    def send(self, frame: Frame) -> None:
        """Queue one message. A message for a closed link is dropped."""
        raise NotImplementedError

    def receive(self, data: bytes) -> None:
        """Take in bytes, and hand each message that they complete to `on_frame`."""
        raise NotImplementedError

    def close(self, code: int = close_codes.NORMAL, reason: str = "") -> None:
        """Close once all that is queued has been sent."""
        if self.closed:
            return
        self._mark_closed()
        self._say_goodbye(code, reason)
        self._linger = self._loop.call_later(_LINGER_SECONDS, self.abort)
        self._flush()

    def abort(self) -> None:
        """Close now, dropping what is queued."""
        self._mark_closed()
        self._aborted = True
        if self._transport and not self.finished.done():
            transport, self._transport = self._transport, None
            self._paused = True
            transport.abort()

    def save(self) -> SavedLink:
        """This changes nothing."""
        is_open = self._socket is not None and not (self._aborted or self.finished.done())
        held = self._transport.get_write_buffer_size() if self._transport and is_open else 0
        return SavedLink(
            self.peer,
            Stage.UPGRADING,
            self._socket.fileno() if self._socket and is_open else None,
            closed=self.closed or not is_open,
            unsent=b"".join([self._leaving[len(self._leaving) - held :], *self._queue]),
            largest=self._largest + held,
        )

    def resume(self, saved: SavedLink) -> None:
        """Carry on from `save`."""
        if saved.descriptor is None:
            self._loop.call_soon(self.connection_lost, None)
            return
        if saved.unsent:
            self._queue.append(memoryview(saved.unsent))
            self.backlog, self._largest = len(saved.unsent), saved.largest
        if saved.closed:
            self._mark_closed()
            self._linger = self._loop.call_later(_LINGER_SECONDS, self.abort)
        elif saved.unread:
            self.receive(saved.unread)
        self.attach(socket.socket(fileno=saved.descriptor))

    def attach(self, sock: socket.socket) -> None:
        self._socket = sock
        self._attaching = self._loop.create_task(self._loop.connect_accepted_socket(lambda: self, sock))

    def _say_goodbye(self, code: int, reason: str) -> None:
        """Queue whatever tells the peer why the link closes."""

    def _hang_up(self, transport: asyncio.WriteTransport) -> None:
        transport.close()

    def _mark_closed(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.call_soon(self._report_close)

    def _report_close(self) -> None:
        report = self.on_close
        # The callbacks usually point back at this link's owner: let both go without the collector.
        self.on_frame, self.on_close = lambda frame: None, lambda: None
        report()

    def _write(self, data: bytes, rest: memoryview | None = None) -> None:
        """`rest` is the bulk of a large message that `data` begins. It is not copied until it leaves."""
        size = len(data) + len(rest or b"")
        if not (self._corked or self._paused or self._queue or rest) and size <= _WRITE_BYTES:
            # The first message leaves at once; those that follow it straight away share a write.
            assert self._transport
            self._transport.write(data)
            if self._paused:
                self._leaving = data
        else:
            self._queue += (data, rest) if rest else (data,)
            self.backlog += size
            if size > self._largest:
                self._largest = size
            if self.backlog - self._largest > MAX_QUEUED_BYTES and not self.closed:
                self._drop_queue()
                self.close(close_codes.TRY_AGAIN_LATER, "the client stopped reading")
        if not self._corked:
            self._corked = True
            if Link._to_flush is None:
                self._loop.call_soon(self._flush)
            else:
                Link._to_flush.append(self)

    def _drop_queue(self) -> None:
        # Half of the first message may have left already, and the close frame must not land inside it.
        started = list(takewhile(lambda piece: isinstance(piece, memoryview), self._queue))
        self._queue = deque(started)
        self.backlog = sum(map(len, started))

    def _flush(self) -> None:
        self._corked = False
        queue, transport = self._queue, self._transport
        while queue and transport and not self._paused and not transport.is_closing():
            batch, room = [], _WRITE_BYTES
            while queue and room:
                data = queue.popleft()
                if len(data) > room:
                    view = memoryview(data)
                    data = view[:room]
                    queue.appendleft(view[room:])
                batch.append(data)
                room -= len(data)
            self.backlog -= _WRITE_BYTES - room
            transport.write(written := b"".join(batch))
            if self._paused:
                self._leaving = written
        if not queue:
            self._largest = 0
            if self.closed and transport and not transport.is_closing():
                self._hang_up(transport)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)
        self._transport.set_write_buffer_limits(0)  # so it holds only the end of the latest write, which `save` needs
        if self._aborted:
            self.abort()
        else:
            self.resume_writing()

    def data_received(self, data: bytes) -> None:
        written: list[Link] = []
        Link._to_flush = written
        try:
            self.receive(data)
        finally:
            Link._to_flush = None
            for link in written:
                link._flush()

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused, self._leaving = False, b""
        self._loop.call_soon(self._flush)

    def connection_lost(self, exc: Exception | None) -> None:
        self._mark_closed()
        self._paused = True
        self._queue.clear()
        self.backlog = 0
        if self._linger:
            self._linger.cancel()
        if not self.finished.done():
            self.finished.set_result(None)
