"""An agent's process: the lines that go in and out, and an end that takes all that it started with it."""

import asyncio
import os
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from senpid.agent.launch import MARK_VARIABLE, TREE_VARIABLE
from senpid.instance.text import printable, redact, secrets_in
from senpid.processes import tree
from senpid.protocol.envelope import Frame
from senpid.protocol.limits import MAX_REQUEST_BYTES
from senpid.supervisor.process import describe_exit
from senpid.transport.lines import LineReader

if TYPE_CHECKING:
    import psutil

MAX_LINE_BYTES = MAX_REQUEST_BYTES
_EXIT_SECONDS = 2.0  # once after its input has ended, and once after SIGTERM
_LAST_OUTPUT_SECONDS = 0.2  # a child that has inherited its output can keep that open
_LAST_LINES, _LAST_LINE_BYTES = 8, 1000


class AgentProcess(asyncio.SubprocessProtocol):
    """`on_line` gets None for a line past the limit. `on_end` is told once why no more lines will come."""

    def __init__(self, on_line: Callable[[Frame | None], None], on_end: Callable[[str], None]) -> None:
        self._on_line, self._on_end = on_line, on_end
        self._output, self._errors = LineReader(MAX_LINE_BYTES), LineReader(64 * 1024)
        self._last_lines: deque[bytes] = deque(maxlen=_LAST_LINES)
        self._mark = os.urandom(16).hex()
        self._secrets: set[str] = set()
        self._transport: asyncio.SubprocessTransport | None = None
        self._exited = asyncio.Event()
        self._has_ended = False
        self._ending: asyncio.Task[None] | None = None

    async def start(self, command: Sequence[str], cwd: str, environment: Mapping[str, str]) -> None:
        """Raises OSError. Call `end` whatever happens."""
        marks = {MARK_VARIABLE: self._mark} | {name: os.environ[name] for name in {TREE_VARIABLE} & os.environ.keys()}
        self._secrets = secrets_in(environment)
        await asyncio.get_running_loop().subprocess_exec(
            lambda: self, *command, cwd=cwd, env={**environment, "PWD": cwd, **marks}, start_new_session=True
        )

    def send(self, line: bytes) -> None:
        if self._transport and not (pipe := self._input).is_closing():
            pipe.write(line + b"\n")

    @property
    def _input(self) -> asyncio.WriteTransport:
        assert self._transport
        return cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def safe(self, text: str) -> str:
        """The agent's words, fit for an error that is stored and shown."""
        return printable(redact(text, self._secrets))

    def keep(self, line: Frame) -> None:
        """Add to its last words."""
        self._last_lines.append(bytes(line[: 2 * _LAST_LINE_BYTES]))

    def forget_last_words(self) -> None:
        self._last_lines.clear()

    @property
    def last_words(self) -> str:
        """What it last wrote apart from messages, indented to follow a sentence."""
        lines: list[Frame] = [*self._last_lines, *(each.unread for each in (self._errors, self._output) if each.unread)]
        texts = (self.safe(line[: 2 * _LAST_LINE_BYTES].decode(errors="replace").rstrip()) for line in lines)
        return "".join(f"\n  {text[:_LAST_LINE_BYTES]}" for text in texts)

    @property
    def is_ending(self) -> bool:
        return self._ending is not None

    def end(self, *, at_once: bool = False) -> asyncio.Task[None]:
        """The task is done when it and all that it started have gone."""
        self._ending = self._ending or asyncio.create_task(self._end(at_once))
        return self._ending

    async def _end(self, at_once: bool) -> None:
        if self._transport is None:
            return
        pid = self._transport.get_pid()
        # Once it has exited, a child with a session and an environment of its own could not be told from others.
        family = [] if self._exited.is_set() else await asyncio.to_thread(_descendants, pid)
        if not at_once:  # so that it can store its session
            self._input.close()
            if not await self._exits_within(_EXIT_SECONDS):
                self._signal(signal.SIGTERM)
                await self._exits_within(_EXIT_SECONDS)
        self._signal(signal.SIGKILL)
        await asyncio.to_thread(tree.kill_all, lambda: family)
        await asyncio.to_thread(tree.sweep, self._mark, MARK_VARIABLE, session=pid)
        await self._exits_within(_EXIT_SECONDS)
        self._transport.close()

    async def _exits_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), seconds)
        return self._exited.is_set()

    def _signal(self, number: int) -> None:
        if self._transport and not self._exited.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), number)

    # What follows is asyncio's protocol.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            for line in self._output.feed(data):
                self._on_line(line)
        else:
            for line in filter(None, self._errors.feed(data)[-_LAST_LINES:]):
                self.keep(line)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:  # its exit, which says more, usually follows at once
            asyncio.get_running_loop().call_later(_EXIT_SECONDS, self._report_end)

    def process_exited(self) -> None:
        self._exited.set()
        asyncio.get_running_loop().call_later(_LAST_OUTPUT_SECONDS, self._report_end)

    def connection_lost(self, exc: Exception | None) -> None:
        self._report_end()

    def _report_end(self) -> None:
        if self._transport and not self._has_ended:
            self._has_ended, code = True, self._transport.get_returncode()
            self._on_end("closed its output" if code is None else describe_exit(code))


def _descendants(pid: int) -> list["psutil.Process"]:
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []
