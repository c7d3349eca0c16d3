"""One connection to the backend, shared by a client's requests and the relay's own."""

import itertools
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Protocol

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, Json, RequestId
from senpid.protocol.errors import RpcError, error_from_wire
from senpid.supervisor.relay.promise import Promise

WENT_AWAY = "the backend went away before it answered"


class Wire(Protocol):
    """What the relay needs of a connection. Neither method calls back before it returns."""

    on_frame: Callable[[Frame], None]
    on_close: Callable[[], None]

    def send(self, frame: Frame) -> None: ...

    def close(self, code: int = ..., reason: str = ...) -> None: ...


class BackendGone(Exception):
    """The connection ended before the backend answered the relay."""


@dataclass(slots=True)
class Call:
    """A client's request that waits for its reply."""

    id: RequestId
    method: str
    params: Json
    thread_id: str = ""
    is_poll: bool = False
    on_reply: "Callable[[Call, Envelope, Frame], None] | None" = None  # replaces plain delivery
    prelude: Callable[[], Coroutine[Any, None, Json]] | None = None  # gives its params, or refuses it by raising


class Upstream:
    def __init__(
        self,
        wire: Wire,
        on_message: Callable[[Envelope, Frame], None],
        on_reply: Callable[[Call, Envelope, Frame], None],
        on_lost: Callable[[], None],
    ) -> None:
        self.calls: dict[RequestId, Call] = {}
        self.open = True
        self.frames_heard = 0
        self._wire = wire
        self._paused: deque[Frame] | None = None
        self._on_message, self._on_reply, self._on_lost = on_message, on_reply, on_lost
        self._asked: dict[RequestId, Promise[Json]] = {}
        self._own_ids = (f"senpid-{number}" for number in itertools.count())
        wire.on_frame, wire.on_close = self._receive, self._lose

    def send(self, frame: Frame) -> None:
        self._wire.send(frame)

    def forward(self, call: Call, frame: Frame) -> None:
        """Send a client's request. It keeps its id, and so its bytes, unless that id is in use."""
        wire_id = call.id
        if wire_id in self.calls or wire_id in self._asked:
            wire_id = self._free_id()
            frame = envelope.amended(frame, id=wire_id)
        self.calls[wire_id] = call
        self._wire.send(frame)

    def ask(self, method: str, params: object) -> Promise[Json]:
        """A request of the relay's own. It fails with RpcError or BackendGone."""
        promise: Promise[Json] = Promise()
        if self.open:
            wire_id = self._free_id()
            self._asked[wire_id] = promise
            self._wire.send(envelope.request(wire_id, method, params))
        else:
            promise.reject(BackendGone())
        return promise

    async def try_ask(self, method: str, params: object) -> Json | None:
        """The same, with None for an error reply."""
        try:
            return await self.ask(method, params)
        except RpcError:
            return None

    def pause(self) -> None:
        """Keep what arrives until `resume`, so that a reply can be delayed without being overtaken."""
        self._paused = deque()

    def resume(self) -> None:
        waiting, self._paused = self._paused or deque(), None
        for frame in waiting:
            self._receive(frame)

    def close(self) -> None:
        """Stop listening. `calls` keeps the requests that got no reply."""
        self.open = False
        self._wire.close()
        while self._asked:
            self._asked.pop(next(iter(self._asked))).reject(BackendGone())

    def _free_id(self) -> str:
        return next(wire_id for wire_id in self._own_ids if wire_id not in self.calls)

    def _lose(self) -> None:
        if self.open:
            self.close()
            self._on_lost()

    def _receive(self, frame: Frame) -> None:
        if not self.open:
            return
        self.frames_heard += 1
        if self._paused is not None:
            self._paused.append(frame)
            return
        try:
            message = envelope.parse(frame)
        except RpcError:
            return
        if message.method is not None or message.id is None:
            self._on_message(message, frame)
        elif call := self.calls.pop(message.id, None):
            self._on_reply(call, message, frame if call.id == message.id else envelope.amended(frame, id=call.id))
        elif promise := self._asked.pop(message.id, None):
            if message.failed:
                promise.reject(error_from_wire(envelope.members(message.error)))
            else:
                promise.resolve(envelope.members(message.result))
