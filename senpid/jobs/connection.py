"""A blocking client of an instance, on `socket` and `json` alone. Programs with an event loop use `senpid.client`."""

import json
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

from senpid import __version__
from senpid.errors import SenpidError
from senpid.instance.paths import Instance
from senpid.jobs.dial import closed_by, dial
from senpid.progress import Progress, no_progress
from senpid.protocol.errors import METHOD_NOT_FOUND, RpcError, error_from_wire
from senpid.protocol.limits import MAX_REPLY_BYTES
from senpid.protocol.types import Json
from senpid.transport.lines import GOODBYE, LineReader

# Notifications that no command uses, and that can come in floods.
UNHEARD = (
    *("item/commandExecution/outputDelta", "item/fileChange/outputDelta", "item/plan/delta", "turn/diff/updated"),
    *("item/reasoning/summaryTextDelta", "item/reasoning/textDelta"),
)
TEXT_DELTA = "item/agentMessage/delta"
_READ_BYTES = 256 * 1024
_IN_FLIGHT = 32  # Codex is "overloaded" at about 120


class RequestFailed(SenpidError):
    """An error reply."""

    def __init__(self, error: RpcError) -> None:
        super().__init__(error.message)
        self.rpc_error = error


class Disconnected(SenpidError):
    """The instance has ended the connection."""


def result_of(reply: Json) -> Any:
    if reply.get("error") is not None:
        raise RequestFailed(error_from_wire(reply["error"]))
    return reply.get("result")


def is_reply(message: Json, request_id: int) -> bool:
    """A request that the instance could not read is refused with a null id."""
    return "method" not in message and message.get("id") in (request_id, None)


class Connection:
    """`call` waits for one reply. Whatever else arrives waits in `messages`, in order, for the caller to take.

    To wait for more than the instance, `select` on the connection, and call `read` when it is readable.
    """

    def __init__(self, instance: Instance, sock: socket.socket) -> None:
        self.instance = instance
        self.messages: deque[Json] = deque()
        self.is_built_in = False  # whether the backend is senpid's own app-server
        self._socket = sock
        self._reader = LineReader(MAX_REPLY_BYTES)
        self._last_id = 0
        self._goodbye: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def call(self, method: str, params: object = None) -> Any:
        """Raises RequestFailed for an error reply, and Disconnected if the connection ends first."""
        request_id = self.request(method, params)
        while True:
            arrived = self._next_messages()
            reply = next((message for message in arrived if is_reply(message, request_id)), None)
            self.messages.extend(message for message in arrived if message is not reply)
            if reply is not None:
                return result_of(reply)

    def query(self, method: str, params: object = None) -> Any:
        """`call`, for a request that changes nothing. If the backend dies under it, the next one is asked."""
        try:
            return self.call(method, params)
        except RequestFailed as failure:
            if not failure.message.endswith("before it answered"):
                raise
        return self.call(method, params)

    def call_each(self, method: str, each_params: Sequence[Json]) -> list[Json]:
        """The reply to each of these requests, in order. Several are in flight at once."""
        first, replies = self._last_id + 1, dict[int, Json]()
        while len(replies) < len(each_params):
            for params in each_params[self._last_id + 1 - first : len(replies) + _IN_FLIGHT]:
                self.request(method, params)
            for message in self._next_messages():
                if "method" not in message and (message.get("id") or 0) >= first:
                    replies[message["id"]] = message
                else:
                    self.messages.append(message)
        return [replies[request_id] for request_id in sorted(replies)]

    def request(self, method: str, params: object = None) -> int:
        """Send a request without waiting, and return its id. The reply will be among `messages`."""
        self._last_id += 1
        self.send({"id": self._last_id, "method": method} | ({} if params is None else {"params": params}))
        return self._last_id

    def respond(self, request_id: object, result: Json) -> None:
        self.send({"id": request_id, "result": result})

    def refuse(self, request_id: object) -> None:
        """Answer a server request as an unknown method."""
        self.send({"id": request_id, "error": RpcError(METHOD_NOT_FOUND, "Method not found").to_wire()})

    def send(self, message: Json) -> None:
        # `default` is for the dates that TOML has, in a config.
        with suppress(ConnectionError):  # the next read tells why the instance has gone
            self._socket.sendall(json.dumps(message, ensure_ascii=False, default=str).encode(errors="replace") + b"\n")

    def read(self) -> None:
        """Wait for some bytes, and add the messages that they complete. Raises Disconnected at the end."""
        self.messages.extend(self._next_messages())

    def _next_messages(self) -> list[Json]:
        data = b""
        if self._goodbye is None:
            with suppress(ConnectionError):
                data = self._socket.recv(_READ_BYTES)
        if not data:
            closed = closed_by(self.instance, self._goodbye)
            raise Disconnected(closed.message, closed.hint)
        messages = [json.loads(line) for line in self._reader.feed(data) if line]
        if messages and messages[-1].get("method") == GOODBYE:
            self._goodbye = messages.pop()["params"]["reason"]
        return messages


def connect(
    instance: Instance,
    progress: Progress = no_progress,
    *,
    start: bool = False,
    mute: Sequence[str] = (),
    keep_environment: bool = False,
    observer: bool = False,
) -> Connection:
    """An initialized connection. `start` starts an instance that is not running. `mute` names notifications."""
    capabilities = {"experimentalApi": True, "optOutNotificationMethods": list(mute)}
    wishes = {name: True for name, wanted in (("observer", observer), ("keepEnvironment", keep_environment)) if wanted}
    hello = {
        "clientInfo": {"name": "senpid", "version": __version__},
        "capabilities": capabilities | ({"senpid": wishes} if wishes else {}),
    }
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(Connection(instance, dial(instance, progress, start=start)))
        connection.is_built_in = ") senpid/" in connection.query("initialize", hello).get("userAgent", "")
        on_failure.pop_all()
    connection.send({"method": "initialized"})
    return connection


def observe(instance: Instance) -> Connection:
    """A connection for a command that only looks: its requests do not put off the backend's sleep."""
    return connect(instance, mute=(*UNHEARD, TEXT_DELTA), observer=True)
