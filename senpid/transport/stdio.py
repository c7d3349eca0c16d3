"""A link over this process's stdin and stdout: one JSON object a line."""

import asyncio
import os
import shutil
import stat
import threading
from collections.abc import Callable
from contextlib import suppress

from senpid.protocol import envelope
from senpid.protocol.envelope import Frame
from senpid.protocol.errors import INVALID_REQUEST, RpcError
from senpid.protocol.limits import MAX_REQUEST_BYTES, MIB
from senpid.transport.link import Link, Peer

_BOM = b"\xef\xbb\xbf"


class StdioLink(Link):
    """`on_eof` fires when stdin ends. It closes the link, unless it is set to do something else."""

    def __init__(self) -> None:
        super().__init__(Peer("stdio", os.getppid()))
        self.on_eof: Callable[[], None] = self.close

    def send(self, frame: Frame) -> None:
        if not self.closed:
            # A raw line end in JSON can only be white space between tokens.
            self._write(bytes(frame).replace(b"\n", b" ") + b"\n")


class _Lines(asyncio.Protocol):
    def __init__(self, link: StdioLink) -> None:
        self._link = link
        self._partial: bytearray | None = bytearray()  # None while the rest of a long line is skipped

    def data_received(self, data: bytes) -> None:
        *ends, start = data.split(b"\n")
        for end in ends:
            self._add(end)
            self._deliver()
        self._add(start)

    def _add(self, data: bytes) -> None:
        if self._partial is None:
            return
        self._partial += data
        if len(self._partial) > MAX_REQUEST_BYTES:
            self._partial = None
            refusal = f"Invalid request: a message may have at most {MAX_REQUEST_BYTES // MIB} MiB"
            self._link.send(envelope.error_reply(None, RpcError(INVALID_REQUEST, refusal)))

    def _deliver(self) -> None:
        line, self._partial = self._partial, bytearray()
        if line and not line.isspace() and not self._link.closed:
            self._link.on_frame(line[len(_BOM) :] if line.startswith(_BOM) else line)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deliver()
        self._link.on_eof()


def _copy_in_thread(source: int, target: int, *, daemon: bool) -> None:
    def copy() -> None:
        with suppress(OSError), open(source, "rb", buffering=0) as reader, open(target, "wb", 0) as writer:
            shutil.copyfileobj(reader, writer)

    threading.Thread(target=copy, daemon=daemon).start()


def _as_pipe(descriptor: int, *, reading: bool) -> int:
    """The event loop cannot watch a file, and would leave a terminal non-blocking: those get a thread."""
    if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        return os.dup(descriptor)
    read_end, write_end = os.pipe()
    if reading:
        _copy_in_thread(os.dup(descriptor), write_end, daemon=True)
        return read_end
    _copy_in_thread(read_end, os.dup(descriptor), daemon=False)
    return write_end


async def open_stdio(on_link: Callable[[StdioLink], None]) -> StdioLink:
    """Serve stdin and stdout. `on_link` sets the callbacks before the first line is read.

    Close the link and await `finished` before the process exits, or its last lines may be lost.
    """
    loop = asyncio.get_running_loop()
    link = StdioLink()
    await loop.connect_write_pipe(lambda: link, os.fdopen(_as_pipe(1, reading=False), "wb", 0))
    on_link(link)
    await loop.connect_read_pipe(lambda: _Lines(link), os.fdopen(_as_pipe(0, reading=True), "rb", 0))
    return link
