"""A client for any Codex-compatible app-server, senpid included.

    async with await dial("unix:///path/app.sock", on_notify=print) as client:
        await client.initialize("my-tool", "1.0")
        threads = await client.call("thread/list", {"limit": 5})

A `Client` holds one socket, matches replies to calls, and hands everything else to its callbacks.
Callbacks run on the read loop, so they must not block; one that raises closes the client.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec
from websockets.asyncio.client import ClientConnection, connect, unix_connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from senpid.protocol import close_codes, envelope
from senpid.protocol.envelope import RequestId
from senpid.protocol.errors import (
    METHOD_NOT_FOUND,
    AlreadyInitialized,
    NoActiveTurn,
    NoSuchThread,
    NotInitialized,
    RpcError,
    ThreadNotLoaded,
    error_from_wire,
)
from senpid.protocol.limits import MAX_REPLY_BYTES
from senpid.protocol.types import Json

__all__ = [
    "AlreadyInitialized",
    "Client",
    "Closed",
    "DialError",
    "NoActiveTurn",
    "NoSuchThread",
    "NotInitialized",
    "RpcError",
    "ThreadNotLoaded",
    "TransportError",
    "dial",
]

OnNotify = Callable[[str, Any], object]
OnRequest = Callable[[RequestId, str, Any], object]
OnFrame = Callable[[Json], object]
OnClose = Callable[["Closed"], object]


class TransportError(Exception):
    """The connection failed. An error that the server sent is an `RpcError` instead."""


class DialError(TransportError):
    """No usable connection was made. `status` is the HTTP status, if the upgrade was refused."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Closed(TransportError):
    """The connection has ended. `code` is the WebSocket close code; 1006 means that none came."""

    def __init__(self, reason: str, code: int) -> None:
        super().__init__(reason)
        self.reason = reason
        self.code = code


async def dial(
    url: str,
    *,
    token: str | None = None,
    timeout: float | None = 10.0,
    on_notify: OnNotify | None = None,
    on_request: OnRequest | None = None,
    on_frame: OnFrame | None = None,
    on_close: OnClose | None = None,
) -> "Client":
    """Connect to `unix:///PATH` or `ws://HOST:PORT`. Returns a usable client or raises `DialError`.

    `timeout` covers both the connection and its upgrade.
    `on_notify(method, params)` gets notifications.
    `on_request(id, method, params)` gets the server's requests; answer them with `respond`.
    Without it they stay unanswered, since another client may be the one to answer.
    `on_frame(envelope)` gets both kinds as they came, instead of those two.
    `on_close(closed)` fires exactly once.
    """
    options: dict[str, Any] = {
        "additional_headers": {"Authorization": f"Bearer {token}"} if token else None,
        "open_timeout": timeout,
        "close_timeout": 1,
        "max_size": MAX_REPLY_BYTES,
        "compression": None,  # Codex drops a handshake that offers it
        "ping_interval": None,  # a busy or suspended server is not a dead one
        "proxy": None,  # a proxy would be handed the token
    }
    try:
        if url.startswith("unix://"):
            socket = await unix_connect(url.removeprefix("unix://"), "ws://localhost/", **options)
        else:
            socket = await connect(url, **options)
    except InvalidStatus as refusal:
        status, body = refusal.response.status_code, refusal.response.body.decode(errors="replace").strip()
        raise DialError(f"{url} refused the connection with HTTP {status}: {body[:200]}", status) from None
    except TimeoutError:
        raise DialError(f"{url} did not answer within {timeout} s") from None
    except (OSError, ValueError, WebSocketException) as error:
        raise DialError(f"cannot connect to {url}: {error}") from error
    return Client(socket, on_notify, on_request, on_frame, on_close)


