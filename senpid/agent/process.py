"""Running one command, with its output in bounded memory, and ending all that it started."""

import asyncio
import codecs
import contextlib
import os
import signal
from collections.abc import Callable

from senpid.agent.launch import MARK_VARIABLE, Launch
from senpid.instance import tree

KEPT_BYTES = 1024 * 1024

_READ_BYTES = 256 * 1024
_LAST_READS = 8  # enough to empty a pipe, but a background writer cannot keep us here


class Output:
    """Keeps the start and the end of a stream, and shows the first `KEPT_BYTES` as they come."""

    def __init__(self, show: Callable[[str], None] | None = None) -> None:
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        if self._show and self._size < KEPT_BYTES and (text := self._decoder.decode(data[: KEPT_BYTES - self._size])):
            self._show(text)
        self._size += len(data)
        room = KEPT_BYTES // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -KEPT_BYTES // 2]

    def text(self, limit: int = KEPT_BYTES) -> str:
        kept = self._head + self._tail
        if self._size > limit:
            half = limit // 2
            kept[half:-half] = b"\n[... %d bytes omitted ...]\n" % (self._size - 2 * half)
        return kept.decode(errors="replace")


async def run(launch: Launch, output: Output, timeout: float) -> int | None:
    """The exit code as a shell reports it, or None after a timeout. stderr is merged into stdout."""
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as ours:
        with contextlib.ExitStack() as theirs:
            for descriptor in launch.descriptors:
                theirs.callback(os.close, descriptor)
            reader, writer = os.pipe()
            ours.callback(os.close, reader)
            theirs.callback(os.close, writer)
            child = await asyncio.create_subprocess_exec(
                *launch.argv,
                cwd=launch.cwd,
                env=launch.env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                pass_fds=launch.descriptors,
                start_new_session=True,
            )

        def read() -> bool:
            try:
                data = os.read(reader, _READ_BYTES)
            except BlockingIOError:
                return False
            if data:
                output.add(data)
            else:
                loop.remove_reader(reader)
            return bool(data)

        os.set_blocking(reader, False)
        loop.add_reader(reader, read)
        ours.callback(loop.remove_reader, reader)
        try:
            async with asyncio.timeout(timeout):
                code = await child.wait()
            return code if code >= 0 else 128 - code
        except TimeoutError:
            return None
        finally:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
                await child.wait()
            for _ in range(_LAST_READS):
                if not read():
                    break


async def kill_marked(prefix: str) -> None:
    """End what the commands whose marks start with `prefix` left running."""
    await asyncio.to_thread(tree.sweep, prefix, MARK_VARIABLE)
