"""Commands that a client runs itself, and the ones that a thread has left in the background."""

import asyncio
from collections import defaultdict

from senpid.agent import user_shell
from senpid.agent.engine import Engine
from senpid.agent.output import KEPT_BYTES
from senpid.agent.runtime import Agent
from senpid.agent.session import Session
from senpid.errors import describe
from senpid.protocol.limits import MIB
from senpid.protocol.types import Json
from senpid.server import defaults, params, settings
from senpid.server.connection import Call, Connection, Outcome
from senpid.server.errors import invalid, refusal, unsupported
from senpid.server.loaded import Threads
from senpid.server.methods.paging import page
from senpid.server.thread import Thread
from senpid.server.turn import Turn

SHELL_TIMEOUT_MS = 3_600_000
EXEC_TIMEOUT_MS = 10_000
MAX_EXEC_BYTES = 32 * MIB  # of each stream, when the client asks for no cap


class _Capture:
    def __init__(self, cap: int) -> None:
        self.data, self.overflowed, self._cap = bytearray(), False, cap

    def add(self, data: bytes) -> None:
        room = self._cap - len(self.data)
        self.data += data[:room]
        self.overflowed |= len(data) > room


class CommandMethods:
    def __init__(self, threads: Threads, agent: Agent, cwd: str) -> None:
        self._threads, self._agent, self._cwd = threads, agent, cwd
        self._running: defaultdict[Connection, set[asyncio.Task[int]]] = defaultdict(set)

    def shell(self, call: Call, request: params.ShellCommand) -> Outcome:
        """`!command`: the user's own, so with no sandbox. It joins the running turn, or gets one of its own."""
        if not request.command.strip():
            raise refusal("command must not be empty")
        timeout = (SHELL_TIMEOUT_MS if request.timeout_ms is None else request.timeout_ms) / 1000

        def begin(thread: Thread) -> Json:
            async def work(engine: Engine, turn: Turn) -> None:
                note = await user_shell.run_in_thread(thread.session, turn, request.command, timeout)
                thread.add_context(engine, [note])

            if not thread.settings.has_environment:
                raise refusal(f"thread {thread.id} has no environment to run a command in")
            if thread.turn:
                thread.turn.run_beside(work)
            else:
                thread.start_turn(work, thread.settings, kind="shell")
            call.afterwards(thread.outbox.flush)
            return {}

        return self._threads.when_free(request.thread_id, lambda turn: not turn.stopping, begin)

    def list_background(self, call: Call, request: params.PageOfThread) -> Json:
        entries = [
            {
                "itemId": command.item.id,
                "processId": command.item.process_id,
                "command": command.script,
                "cwd": command.item.cwd,
                "osPid": command.process.pid,
            }
            for command in self._threads.get(request.thread_id).session.commands.running()
        ]
        return page(entries, request)

    def stop_background(self, call: Call, request: params.OfProcess) -> Json:
        commands = self._threads.get(request.thread_id).session.commands
        command = commands.background.get(request.process_id)
        if command is None or not command.running:
            return {"terminated": False}
        commands.stop(command)
        return {"terminated": True}

    def clean_background(self, call: Call, request: params.OfThread) -> Json:
        self._threads.get(request.thread_id).session.commands.stop_all()
        return {}

    async def execute(self, call: Call, request: params.CommandExec) -> Json:
        """A program outside any thread, with the config's rights unless the request states others."""
        _check_exec(request)
        rights = settings.for_exec(defaults.for_new_thread(self._cwd, self._threads.defaults), request)
        session = Session(self._agent, rights.for_agent())
        if request.senpid_environment is not None:
            session.environment = request.senpid_environment
        asked = KEPT_BYTES if request.output_bytes_cap is None else request.output_bytes_cap
        cap = MAX_EXEC_BYTES if request.disable_output_cap else min(asked, MAX_EXEC_BYTES)
        timeout_ms = EXEC_TIMEOUT_MS if request.timeout_ms is None else request.timeout_ms
        timeout = None if request.disable_timeout else timeout_ms / 1000
        output, errors = _Capture(cap), _Capture(cap)
        task = asyncio.create_task(
            user_shell.run_alone(session, request.command, request.env or {}, timeout, output.add, errors.add)
        )
        self._running[call.client].add(task)
        if not call.client.is_open:
            self.forget(call.client)
        await asyncio.wait([task])
        self._running.get(call.client, set()).discard(task)
        if task.cancelled():
            raise refusal("the command was stopped, because its client left")
        try:
            code = task.result()
        except OSError as error:
            raise refusal(f"failed to spawn command: {describe(error)}") from None
        if request.disable_output_cap and (output.overflowed or errors.overflowed):
            raise refusal(f"the command wrote more than {MAX_EXEC_BYTES // MIB} MiB; send its output to a file")
        stdout, stderr = (capture.data.decode(errors="replace") for capture in (output, errors))
        return {"exitCode": code, "stdout": stdout, "stderr": stderr}

    def forget(self, client: Connection) -> None:
        for task in self._running.pop(client, ()):
            task.cancel()


def _check_exec(request: params.CommandExec) -> None:
    if not request.command:
        raise refusal("command must not be empty")
    if request.tty or request.stream_stdin or request.stream_stdout_stderr:
        raise unsupported("`tty` or streaming in command/exec, which returns the output at the end")
    if request.disable_timeout and request.timeout_ms is not None:
        raise invalid("`disableTimeout` cannot be combined with `timeoutMs`")
    if request.disable_output_cap and request.output_bytes_cap is not None:
        raise invalid("`disableOutputCap` cannot be combined with `outputBytesCap`")
