"""Replacing the supervisor with the installed code, in the same process.

The new code is first started as a trial, which does its imports while we still serve. Then comes a step with no
`await` in it, so that nothing can change meanwhile: write the snapshot, have the trial read it, and exec. If
anything fails before the exec, the event loop simply goes on.

Commands that are under way lose their connection at the exec, and the CLI sends them again.
"""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, NoReturn

import msgspec

from senpid.errors import SenpidError, describe
from senpid.processes.memory_file import memory_file
from senpid.progress import Progress
from senpid.service.notify import notify
from senpid.supervisor.backend import Backend
from senpid.supervisor.code import Code
from senpid.supervisor.process import disown
from senpid.supervisor.snapshot import Snapshot
from senpid.transport.signals import CONTROL_SIGNALS, block_signals

log = logging.getLogger(__name__)

# What the trial and its supervisor say to each other. Other releases take either part.
ENTRY, TRIAL = "senpid.supervisor.resume", "--trial"
READY, ACCEPTED = b"\0ready\n", b"\0accepted\n"
_IMPORT_SECONDS = 60.0
_CHECK_SECONDS = 15.0  # well inside systemd's watchdog
_TURN_SECONDS = 0.01


class Reexec:
    """`obstacle` says what must end first, if anything. `caught` holds the signals that nothing has acted on."""

    def __init__(
        self, backend: Backend, save: Callable[[], Snapshot], obstacle: Callable[[], str], caught: list[int], count: int
    ) -> None:
        self.count, self.code = count, Code()
        self._backend, self._save, self._obstacle, self._caught = backend, save, obstacle, caught
        self._turn = asyncio.Lock()

    async def run(self, python: str, progress: Progress) -> NoReturn:
        """Raises SenpidError if nothing has changed."""
        async with self._turn:
            try:
                with _private_file(self._backend) as file:
                    await self._replace(python, file, progress)
            except (OSError, TimeoutError, SenpidError) as error:
                cause = describe(error) if isinstance(error, OSError) else error.message
                log.error("reexec: %s", cause)
                hint = error.hint if isinstance(error, SenpidError) else None
                hint = hint or f"install a release that works, or run {self._backend.instance.command('restart')}"
                raise SenpidError(f"nothing changed, because the new code was refused: {cause}", hint) from None

    async def _replace(self, python: str, file: BinaryIO, progress: Progress) -> NoReturn:
        command = [python, "-P", "-m", ENTRY, self._backend.instance.name, str(file.fileno())]
        with _Trial(self._backend, command, file) as trial:
            await trial.until_ready()
            while obstacle := self._settled_obstacle():
                progress(f"waiting for {obstacle}")
                await asyncio.sleep(_TURN_SECONDS)
            snapshot = self._save()
            try:
                file.write(msgspec.json.encode(snapshot))
            except (UnicodeEncodeError, RecursionError, msgspec.EncodeError) as error:
                raise SenpidError(f"the snapshot cannot be written: {type(error).__name__}") from None
            file.flush()
            notify("WATCHDOG=1")
            trial.check()
        log.info("replacing the supervisor with the code of %s", python)
        self._exec(command, [file.fileno(), *snapshot.descriptors])

    def _settled_obstacle(self) -> str:
        self._backend.driver.finish_disk_work()
        return self._obstacle()

    def _exec(self, command: list[str], descriptors: list[int]) -> NoReturn:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LISTEN_")}
        try:
            for descriptor in descriptors:
                os.set_inheritable(descriptor, True)
            block_signals()  # the new code gets them once it has handlers
            while self._caught:
                signal.raise_signal(self._caught.pop(0))
            os.execve(command[0], command, environment)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, CONTROL_SIGNALS)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)


def _private_file(backend: Backend) -> BinaryIO:
    """It has no name, and on Linux never reaches a disk."""
    if sys.platform == "linux":
        return open(memory_file(), "w+b")
    import tempfile

    return tempfile.TemporaryFile(dir=backend.instance.folder)


class _Trial:
    def __init__(self, backend: Backend, command: list[str], file: BinaryIO) -> None:
        self._socket, theirs = socket.socketpair()
        self._said = b""
        with theirs:
            fd = theirs.fileno()
            child = subprocess.Popen(
                [*command, TRIAL], stdin=fd, stdout=fd, stderr=fd, pass_fds=[file.fileno()], start_new_session=True
            )
        self._pid: int | None = disown(child)
        backend.children.watch_helper(child.pid, lambda pid, code: setattr(self, "_pid", None))

    def __enter__(self) -> "_Trial":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._socket.close()
        if self._pid:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)

    async def until_ready(self) -> None:
        self._socket.setblocking(False)
        try:
            async with asyncio.timeout(_IMPORT_SECONDS):
                while not self._said.endswith(READY):
                    self._hear(await asyncio.get_running_loop().sock_recv(self._socket, 4096))
        except TimeoutError:
            raise SenpidError(f"it did not load within {_IMPORT_SECONDS:g} s") from None

    def check(self) -> None:
        self._said = b""
        self._socket.settimeout(_CHECK_SECONDS)
        self._socket.sendall(b"\n")
        while not self._said.endswith(ACCEPTED):
            self._hear(self._socket.recv(4096))

    def _hear(self, data: bytes) -> None:
        self._said = (self._said + data)[-4096:]
        if not data:
            raise SenpidError(self._said.decode(errors="replace").strip().rpartition("\n")[2] or "it said nothing")
