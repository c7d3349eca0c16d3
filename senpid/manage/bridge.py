"""JSON lines on stdin and stdout, as one client of an instance."""

import asyncio
import os
import pwd
from collections import Counter
from contextlib import suppress

import msgspec

from senpid.errors import SenpidError
from senpid.instance.paths import Instance
from senpid.manage import control
from senpid.manage.overrides import beneath, caller_environment
from senpid.manage.status import PATIENCE_SECONDS
from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, Json, RequestId
from senpid.protocol.errors import INVALID_REQUEST, RpcError
from senpid.transport.stdio import StdioLink, open_stdio
from senpid.transport.websocket import DialledLink

_SANDBOX_KEYS = {"sandbox_mode", "sandbox_workspace_write", "default_permissions", "permissions"}


class Bridge:
    _client: StdioLink

    def __init__(self, instance: Instance, overrides: Json) -> None:
        self._instance, self._overrides = instance, overrides
        environment = {key: value for key, value in caller_environment().items() if value.isprintable()}
        self._start_overrides = beneath(environment, overrides)
        self._owed: Counter[RequestId] = Counter()
        self._input_ended = self._overflowed = False
        self._server = DialledLink(instance.socket)

    async def run(self) -> None:
        """Returns once stdin has ended and its requests are answered, or nobody reads stdout."""
        await open_stdio(self._connect)
        await asyncio.wait([self._client.finished, self._server.finished], return_when=asyncio.FIRST_COMPLETED)
        dropped = not self._client.closed
        self._client.close()
        self._server.close()
        await asyncio.wait([self._client.finished, self._server.finished])
        if self._overflowed:
            raise SenpidError("messages were dropped, because stdout was not read", "read it while you write")
        if dropped:
            hint = f"see {self._instance.command('status')}"
            raise SenpidError(f"instance {self._instance.name} closed the connection", hint)

    def _connect(self, client: StdioLink) -> None:
        self._client = client
        client.on_frame, client.on_eof = self._from_client, self._end_input
        self._server.on_frame = self._from_server

    def _from_client(self, frame: Frame) -> None:
        request_id = None
        try:
            message = envelope.parse(frame)
            if message.method is not None and message.id is not None:
                request_id = message.id
                frame = self._with_overrides(frame, message)
                self._owed[request_id] += 1
        except RpcError as error:
            self._client.send(envelope.error_reply(request_id, error))
        else:
            self._server.send(frame)

    def _from_server(self, frame: Frame) -> None:
        was_open = not self._client.closed
        self._client.send(frame)
        if was_open and self._client.closed:
            self._overflowed = True
            self._server.close()
        if self._owed:
            with suppress(RpcError):
                message = envelope.parse(frame)
                if message.method is None and message.id in self._owed:
                    assert message.id is not None
                    self._settle(message.id)

    def _settle(self, request_id: RequestId) -> None:
        self._owed[request_id] -= 1
        if not self._owed[request_id]:
            del self._owed[request_id]
        if self._input_ended:
            self._end_input()

    def _end_input(self) -> None:
        self._input_ended = True
        if not self._owed:
            self._client.close()

    def _with_overrides(self, frame: Frame, request: Envelope) -> Frame:
        """Raises RpcError where the server would go on without them."""
        method = request.method
        ours = self._start_overrides if method == "thread/start" else self._overrides
        if not ours or method not in ("thread/start", "thread/resume", "thread/fork", "command/exec"):
            return frame
        params = _params_of(frame, request)
        if method == "command/exec":
            stated = params.get("sandboxPolicy") or params.get("permissionProfile")
            if not stated and _SANDBOX_KEYS & ours.keys():
                raise RpcError(INVALID_REQUEST, "--config cannot set the sandbox of command/exec: give sandboxPolicy")
            return frame
        if method == "thread/resume" and self._is_in_other_hands(params.get("threadId")):
            raise RpcError(INVALID_REQUEST, "--config cannot be applied to a thread that is busy or open elsewhere")
        theirs = params.get("config") or {}
        if not isinstance(theirs, dict):
            return frame  # for the server to refuse
        return envelope.amended(frame, params=params | {"config": beneath(ours, theirs)})

    def _is_in_other_hands(self, thread_id: object) -> bool:
        try:
            found = control.send(self._instance, "status", patience=PATIENCE_SECONDS, verbose=True)
        except SenpidError as error:
            raise RpcError(INVALID_REQUEST, f"--config cannot be applied: {error}") from None
        watchers = [client["pid"] for client in found["connections"] if thread_id in client["threads"]]
        is_busy = any(thread["id"] == thread_id for thread in found["busy_threads"])
        return os.getpid() not in watchers and (bool(watchers) or is_busy)


def _params_of(frame: Frame, request: Envelope) -> Json:
    envelope.check_nesting(frame)
    try:
        return msgspec.json.decode(request.params or b"null", type=Json | None) or {}
    except envelope.UNREADABLE as error:
        raise RpcError(INVALID_REQUEST, f"Invalid request: params: {error}") from None


def bridge(instance: Instance, overrides: Json) -> None:
    if "SSH_CONNECTION" in os.environ and os.path.realpath(".") == os.path.realpath(pwd.getpwuid(os.getuid()).pw_dir):
        os.chdir("/")  # nobody chose that folder, and a thread that names none would get all of it to write in

    async def run() -> None:
        await Bridge(instance, overrides).run()

    asyncio.run(run())
