"""Running one command, and ending all that it started.

A command has two ends. It *returns* when its own process exits, and it has *ended* when nothing that
it started is left. Usually they come together. After `server &` they do not, and the command lingers.

A sandbox on Linux stays open while anything runs in it, and reports the exit code on a pipe. Anywhere
else, a command lingers for as long as its process group has a member.
"""

import asyncio
import contextlib
import os
import signal
import sys
import termios
from collections.abc import Callable
from typing import TYPE_CHECKING

from senpid.agent.launch import MARK_VARIABLE, Launch
from senpid.processes import tree

if TYPE_CHECKING:
    import psutil

TIMED_OUT = 124  # as timeout(1) reports it
SETTLE_SECONDS = 0.2  # the tail of a pipeline may outlive its shell by a moment
POLL_SECONDS = 0.5

_READ_BYTES = 256 * 1024
_LAST_READS = 8  # enough to empty a pipe, but a background writer cannot keep us here
_TERMINAL_SIZE = (40, 120)
# Runs inside the sandbox. It makes the output the controlling terminal, so that Ctrl-C and prompts work.
_TAKE_TERMINAL = (
    "import os, signal, sys; signal.signal(signal.SIGPIPE, signal.SIG_DFL); "
    "os.login_tty(1); os.execv(sys.argv[1], sys.argv[1:])"
)

Sink = Callable[[bytes], None]


class _Reader:
    """Passes on what arrives on a descriptor, which it owns."""

    def __init__(self, descriptor: int, sink: Sink) -> None:
        self.descriptor, self._sink = descriptor, sink
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self._read)

    def _read(self) -> bool:
        try:
            data = os.read(self.descriptor, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # how a terminal says that it was closed
            data = b""
        if data:
            self._sink(data)
        else:
            asyncio.get_running_loop().remove_reader(self.descriptor)
        return bool(data)

    def drain(self) -> None:
        for _ in range(_LAST_READS):
            if not self._read():
                break

    def close(self) -> None:
        self.drain()
        asyncio.get_running_loop().remove_reader(self.descriptor)
        os.close(self.descriptor)


class Process:
    """`returned` and `ended` hold the exit code as a shell reports it. Never await them without a shield."""

    def __init__(self, launch: Launch) -> None:
        loop = asyncio.get_running_loop()
        self.returned: asyncio.Future[int] = loop.create_future()
        self.ended: asyncio.Future[int] = loop.create_future()
        self.has_terminal = launch.terminal
        self._launch = launch
        self._readers: list[_Reader] = []

    @classmethod
    async def start(cls, launch: Launch, output: Sink, errors: Sink | None = None) -> "Process":
        """Without `errors`, stderr is merged into `output`."""
        process = cls(launch)
        # If its own start is cancelled, asyncio kills the first process and leaves what that has started.
        starting = asyncio.create_task(process._start(output, errors))
        try:
            await asyncio.shield(starting)
        except BaseException:
            await asyncio.shield(process._abandon(starting))
            raise
        return process

    async def _abandon(self, starting: asyncio.Task[None]) -> None:
        try:
            await starting
        except Exception:
            self._close_readers()
        else:
            await self.stop()

    async def _start(self, output: Sink, errors: Sink | None) -> None:
        launch = self._launch
        with contextlib.ExitStack() as theirs:
            for descriptor in launch.descriptors:
                theirs.callback(os.close, descriptor)

            def connect(sink: Sink, terminal: bool = False) -> int:
                reader, writer = os.openpty() if terminal else os.pipe()
                theirs.callback(os.close, writer)
                self._readers.append(_Reader(reader, sink))
                if terminal:
                    termios.tcsetwinsize(writer, _TERMINAL_SIZE)
                return writer

            stdout = connect(output, launch.terminal)
            has_own_session = launch.terminal or not _commands_share_our_session()
            child = await asyncio.create_subprocess_exec(
                *launch.argv,
                cwd=launch.cwd,
                env=launch.env,
                stdin=connect(self._hear_exit_code) if launch.reports_exit else asyncio.subprocess.DEVNULL,
                stdout=stdout,
                stderr=connect(errors) if errors else stdout,
                pass_fds=launch.descriptors,
                start_new_session=has_own_session,
                process_group=None if has_own_session else 0,
            )
        self.pid = child.pid
        self._watching = asyncio.create_task(self._watch(child))

    def write(self, data: bytes) -> int:
        """Type on its terminal. Returns how many bytes there was room for."""
        try:
            return os.write(self._readers[0].descriptor, data)
        except BlockingIOError:
            return 0

    async def stop(self, grace: float = 0) -> None:
        """End it and all that it started. With `grace`, it first gets that long to act on SIGTERM."""
        if grace and not self.ended.done():
            self._signal(signal.SIGTERM)
            await asyncio.wait([self.ended], timeout=grace)
        self._signal(signal.SIGKILL)
        # This also finds a sandbox that was killed before it could tie its life to its parent.
        if mark := self._launch.env.get(MARK_VARIABLE):
            await kill_marked(mark)
        await asyncio.wait([self.ended])

    def _signal(self, number: int) -> None:
        if not self.ended.done():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _hear_exit_code(self, data: bytes) -> None:
        self._return(int(data) if data[:4].strip().isdigit() and len(data) <= 4 else 1)

    def _return(self, code: int) -> None:
        if not self.returned.done():
            if self._readers:
                self._readers[0].drain()
            self.returned.set_result(code)

    async def _watch(self, child: asyncio.subprocess.Process) -> None:
        code = await child.wait()
        code = code if code >= 0 else 128 - code
        if self._launch.may_linger and group_members(self.pid):
            await asyncio.sleep(SETTLE_SECONDS)
            while group_members(self.pid):
                self._return(code)
                await asyncio.sleep(POLL_SECONDS)
        self._close_readers()
        self._return(code)
        self.ended.set_result(code)

    def _close_readers(self) -> None:
        while self._readers:
            self._readers.pop().close()


def _commands_share_our_session() -> bool:
    """On macOS, once we have been killed, only the session tells the supervisor that an orphan is ours.

    A session with a terminal is never shared, or a command could type on that terminal.
    """
    if sys.platform == "linux" or os.getsid(0) != os.getpid():
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return True
    return False


def on_terminal(argv: list[str]) -> list[str]:
    """The command line for a launch with `terminal`."""
    return [sys.executable, "-I", "-S", "-c", _TAKE_TERMINAL, *argv]


async def run(launch: Launch, timeout: float | None, output: Sink, errors: Sink | None = None) -> int | None:
    """The exit code, or None after a timeout."""
    process = await Process.start(launch, output, errors)
    try:
        done, _ = await asyncio.wait([process.ended], timeout=timeout)
    finally:
        if not process.ended.done():
            await process.stop()
    return process.ended.result() if done else None


def group_members(group: int) -> list["psutil.Process"]:
    """The living processes of a process group."""
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return []
    import psutil

    members = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(pid) == group and (member := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                members.append(member)
    return members


async def kill_marked(prefix: str) -> None:
    """End what the commands whose marks start with `prefix` left running."""
    await asyncio.to_thread(tree.sweep, prefix, MARK_VARIABLE)
