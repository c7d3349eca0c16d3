"""JSON-RPC with one agent process.

Silence does not show that an agent hangs, since it may be running a long command. So a silent agent is sent a
request that it does not know, which ACP tells it to refuse. It has hung if not even that gets a reply. Some agents
ignore such requests, so this is done only to one that has answered the first, which is sent as it starts.
"""

import asyncio
import itertools
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from senpid.acp.presets import Program
from senpid.acp.process import MAX_LINE_BYTES, AgentProcess
from senpid.agent.host import TurnFailure
from senpid.agent.text import mended
from senpid.instance.durations import format_duration
from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, RequestId
from senpid.protocol.errors import METHOD_NOT_FOUND, RpcError, error_from_wire
from senpid.protocol.limits import MIB
from senpid.protocol.types import Json

T = TypeVar("T")

_PING = "_senpid/ping"
_INVALID_PARAMS = -32602


class Connection:
    """`on_message` gets the agent's requests and notifications, and returns whether it knows the method.

    A request's future fails with RpcError if the agent refuses it, and with TurnFailure if the agent has failed.
    """

    def __init__(self, program: Program, on_message: Callable[[Envelope], bool]) -> None:
        self.process = AgentProcess(self._receive, self.fail)
        self.failure: TurnFailure | None = None
        self.on_failure: Callable[[], None] = lambda: None
        self.printed_noise = False
        self._program, self._on_message = program, on_message
        self._ids = itertools.count(1)
        self._pending: dict[RequestId, tuple[str, Callable[[Raw], Any], asyncio.Future[Any]]] = {}
        self._open_requests: set[RequestId] = set()  # the agent's
        self._heard_at = time.monotonic()
        self._answers_pings = False

    def _send(self, **message: object) -> None:
        self.process.send(envelope.encode({"jsonrpc": "2.0"} | message))

    def notify(self, method: str, params: Json) -> None:
        self._send(method=method, params=params)

    def respond(self, request_id: RequestId, **outcome: Json) -> None:
        """With a `result` or an `error`."""
        self._open_requests.discard(request_id)
        self._heard_at = time.monotonic()
        self._send(id=request_id, **outcome)

    def request(self, method: str, params: Json, read: Callable[[Raw], T]) -> asyncio.Future[T]:
        """`read` runs as the reply arrives, and so before any notification that follows it."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        future.add_done_callback(lambda _: future.cancelled() or future.exception())  # nobody may wait for it
        if self.failure:
            future.set_exception(self.failure)
        else:
            self._pending[request_id := next(self._ids)] = method, read, future
            self._send(id=request_id, method=method, params=params)
        return future

    async def call(self, method: str, params: Json, read: Callable[[Raw], T]) -> T:
        """A request that takes the agent no work to speak of."""
        seconds = self._program.start_seconds
        reply = self.request(method, params, read)
        await asyncio.wait([reply], timeout=None if seconds == math.inf else seconds)
        if not reply.done():
            hint = "check that the command starts an ACP agent; if it is only slow, raise start_timeout"
            self.fail(f"did not answer `{method}` in {format_duration(seconds)}", hint)
        return reply.result()

    def ping(self) -> None:
        self.request(_PING, {}, bytes)

    async def watch(self, reply: asyncio.Future[T]) -> T:
        """Wait for a reply for as long as the agent shows that it is alive."""
        limit, self._heard_at = self._program.hang_seconds, time.monotonic()
        silent_quarters = 0  # counted, so that a pause of our own does not look like the agent's silence
        while not reply.done():
            heard_at = self._heard_at
            await asyncio.wait([reply], timeout=None if limit == math.inf else limit / 4)
            is_silent = self._heard_at == heard_at and self._answers_pings and not self._open_requests
            silent_quarters = silent_quarters + 1 if is_silent else 0
            if silent_quarters == 1:
                self.ping()
            elif silent_quarters == 5:
                self.fail(f"hung: it answered nothing for {format_duration(limit)}, so senpid stopped it")
        return reply.result()

    def fail(self, what: str, hint: str | None = None) -> None:
        """End the agent, and every request with it. `what` completes a sentence about the agent."""
        if self.failure is None:
            self.failure = TurnFailure("other", f"{self._program.name} {what}{self.process.last_words}", hint)
            self.process.end(at_once=True)
            pending, self._pending = self._pending, {}
            for _, _, future in pending.values():
                if not future.done():
                    future.set_exception(self.failure)
            self.on_failure()

    def _receive(self, line: Frame | None) -> None:
        if self.failure:
            return
        if line is None:
            self.fail(f"sent a message of more than {MAX_LINE_BYTES // MIB} MiB")
            return
        message = _message_in(mended(line))
        if message is None:
            self.printed_noise = True
            self.process.keep(line)
            return
        self._heard_at = time.monotonic()
        if message.method is None:
            self._take_reply(message)
            return
        if message.id is not None:
            self._open_requests.add(message.id)
        try:
            error = None if self._on_message(message) else RpcError(METHOD_NOT_FOUND, "Method not found")
        except envelope.UNREADABLE as fault:
            self.printed_noise = True
            error = RpcError(_INVALID_PARAMS, f"Invalid params: {fault}")
        if error and message.id is not None:
            self.respond(message.id, error=error.to_wire())

    def _take_reply(self, message: Envelope) -> None:
        if message.id not in self._pending:
            return
        method, read, future = self._pending[message.id]
        self._answers_pings |= method == _PING
        try:
            outcome = error_from_wire(envelope.members(message.error)) if message.failed else read(message.result)
        except envelope.UNREADABLE as fault:
            self.fail(f"answered `{method}` with something that is not ACP: {fault}")
            return
        self._pending.pop(message.id, None)
        if not future.done():
            future.set_exception(outcome) if isinstance(outcome, RpcError) else future.set_result(outcome)


def reader(kind: type[T]) -> Callable[[Raw], T]:
    return msgspec.json.Decoder(kind).decode


def _message_in(line: Frame) -> Envelope | None:
    """None for noise. Noise without a line end of its own, such as a progress mark, is cut off the message."""
    for start in dict.fromkeys((0, max(line.find(b'{"'), 0))):
        try:
            message = envelope.parse(line[start:] if start else line)
        except RpcError:
            continue
        if message.method is not None or message.result or message.error:
            return message
    return None
