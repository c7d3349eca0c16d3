"""The control socket: one JSON line in, `progress` lines and then a `result` or `error` line out.

A newer CLI must always be able to inspect and stop an older supervisor, so `status` and `stop` never
change their meaning, and members that are not known are ignored.
"""

import asyncio
import json
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from senpid.errors import SenpidError, describe
from senpid.progress import Progress
from senpid.protocol.envelope import UNREADABLE
from senpid.protocol.limits import MAX_CONTROL_LINE_BYTES
from senpid.protocol.types import Json
from senpid.supervisor.conditions import once
from senpid.transport.sockets import BoundSocket

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 10.0
_FAREWELL_SECONDS = 1.0


class Command(msgspec.Struct):
    command: str
    timeout: float | None = None  # None waits for ever
    now: bool = False
    verbose: bool = False
    thread: str = ""
    flags: Json = {}
    python: str = ""  # that of the senpid to become
    reexecs: int | None = None  # how many the asker has seen, so that its command can be sent twice

    @property
    def seconds(self) -> float:
        return float("inf") if self.timeout is None else self.timeout


class ControlServer:
    def __init__(self, obey: Callable[[Command, Progress], Awaitable[Json]]) -> None:
        self._obey = obey
        self._bound: BoundSocket | None = None
        self._talks: set[asyncio.Task[None]] = set()

    @property
    def busy(self) -> bool:
        return bool(self._talks)

    def serve(self, bound: BoundSocket) -> None:
        if bound is not self._bound:
            self._stop_accepting()
            self._bound = bound
            asyncio.get_running_loop().add_reader(bound.socket, self._accept, bound)

    async def close(self) -> None:
        self._stop_accepting()
        if self._talks:
            await asyncio.wait(self._talks, timeout=_FAREWELL_SECONDS)

    def _stop_accepting(self) -> None:
        if self._bound:
            asyncio.get_running_loop().remove_reader(self._bound.socket)
            self._bound.close()

    def _accept(self, bound: BoundSocket) -> None:
        with suppress(OSError):
            talk = asyncio.create_task(self._talk(bound.socket.accept()[0]))
            self._talks.add(talk)
            talk.add_done_callback(self._talks.discard)

    async def _talk(self, sock: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=sock, limit=MAX_CONTROL_LINE_BYTES)

        def say(**line: object) -> None:
            if not writer.is_closing():
                writer.write(json.dumps(line).encode() + b"\n")

        try:
            line = await asyncio.wait_for(reader.readline(), _REQUEST_SECONDS)
            command = msgspec.json.decode(line, type=Command)
        except (*UNREADABLE, ValueError, OSError) as error:
            say(error=f"not a control command: {error}", hint='send one line such as {"command": "status"}')
        else:
            obeying = asyncio.create_task(self._answer(command, say))
            leaving = asyncio.create_task(_hang_up_of(reader))
            await asyncio.wait([obeying, leaving], return_when=asyncio.FIRST_COMPLETED)
            if command.command == "stop":  # Ctrl-C calls a stop off; other commands are seen through
                obeying.cancel()
            leaving.cancel()
            await asyncio.wait([obeying])
        writer.close()
        with suppress(OSError):
            await writer.wait_closed()

    async def _answer(self, command: Command, say: Callable[..., None]) -> None:
        try:
            say(result=await self._obey(command, once(lambda note: say(progress=note))))
        except SenpidError as error:
            say(error=error.message, hint=error.hint, exit_code=error.exit_code)
        except OSError as error:
            say(error=describe(error))
        except Exception as error:
            log.exception("%s failed", command.command)
            say(error=f"{command.command} failed inside the supervisor: {error!r}", hint="see `senpid logs`")


async def _hang_up_of(reader: asyncio.StreamReader) -> None:
    with suppress(OSError):
        while await reader.read(4096):
            pass
