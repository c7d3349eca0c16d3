"""From a client's frame to the handler of its method, or to the approval that it answers."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from senpid.protocol import envelope
from senpid.protocol.envelope import Frame
from senpid.protocol.errors import METHOD_NOT_FOUND, OVERLOADED, RpcError
from senpid.protocol.limits import MAX_REQUESTS_IN_FLIGHT
from senpid.server import codex_ui
from senpid.server.approvals import Approvals
from senpid.server.connection import Call, Clients, Connection, Outcome
from senpid.server.errors import invalid, refusal
from senpid.server.params import Params
from senpid.server.tasks import Tasks


class Method(NamedTuple):
    handler: Callable[[Call, Any], Outcome]
    params: type[Params] = Params
    experimental: bool = False


@functools.cache
def _decoder(params: type[Params]) -> Callable[[Raw | bytes], Params | None]:
    return msgspec.json.Decoder(params | None).decode


class Dispatcher:
    def __init__(
        self,
        methods: Mapping[str, Method],
        clients: Clients,
        approvals: Approvals,
        tasks: Tasks,
        on_answer: Callable[[int], None],
    ) -> None:
        self.stopping = False
        self._methods = methods
        self._clients = clients
        self._approvals = approvals
        self._tasks = tasks
        self._on_answer = on_answer

    def receive(self, client: Connection, frame: Frame) -> None:
        try:
            message = envelope.parse(frame)
        except RpcError as error:
            client.send(envelope.error_reply(None, error))
            return
        if message.id is None:
            return  # the only notification that a client has is `initialized`, which changes nothing
        if message.method is None:
            self._approvals.answer(client, message.id, envelope.members(message.result))
            return
        call = Call(client, self._clients, message.id, message.method, message.params, self._on_answer)
        try:
            envelope.check_nesting(frame)
            outcome = self._dispatch(call)
            if isinstance(outcome, dict | bytearray):
                call.reply(outcome)
            elif outcome is not None:
                self._tasks.spawn(call.reply_later(outcome))
        except Exception as error:
            call.fail(error)

    def _dispatch(self, call: Call) -> Outcome:
        client = call.client
        if client.name is None and call.method != "initialize":
            raise refusal("Not initialized")
        if self.stopping:
            raise RpcError(OVERLOADED, "The app-server is stopping; retry later")
        method = self._methods.get(call.method)
        if method is None:
            codex_ui.warn(client, codex_ui.LACKING.get(call.method))
            raise RpcError(METHOD_NOT_FOUND, "Method not found")
        if client.in_flight > MAX_REQUESTS_IN_FLIGHT:
            message = f"Server overloaded; retry later: {MAX_REQUESTS_IN_FLIGHT} requests are in flight"
            raise RpcError(OVERLOADED, message)
        if method.experimental and not client.experimental:
            raise refusal(f"{call.method} requires experimentalApi capability")
        decode = _decoder(method.params)
        try:
            params = decode(call.params or b"null") or decode(b"{}")
        except envelope.UNREADABLE as error:
            raise invalid(str(error).replace("Object missing required field", "missing field")) from None
        if not client.experimental:
            for name in method.params.experimental:
                if getattr(params, name) is not None:
                    wire_name = next(f.encode_name for f in msgspec.structs.fields(method.params) if f.name == name)
                    raise refusal(f"{call.method}.{wire_name} requires experimentalApi capability")
        return method.handler(call, params)
