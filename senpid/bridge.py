"""JSON lines on stdin and stdout, as one client of an instance.

Both sides speak lines, so this is nearly a copy of bytes. Each direction has a thread that blocks on its
reads and writes: a side that stops reading holds up only what is meant for it, and the instance does the
queueing. The bridge looks inside a message for two reasons: to add config overrides to a request, and to
know which replies it still owes when stdin ends.
"""

import json
import os
import pwd
import queue
import select
import socket
import stat
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import msgspec

from senpid.errors import SenpidError, describe
from senpid.instance.paths import Instance
from senpid.jobs.config_flags import is_in_other_hands
from senpid.jobs.dial import closed_by, dial
from senpid.manage import instances
from senpid.progress import Progress
from senpid.protocol import close_codes, envelope
from senpid.protocol.envelope import Envelope, Frame, RequestId
from senpid.protocol.errors import INVALID_REQUEST, RpcError
from senpid.protocol.limits import MAX_REPLY_BYTES
from senpid.protocol.overrides import beneath
from senpid.protocol.types import Json
from senpid.transport.lines import GOODBYE_START, TOO_LONG, LineReader

_READ_BYTES = 64 * 1024
_SANDBOX_KEYS = {"sandbox_mode", "sandbox_workspace_write", "default_permissions", "permissions"}


class Bridge:
    def __init__(self, instance: Instance, server: socket.socket, overrides: Json) -> None:
        self._instance, self._server, self._overrides = instance, server, overrides
        self._owed: Counter[RequestId] = Counter()
        self._input_ended = False
        self._owed_lock, self._stdout_lock = threading.Lock(), threading.Lock()
        self._ending: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def run(self) -> None:
        """Returns once stdin has ended and its requests are answered, or nobody reads stdout."""
        for copy in (self._copy_stdin, self._copy_replies):
            threading.Thread(target=self._guarded, args=(copy,), daemon=True).start()
        if failure := self._ending.get():
            raise failure

    def _guarded(self, copy: Callable[[], None]) -> None:
        try:
            copy()
        except BrokenPipeError:
            self._ending.put(None)  # the client has gone
        except Exception as error:
            self._ending.put(error)

    def _copy_stdin(self) -> None:
        reader = LineReader()
        while data := _read_stdin():
            self._from_client(reader.feed(data))
        self._from_client(reader.feed(b"\n"))  # a file's last line may lack its end
        with self._owed_lock:
            self._input_ended = True
        self._end_if_settled()

    def _from_client(self, lines: list[Frame | None]) -> None:
        passed = []
        for line in lines:
            request_id = None
            try:
                if line is None:
                    raise TOO_LONG
                message = envelope.parse(line)
                if message.method is not None and message.id is not None:
                    request_id = message.id
                    line = self._with_overrides(line, message)
                    with self._owed_lock:
                        self._owed[request_id] += 1
                passed.append(line)
            except RpcError as error:
                self._print([envelope.error_reply(request_id, error)])
        if passed:
            with suppress(OSError):  # the other thread reads why the instance has gone
                self._server.sendall(b"\n".join([*passed, b""]))

    def _copy_replies(self) -> None:
        reader = LineReader(MAX_REPLY_BYTES)
        # The writing end of a pipe turns readable when its reader goes.
        watched = [self._server.fileno(), *([1] if stat.S_ISFIFO(os.fstat(1).st_mode) else [])]
        while 1 not in select.select(watched, [], [])[0]:
            data = b""
            with suppress(ConnectionError):
                data = self._server.recv(_READ_BYTES)
            if not data:
                raise closed_by(self._instance, None)
            if lines := [line for line in reader.feed(data) if line]:
                self._from_server(lines)
        raise BrokenPipeError

    def _from_server(self, lines: list[Frame]) -> None:
        goodbye = json.loads(lines.pop())["params"] if lines[-1].startswith(GOODBYE_START) else None
        self._print(lines)
        if self._owed:
            self._settle(lines)
        if goodbye and goodbye["code"] == close_codes.TRY_AGAIN_LATER and "stopped reading" in goodbye["reason"]:
            raise SenpidError("messages were dropped, because stdout was not read", "read it while you write")
        if goodbye:
            raise closed_by(self._instance, goodbye["reason"])

    def _settle(self, lines: list[Frame]) -> None:
        for line in lines:
            with suppress(RpcError), self._owed_lock:
                message = envelope.parse(line)
                if message.method is None and message.id is not None and message.id in self._owed:
                    self._owed[message.id] -= 1
                    if not self._owed[message.id]:
                        del self._owed[message.id]
        self._end_if_settled()

    def _end_if_settled(self) -> None:
        with self._owed_lock:
            is_settled = self._input_ended and not self._owed
        if is_settled:
            self._stdout_lock.acquire()  # for good, so that the exit cuts no line in half
            self._ending.put(None)

    def _print(self, lines: list[Frame]) -> None:
        rest = memoryview(b"\n".join([*lines, b""]))
        with self._stdout_lock:
            while rest:
                try:
                    rest = rest[os.write(1, rest) :]
                except BlockingIOError:  # the parent shares a descriptor that it made non-blocking
                    select.select([], [1], [])
                except ConnectionError:
                    raise BrokenPipeError from None
                except OSError as error:
                    raise SenpidError(f"cannot write to stdout: {describe(error)}") from None

    def _with_overrides(self, frame: Frame, request: Envelope) -> Frame:
        """Raises RpcError where the server would go on without them."""
        method, ours = request.method, self._overrides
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
            return is_in_other_hands(self._instance, thread_id)
        except SenpidError as error:
            raise RpcError(INVALID_REQUEST, f"--config cannot be applied: {error}") from None


def _read_stdin() -> bytes:
    while True:
        try:
            return os.read(0, _READ_BYTES)
        except BlockingIOError:
            select.select([0], [], [])
        except ConnectionError:
            return b""


def _params_of(frame: Frame, request: Envelope) -> Json:
    envelope.check_nesting(frame)
    try:
        return msgspec.json.decode(request.params or b"null", type=Json | None) or {}
    except envelope.UNREADABLE as error:
        raise RpcError(INVALID_REQUEST, f"Invalid request: params: {error}") from None


def bridge(instance: Instance, overrides: Json, progress: Progress) -> None:
    """Starts the instance if it is not running."""
    if sys.stdin is None or sys.stdout is None:
        raise SenpidError("stdin or stdout is closed", "the protocol needs both")
    if "SSH_CONNECTION" in os.environ and os.path.realpath(".") == os.path.realpath(pwd.getpwuid(os.getuid()).pw_dir):
        instances.url_of_started(instance, progress)  # first, as its settings may name relative paths
        os.chdir("/")  # nobody chose that folder, and a thread that names none would get all of it to write in
    Bridge(instance, dial(instance, progress, start=True), overrides).run()
