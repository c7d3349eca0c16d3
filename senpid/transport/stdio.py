"""A link over this process's stdin and stdout: one JSON object a line."""

import asyncio
import os
import shutil
import stat
import threading
from collections.abc import Callable
from contextlib import suppress

from senpid.transport.line_link import LineLink
from senpid.transport.link import Peer


class StdioLink(LineLink):
    """`on_eof` fires when stdin ends. It closes the link, unless it is set to do something else."""

    def __init__(self) -> None:
        super().__init__(Peer("stdio", os.getppid()))
        self.on_eof: Callable[[], None] = self.close


class _Stdin(asyncio.Protocol):
    """The link itself is the protocol of stdout, which is a transport of its own."""

    def __init__(self, link: StdioLink) -> None:
        self._link = link

    def data_received(self, data: bytes) -> None:
        self._link.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._link.data_received(b"\n")  # a file's last line may lack its end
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
    await loop.connect_read_pipe(lambda: _Stdin(link), os.fdopen(_as_pipe(0, reading=True), "rb", 0))
    return link
