"""Accepting clients: the upgrade to WebSocket or JSON lines, the token, `Origin`, and the health endpoints."""

import asyncio
import hmac
import logging
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from msgspec.structs import replace
from websockets.http11 import Request, Response
from websockets.protocol import CONNECTING, OPEN, State
from websockets.server import ServerProtocol

from senpid.errors import describe
from senpid.protocol import close_codes, limits
from senpid.transport import lines
from senpid.transport.line_link import LineLink
from senpid.transport.link import Link, Peer, SavedLink, Stage
from senpid.transport.sockets import BoundSocket, raise_descriptor_limit
from senpid.transport.websocket import END_OF_HEAD, QUIET, WebSocketLink

log = logging.getLogger(__name__)

_EXPECTED = (
    "This socket speaks WebSocket: upgrade with `GET /rpc`, then send one JSON object per text frame.\n"
    "For JSON lines, use `senpid stdio`.\n"
)
_RESERVED_DESCRIPTORS = 48
_FAREWELL_SECONDS = 2.0
_FAREWELL_LIMIT = 20.0


class Listeners:
    """Serves bound sockets, and hands each admitted client to `on_link`, which sets its callbacks.

    TCP clients need `token` unless it is None. `is_ready` answers `/readyz`. `spare` connections are
    admitted beyond the limit.
    """

    def __init__(
        self,
        on_link: Callable[[Link], None],
        token: str | None,
        is_ready: Callable[[], bool] = lambda: True,
        spare: int = 0,
    ) -> None:
        self.sockets: list[BoundSocket] = []
        self._on_link, self._token, self._is_ready = on_link, token, is_ready
        self._loop = asyncio.get_running_loop()
        self._strangers: dict[_Accepted, None] = {}  # not admitted, oldest first
        self._admitted: set[_Accepted] = set()
        # A relayed client takes two descriptors, and those not yet admitted get a share of their own.
        share = max((raise_descriptor_limit() - _RESERVED_DESCRIPTORS) // 3, 1)
        self._max_admitted = min(limits.MAX_CONNECTIONS, share) + spare
        self._max_strangers = min(limits.MAX_PENDING_UPGRADES, share)

    @property
    def upgrading(self) -> bool:
        """Whether a client has connected and not yet been admitted or refused."""
        return any(not link.closed for link in self._strangers)

    @property
    def links(self) -> list[Link]:
        return [*self._strangers, *self._admitted]

    def resume(self, saved: SavedLink) -> Link:
        """Carry on with a link that was saved. `on_link` hears only of one that is admitted from now on."""
        link: _Accepted
        if saved.stage is Stage.LINES:
            link = _AcceptedLines(saved.peer)
        else:
            link = _AcceptedLink(
                saved.peer, self._answer, self._admit, OPEN if saved.stage is Stage.WEBSOCKET else CONNECTING
            )
        (self._add_stranger if saved.stage is Stage.UPGRADING else self._add_admitted)(link)
        link.resume(saved)
        return link

    def add(self, bound: BoundSocket) -> None:
        self.sockets.append(bound)
        self._watch(bound)

    def remove(self, bound: BoundSocket) -> None:
        self.sockets.remove(bound)
        self._loop.remove_reader(bound.socket)
        bound.close()

    def set_token(self, token: str | None) -> None:
        """Change the token, and close the connections that came in under the old one."""
        if token != self._token:
            self._token = token
            for link in list(self._admitted):
                if link.peer.kind == "tcp":
                    link.close(close_codes.POLICY_VIOLATION, "the token has changed")

    def stop_accepting(self) -> None:
        for bound in list(self.sockets):
            self.remove(bound)

    async def close(self, reason: str = "the server is stopping") -> None:
        """Stop accepting, and give every client its last frames and a close frame."""
        self.stop_accepting()
        for link in list(self._strangers):
            link.abort()
        links = list(self._admitted)
        for link in links:
            link.close(close_codes.GOING_AWAY, reason)
        # A client that is behind gets more time for as long as it goes on reading.
        began = progress_at = self._loop.time()
        least = sum(link.undelivered for link in links)
        while least and (now := self._loop.time()) < min(progress_at + _FAREWELL_SECONDS, began + _FAREWELL_LIMIT):
            await asyncio.sleep(0.002)
            if (left := sum(link.undelivered for link in links)) < least:
                least, progress_at = left, now
        for link in links:
            link.abort()

    def _watch(self, bound: BoundSocket) -> None:
        if bound in self.sockets:
            self._loop.add_reader(bound.socket, self._accept, bound)

    def _accept(self, bound: BoundSocket) -> None:
        try:
            sock, _ = bound.socket.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:
            log.warning("cannot accept a client on %s: %s", bound.address.url, describe(error))
            self._loop.remove_reader(bound.socket)
            self._loop.call_later(1, self._watch, bound)
            return
        if len(self._strangers) >= self._max_strangers:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.abort()
        link = _AcceptedLink(_peer_of(sock), self._answer, self._admit, CONNECTING)
        self._add_stranger(link)
        link.attach(sock)

    def _add_stranger(self, link: "_Accepted") -> None:
        self._strangers[link] = None
        link.finished.add_done_callback(lambda _: self._strangers.pop(link, None))

    def _add_admitted(self, link: "_Accepted") -> None:
        self._admitted.add(link)
        link.finished.add_done_callback(lambda _: self._admitted.discard(link))

    def _admit(self, link: "_Accepted") -> None:
        self._strangers.pop(link, None)
        self._add_admitted(link)
        self._on_link(link)

    def _answer(self, peer: Peer, request: Request) -> tuple[HTTPStatus, str] | None:
        """The plain HTTP answer to a request; None if it may upgrade."""
        if "Origin" in request.headers:
            return HTTPStatus.FORBIDDEN, "Requests with an Origin header are refused.\n"
        path = request.path.partition("?")[0]
        if path == "/readyz" and not self._is_ready():
            return HTTPStatus.SERVICE_UNAVAILABLE, "not ready\n"
        if path in ("/healthz", "/readyz"):
            return HTTPStatus.OK, "ok\n"
        if peer.kind == "tcp" and self._token is not None and not _bears(request, self._token):
            return HTTPStatus.UNAUTHORIZED, "Send `Authorization: Bearer TOKEN`; see `senpid token show`.\n"
        if len(self._admitted) >= self._max_admitted:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"Too many connections (limit {self._max_admitted}).\n"
        return None


def _bears(request: Request, token: str) -> bool:
    scheme, _, offered = "".join(request.headers.get_all("Authorization")[:1]).partition(" ")
    matches = hmac.compare_digest(offered.strip().encode(errors="replace"), token.encode())
    return matches and scheme.lower() == "bearer"


def _peer_of(sock: socket.socket) -> Peer:
    if sock.family != socket.AF_UNIX:
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # or a vanished host stays for ever
            host, port = sock.getpeername()[:2]
            return Peer("tcp", address=f"{host}:{port}")
        return Peer("tcp")
    with suppress(OSError):
        if sys.platform == "darwin":
            pid = sock.getsockopt(0, 2)  # SOL_LOCAL, LOCAL_PEERPID
        else:
            pid = struct.unpack("3i", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        return Peer("unix", pid or None)
    return Peer("unix")


class _Accepted(Link):
    @property
    def undelivered(self) -> int:
        """Bytes that the kernel does not have yet."""
        return self.backlog + (self._transport.get_write_buffer_size() if self._transport else 0)


class _AcceptedLines(LineLink, _Accepted):
    """A client that has upgraded to JSON lines."""

    def take_over(self, transport: asyncio.WriteTransport, sock: socket.socket | None) -> None:
        self._socket = sock
        transport.set_protocol(self)
        self.connection_made(transport)
        self._write(b"HTTP/1.1 101 Switching Protocols\r\n" + lines.UPGRADE_HEADERS)

    def _say_goodbye(self, code: int, reason: str) -> None:
        # A queue that was dropped can take with it the end of a line that has left.
        self._write(b"\n%b\n" % lines.goodbye(code, reason))

    def _hang_up(self, transport: asyncio.WriteTransport) -> None:
        # Closing outright with unread input would reset the connection, and lose our last lines.
        with suppress(OSError):
            transport.write_eof()


class _AcceptedLink(WebSocketLink, _Accepted):
    """Every client starts as this. Until its upgrade, it holds a few kilobytes for a few seconds at most."""

    def __init__(
        self,
        peer: Peer,
        answer: Callable[[Peer, Request], tuple[HTTPStatus, str] | None],
        admit: Callable[[_Accepted], None],
        state: State,
    ) -> None:
        self._server = ServerProtocol(state=state, max_size=limits.MAX_REQUEST_BYTES, logger=QUIET)
        super().__init__(peer, self._server, limits.MAX_REQUEST_BYTES)
        self._answer, self._admit = answer, admit
        self._head = None if state is OPEN else b""
        if state is not OPEN:
            self._deadline = self._loop.call_later(limits.MAX_UPGRADE_SECONDS, self.abort)
            self.finished.add_done_callback(lambda _: self._deadline.cancel())

    def save(self) -> SavedLink:
        if self._server.state is CONNECTING:
            return replace(super().save(), stage=Stage.UPGRADING, unread=self._head or b"")
        return super().save()

    def receive(self, data: bytes) -> None:
        if self._head is None or self.closed:
            super().receive(data)
            return
        received = self._head + data
        head, ended, rest = received.partition(END_OF_HEAD)
        if not head[:1].isupper():
            self._refuse(HTTPStatus.BAD_REQUEST, _EXPECTED)
        elif len(head) > limits.MAX_UPGRADE_BYTES:
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The request's headers are too large.\n")
        elif not ended:
            self._head = received
        else:
            self._head = None
            link = self._upgrade(head + ended)
            if rest:
                link.receive(rest)

    def _upgrade(self, head: bytes) -> Link:
        """Answer the request, and return the link that has the connection from now on."""
        self._server.receive_data(head)
        request = next(iter(self._server.events_received()), None)
        if not isinstance(request, Request):
            self._refuse(HTTPStatus.BAD_REQUEST, _EXPECTED)
        elif answer := self._answer(self.peer, request):
            self._refuse(*answer)
        elif [name.lower() for name in request.headers.get_all("Upgrade")] == [lines.UPGRADE]:
            return self._hand_over_to_lines()
        elif (response := self._server.accept(request)).status_code != HTTPStatus.SWITCHING_PROTOCOLS:
            self._send_last(response)
        else:
            self._deadline.cancel()
            self._server.send_response(response)
            self._write_pending()
            self._admit(self)
        return self

    def _hand_over_to_lines(self) -> Link:
        assert self._transport
        link = _AcceptedLines(self.peer)
        link.take_over(self._transport, self._socket)
        self._transport = None
        self.connection_lost(None)
        self._admit(link)
        return link

    def _refuse(self, status: HTTPStatus, text: str) -> None:
        response = self._server.reject(status, text)
        if status is HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = "Bearer"
        self._send_last(response)

    def _send_last(self, response: Response) -> None:
        self._head = None
        self._write(response.serialize())
        self.close()
