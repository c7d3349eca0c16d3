"""One client, one of its requests, and notifications to several clients."""

import logging
from collections.abc import Awaitable, Callable, Iterable

from msgspec import Raw

from senpid.errors import SenpidError
from senpid.protocol import envelope
from senpid.protocol.envelope import Frame, RequestId
from senpid.protocol.errors import INTERNAL_ERROR, RpcError
from senpid.protocol.types import Json

log = logging.getLogger(__name__)

Result = Json | bytearray  # the latter is the whole frame, already encoded

# A handler returns its result; or an awaitable of it, if it has to wait; or None, if it has
# arranged for `Call.reply` to be called. What it does before it returns happens in request order.
Outcome = Result | Awaitable[Result] | None

_EXPERIMENTAL_NOTIFICATIONS = frozenset({"thread/settings/updated", "thread/queue/changed"})


class Connection:
    def __init__(self, send: Callable[[Frame], None]) -> None:
        self.send = send
        self.name: str | None = None  # set by `initialize`
        self.experimental = False
        self.muted: frozenset[str] = frozenset()
        self.in_flight = 0
        self.is_open = True

    def initialize(self, name: str, experimental: bool, muted: frozenset[str]) -> None:
        self.name = name
        self.experimental = experimental
        self.muted = muted if experimental else muted | _EXPERIMENTAL_NOTIFICATIONS


Clients = dict[Connection, None]  # a set that keeps its order


class Call:
    """One request, which gets exactly one reply. `on_answer` is given the size of the two together."""

    def __init__(
        self,
        client: Connection,
        everyone: Clients,
        request_id: RequestId,
        method: str,
        params: Raw,
        on_answer: Callable[[int], None],
    ) -> None:
        self.client = client
        self.method = method
        self.params = params
        self.id = request_id
        self._everyone = everyone
        self._on_answer = on_answer
        self._afterwards: list[Callable[[], object]] = []
        self._answered = False
        client.in_flight += 1

    def afterwards(self, action: Callable[[], object]) -> None:
        """Run `action` straight after a successful reply, before anything else can happen."""
        self._afterwards.append(action)

    def announce(self, method: str, params: Json) -> None:
        """Notify every client, after the reply."""
        self.afterwards(lambda: notify(self._everyone, method, params))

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
        self._on_answer(len(frame) + len(self.params))


def notify(recipients: Iterable[Connection], method: str, params: Json) -> None:
    """Encodes once, and not at all if nobody listens."""
    frame = None
    for client in tuple(recipients):  # a client that cannot keep up may be dropped by `send`
        if method not in client.muted:
            frame = frame or envelope.notification(method, params)
            client.send(frame)
