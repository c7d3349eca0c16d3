"""One client: its requests in, and its replies and notifications out."""

import functools
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import Raw

from senpid.errors import SenpidError
from senpid.protocol import envelope
from senpid.protocol.envelope import Frame, Json, RequestId
from senpid.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, OVERLOADED, RpcError
from senpid.protocol.limits import MAX_REQUESTS_IN_FLIGHT
from senpid.server.errors import invalid, refusal
from senpid.server.params import Params

if TYPE_CHECKING:
    from senpid.server.app import App

log = logging.getLogger(__name__)

Result = Json | bytearray  # the latter is the whole frame, already encoded

# A handler returns its result; or an awaitable of it, if it has to wait; or None, if it has
# arranged for `Call.reply` to be called. What it does before it returns happens in request order.
Outcome = Result | Awaitable[Result] | None

_EXPERIMENTAL_NOTIFICATIONS = frozenset({"thread/settings/updated"})


class Method(NamedTuple):
    handler: Callable[["Call", Any], Outcome]
    params: type[Params] = Params
    experimental: bool = False


@functools.cache
def _decoder(params: type[Params]) -> Callable[[Raw | bytes], Params | None]:
    return msgspec.json.Decoder(params | None).decode


class Connection:
    def __init__(self, app: "App", methods: Mapping[str, Method], send: Callable[[Frame], None]) -> None:
        self.app = app
        self.send = send
        self.name: str | None = None  # set by `initialize`
        self.experimental = False
        self.muted: frozenset[str] = frozenset()
        self.in_flight = 0
        self.is_open = True
        self._methods = methods

    def initialize(self, name: str, experimental: bool, muted: frozenset[str]) -> None:
        self.name = name
        self.experimental = experimental
        self.muted = muted if experimental else muted | _EXPERIMENTAL_NOTIFICATIONS

    def receive(self, frame: Frame) -> None:
        try:
            message = envelope.parse(frame)
        except RpcError as error:
            self.send(envelope.error_reply(None, error))
            return
        if message.id is None:
            return  # the only notification that a client has is `initialized`, which changes nothing
        if message.method is None:
            self.app.approvals.answer(self, message.id, envelope.members(message.result))
            return
        call = Call(self, message.id, message.method, message.params)
        try:
            envelope.check_nesting(frame)
            outcome = self._dispatch(call)
            if isinstance(outcome, dict | bytearray):
                call.reply(outcome)
            elif outcome is not None:
                self.app.spawn(call.reply_later(outcome))
        except Exception as error:
            call.fail(error)

    def _dispatch(self, call: "Call") -> Outcome:
        if self.name is None and call.method != "initialize":
            raise refusal("Not initialized")
        if self.app.stopping:
            raise RpcError(OVERLOADED, "The app-server is stopping; retry later")
        method = self._methods.get(call.method)
        if method is None:
            raise RpcError(METHOD_NOT_FOUND, "Method not found")
        if self.in_flight > MAX_REQUESTS_IN_FLIGHT:
            message = f"Server overloaded; retry later: {MAX_REQUESTS_IN_FLIGHT} requests are in flight"
            raise RpcError(OVERLOADED, message)
        if method.experimental and not self.experimental:
            raise refusal(f"{call.method} requires experimentalApi capability")
        decode = _decoder(method.params)
        try:
            params = decode(call.params or b"null") or decode(b"{}")
        except envelope.UNREADABLE as error:
            raise invalid(str(error).replace("Object missing required field", "missing field")) from None
        if not self.experimental:
            for name in method.params.experimental:
                if getattr(params, name) is not None:
                    wire_name = next(f.encode_name for f in msgspec.structs.fields(method.params) if f.name == name)
                    raise refusal(f"{call.method}.{wire_name} requires experimentalApi capability")
        return method.handler(call, params)


class Call:
    """One request, which gets exactly one reply."""

    def __init__(self, client: Connection, request_id: RequestId, method: str, params: Raw) -> None:
        self.app = client.app
        self.client = client
        self.method = method
        self.params = params
        self.id = request_id
        self._afterwards: list[Callable[[], object]] = []
        self._answered = False
        client.in_flight += 1

    def afterwards(self, action: Callable[[], object]) -> None:
        """Run `action` straight after a successful reply, before anything else can happen."""
        self._afterwards.append(action)

    def announce(self, method: str, params: Json) -> None:
        """Notify every client, after the reply."""
        self.afterwards(lambda: notify(self.app.clients, method, params))

    def reply(self, result: Result) -> None:
        self._answer(result if isinstance(result, bytearray) else envelope.reply(self.id, result))
        while self._afterwards:
            self._afterwards.pop(0)()

    async def reply_later(self, outcome: Awaitable[Result]) -> None:
        try:
            self.reply(await outcome)
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self._afterwards.clear()
        if isinstance(error, SenpidError):
            error = RpcError(INTERNAL_ERROR, str(error))
        elif not isinstance(error, RpcError):
            log.error("%s failed", self.method, exc_info=error)
            error = RpcError(INTERNAL_ERROR, f"Internal error in {self.method}; see `senpid logs`")
        if not self._answered:
            self._answer(envelope.error_reply(self.id, error))

    def _answer(self, frame: Frame) -> None:
        self._answered = True
        self.client.in_flight -= 1
        self.client.send(frame)
        self.app.sent(len(frame) + len(self.params))


def notify(audience: Iterable[Connection], method: str, params: Json) -> None:
    """Encodes once, and not at all if nobody listens."""
    frame = None
    for client in tuple(audience):  # a client that cannot keep up may be dropped by `send`
        if method not in client.muted:
            frame = frame or envelope.notification(method, params)
            client.send(frame)
