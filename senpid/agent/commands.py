"""One thread's shell commands, and those of them that go on in the background.

A background command keeps its item open, past the end of its turn if need be, and completes it when it
ends or is stopped. Clients list such items as the thread's background terminals.
"""

import asyncio
import functools
import itertools
import os
import shlex
import shutil
import sys
import time
from typing import Literal

from senpid.agent.host import Host
from senpid.agent.items import CommandExecution, UnknownAction
from senpid.agent.launch import MARK_VARIABLE, Launch
from senpid.agent.output import Output
from senpid.agent.process import TIMED_OUT, Process, kill_marked, on_terminal
from senpid.agent.sandbox.access import Access
from senpid.agent.sandbox.confinement import Sandbox
from senpid.agent.sandbox.loopback import Loopback
from senpid.agent.settings import SandboxPolicy
from senpid.agent.timing import milliseconds_since

MAX_BACKGROUND = 32
START_SECONDS = 1.0  # how long a command that is meant for the background is watched
STOP_SECONDS = 1.0  # from SIGTERM to SIGKILL


@functools.cache
def shell_program() -> str:
    return shutil.which("bash", path=os.defpath) or "/bin/sh"


class Command:
    """A command that was started. Its `item` is filled in when it is over."""

    process: Process

    def __init__(self, host: Host, item: CommandExecution) -> None:
        self.host, self.item = host, item
        self.script = item.command_actions[0].command
        self.timed_out = False
        self.sandbox: SandboxPolicy | None = None  # set if it has exactly this policy's rights
        self._output = Output(functools.partial(host.output_delta, item))
        self._unread = Output()
        self._started = time.monotonic()

    @property
    def running(self) -> bool:
        return self.item.status == "inProgress"

    def add_output(self, data: bytes) -> None:
        if self.running:
            self._output.add(data)
            self._unread.add(data)

    def read(self, limit: int) -> str:
        """The output since the last call."""
        unread, self._unread = self._unread, Output()
        text = unread.text(limit)
        return text.replace("\r\n", "\n") if self.process.has_terminal else text

    def finish(self, code: int | None) -> None:
        item = self.item
        item.status, item.exit_code = "completed" if code == 0 else "failed", code
        item.aggregated_output = self._output.text() or None
        item.duration_ms = milliseconds_since(self._started)


class Commands:
    def __init__(self, sandbox: Sandbox) -> None:
        self.background: dict[str, Command] = {}  # by process id; one that has ended stays until it is read
        self._sandbox = sandbox
        self._loopback = Loopback(lambda: [command.process.pid for command in self.running()])
        self._ids = itertools.count(1)
        self._mark = os.urandom(8).hex()
        self._may_have_processes = False
        self._stopping: set[asyncio.Task[None]] = set()

    def running(self) -> list[Command]:
        return [command for command in self.background.values() if command.running]

    def new_mark(self) -> str:
        return f"{self._mark}.{os.urandom(8).hex()}"

    def new_item(
        self, script: str, cwd: str, source: Literal["unifiedExecStartup", "userShell"] = "unifiedExecStartup"
    ) -> CommandExecution:
        line = shlex.join([shell_program(), "-c", script])
        return CommandExecution(line, cwd, [UnknownAction(script)], source=source, process_id=str(next(self._ids)))

    async def run(
        self,
        host: Host,
        item: CommandExecution,
        environment: dict[str, str],
        access: Access | None,
        timeout: float,
        *,
        background: bool = False,
    ) -> Command:
        """Run a started item until its shell returns, or with `background` for a moment. No `access`, no sandbox.

        If the command is still `running` then, it completes its item itself.
        """
        command = Command(host, item)
        # What a command must not make can only be removed after it, so such a command must not stay.
        writes_git = bool(access and access.forbidden)
        may_stay = not writes_git and len(self.running()) < MAX_BACKGROUND
        if background and not may_stay:
            why = "it can write to .git" if writes_git else f"{MAX_BACKGROUND} commands do already; stop one first"
            raise ValueError(f"this command cannot run in the background, because {why}")
        launch = self._launch(command, environment, background, may_stay)
        if access:
            launch = await self._sandbox.confine(launch, access, self._loopback)
        # On Linux, a sandbox's process namespace ends with it.
        self._may_have_processes |= not (access and sys.platform == "linux")
        try:
            command.process = await Process.start(launch, command.add_output)
            await self._follow(command, timeout, background)
        finally:
            for path in access.remove_forbidden() if access else ():
                host.warning(f"The command made {path}, which could make git run a program. It was removed.")
        return command

    async def _follow(self, command: Command, timeout: float, background: bool) -> None:
        process, stays = command.process, False
        try:
            returned, _ = await asyncio.wait([process.returned], timeout=START_SECONDS if background else timeout)
            stays = not process.ended.done() and (background or bool(returned))
            command.timed_out = not (returned or background)
        finally:
            if stays:
                self._keep(command)
            else:
                await self._end(command)

    def _launch(self, command: Command, environment: dict[str, str], terminal: bool, may_stay: bool) -> Launch:
        item = command.item
        argv = [shell_program(), "-c", command.script]
        if terminal:  # the shell's exit would hang up on what it started with `&`
            argv = on_terminal([shell_program(), "-c", f"trap wait EXIT; {command.script}"])
        marks = {"PWD": item.cwd, MARK_VARIABLE: self.new_mark()}
        return Launch(argv, item.cwd, environment | marks, terminal=terminal, may_linger=may_stay)

    async def _end(self, command: Command) -> None:
        process = command.process
        code = process.ended.result() if process.ended.done() else TIMED_OUT if command.timed_out else None
        try:
            if not process.ended.done():
                await process.stop()
        finally:
            command.finish(code)

    def _keep(self, command: Command) -> None:
        assert command.item.process_id
        ended = [name for name, each in self.background.items() if not each.running]
        for name in ended[:-MAX_BACKGROUND]:
            del self.background[name]
        self.background[command.item.process_id] = command
        command.host.item_backgrounded(command.item)
        command.process.ended.add_done_callback(lambda ended: self._complete(command, ended.result()))

    def _complete(self, command: Command, code: int | None) -> None:
        if command.running:
            command.finish(code)
            command.host.item_completed(command.item)

    def stop(self, command: Command) -> asyncio.Task[None]:
        """Its item is completed at once. The task ends when its processes have."""
        self._complete(command, None)
        task = asyncio.create_task(command.process.stop(STOP_SECONDS))
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)
        return task

    def stop_all(self) -> None:
        for command in self.running():
            self.stop(command)

    async def close(self) -> None:
        """End all that this thread's commands left running."""
        self.stop_all()
        self._loopback.close()
        if self._stopping:
            await asyncio.wait(self._stopping)
        if self._may_have_processes:
            await kill_marked(self._mark)