class Client:
    """One connection, made by `dial`. Any number of tasks on its event loop may use it at once."""

    def __init__(
        self,
        socket: ClientConnection,
        on_notify: OnNotify | None,
        on_request: OnRequest | None,
        on_frame: OnFrame | None,
        on_close: OnClose | None,
    ) -> None:
        self.on_notify, self.on_request, self.on_frame, self.on_close = (
            on_notify,
            on_request,
            on_frame,
            on_close,
        )
        self._socket = socket
        self._ids = itertools.count(1)
        self._waiters: dict[RequestId, asyncio.Future[Any]] = {}
        self._write_lock = asyncio.Lock()
        self._closed: Closed | None = None
        self._reader = asyncio.create_task(self._read())

    @property
    def done(self) -> "asyncio.Future[Closed]":
        """Await this for the end of the connection; it gives the reason."""
        return asyncio.shield(self._reader)

    async def initialize(self, name: str, version: str, *, experimental: bool = False, mute: Sequence[str] = ()) -> Any:
        """Do the handshake that must come first. `mute` names notifications that are not wanted."""
        capabilities = {"experimentalApi": experimental, "optOutNotificationMethods": list(mute)}
        params = {"clientInfo": {"name": name, "version": version}, "capabilities": capabilities}
        result = await self.call("initialize", params)
        await self.notify("initialized")
        return result

    async def call(
        self,
        method: str,
        params: object = None,
        *,
        before_write: Callable[[], object] | None = None,
        after_write: Callable[[], object] | None = None,
    ) -> Any:
        """Send a request and return its result. Raises `RpcError` or `Closed`; cancel it to stop waiting.

        `before_write` runs under the write lock, so no other frame comes between it and this request.
        It must not use the client. If it raises, nothing is written. Otherwise `after_write` runs
        straight after the attempt to write, whether that worked or not.
        """
        request_id = next(self._ids)
        frame = envelope.request(request_id, method, params)
        waiter = self._waiters[request_id] = asyncio.get_running_loop().create_future()
        try:
            await self._write(frame, before_write, after_write)
            return await waiter
        finally:
            del self._waiters[request_id]
            if waiter.done() and not waiter.cancelled():
                waiter.exception()  # a failed write has reported the close already

    async def notify(self, method: str, params: object = None) -> None:
        head = {"method": method}
        await self._write(envelope.encode(head if params is None else head | {"params": params}))

    async def respond(self, request_id: RequestId, result: object) -> None:
        """Answer one of the server's requests."""
        await self._write(envelope.reply(request_id, result))

    async def respond_error(self, request_id: RequestId, error: RpcError | None = None) -> None:
        """Refuse one of the server's requests; by default as an unknown method."""
        await self._write(envelope.error_reply(request_id, error or RpcError(METHOD_NOT_FOUND, "Method not found")))

    async def close(self) -> None:
        """Close the connection. Calls that still wait raise `Closed`. Closing twice does no harm."""
        self._end(Closed("closed by this client", close_codes.NORMAL))
        await self._socket.close()
        await self.done

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def _write(
        self,
        frame: bytes,
        before: Callable[[], object] | None = None,
        after: Callable[[], object] | None = None,
    ) -> None:
        async with self._write_lock:
            if self._closed:
                raise Closed(self._closed.reason, self._closed.code)
            if before:
                before()
            try:
                await self._socket.send(frame, text=True)
            except ConnectionClosed as error:
                raise _reason_of(error) from None
            finally:
                if after:
                    after()

    async def _read(self) -> Closed:
        try:
            while True:
                # Decoding here is what tells text frames from binary ones, which are ignored.
                if isinstance(frame := await self._socket.recv(), str) and not self._closed:
                    self._dispatch(frame)
        except ConnectionClosed as error:
            return self._end(_reason_of(error))
        except Exception as error:
            closed = Closed(f"a callback raised {error!r}", close_codes.INTERNAL_ERROR)
            closed.__cause__ = error
            self._end(closed)
            await self._socket.close(closed.code)
            return closed

    def _dispatch(self, frame: str) -> None:
        message = None
        with suppress(*envelope.UNREADABLE):
            message = msgspec.json.decode(frame)
        if not isinstance(message, dict):
            return
        message_id, method = message.get("id"), message.get("method")
        if method is None:
            waiter = self._waiters.get(message_id) if isinstance(message_id, int | str) else None
            if waiter and not waiter.done():
                if message.get("error") is not None:
                    waiter.set_exception(error_from_wire(message["error"]))
                else:
                    waiter.set_result(message.get("result"))
        elif self.on_frame:
            self.on_frame(message)
        elif message_id is None:
            if self.on_notify:
                self.on_notify(method, message.get("params"))
        elif self.on_request:
            self.on_request(message_id, method, message.get("params"))

    def _end(self, closed: Closed) -> Closed:
        if self._closed is None:
            self._closed = closed
            for waiter in self._waiters.values():
                if not waiter.done():
                    waiter.set_exception(Closed(closed.reason, closed.code))
            if self.on_close:
                asyncio.get_running_loop().call_soon(self.on_close, closed)
        return self._closed


def _reason_of(error: ConnectionClosed) -> Closed:
    if close := error.rcvd or error.sent:
        return Closed(close.reason or f"the connection was closed with code {close.code}", close.code)
    return Closed("the connection was lost", close_codes.ABNORMAL)
