"""The supervisor's children, on the event loop: their output, their exits and their orphans."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from senpid.processes import tree
from senpid.processes.memory import children_of
from senpid.supervisor.process import BackendProcess

if TYPE_CHECKING:
    from psutil import Process

OnHelperExit = Callable[[int, int], object]  # its pid and exit code


class Children:
    """Reaps every child, since as a subreaper or as pid 1 we get some that we never started."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._exits: dict[BackendProcess, asyncio.Event] = {}
        self._on_exit: dict[BackendProcess, Callable[[], object]] = {}
        self._helpers: dict[int, OnHelperExit] = {}
        self._descendants: dict[BackendProcess, set[Process]] = {}
        self._loop.add_signal_handler(signal.SIGCHLD, self.reap)

    def watch(self, process: BackendProcess, on_exit: Callable[[], object] = lambda: None) -> None:
        def read() -> None:
            if process.read_output() is None:
                self._loop.remove_reader(process.output)

        self._exits[process] = asyncio.Event()
        self._on_exit[process] = on_exit
        self._loop.add_reader(process.output, read)
        self._loop.call_soon(self.reap)  # it may have exited before we listened

    def watch_helper(self, pid: int, on_exit: OnHelperExit) -> None:
        """A child that is no backend's, and so does not end with one."""
        self._helpers[pid] = on_exit

    def note_descendants(self, process: BackendProcess) -> None:
        """On macOS nobody adopts a dead backend's commands, and the marks of Apple's own programs cannot be read."""
        if sys.platform == "linux":
            return
        import psutil

        with suppress(psutil.Error):
            found = psutil.Process(process.pid).children(recursive=True)
            earlier = self._descendants.get(process, ())
            self._descendants[process] = {*found, *filter(psutil.Process.is_running, earlier)}

    async def exits_within(self, process: BackendProcess, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exits[process].wait(), seconds)
        return process.exit_code is not None

    async def end(self, process: BackendProcess) -> None:
        """Kill it and whatever it started, and return when all have gone."""
        process.signal(signal.SIGKILL)
        await self.exits_within(process, 5)
        if sys.platform != "linux":
            known = self._descendants.pop(process, ())
            await asyncio.to_thread(tree.sweep, process.mark, session=process.pid, known=known)
        elif len(self._exits) > 1 or set(children_of(os.getpid())) - {process.guard.pid, *self._helpers}:
            await asyncio.to_thread(self._kill_strays, process)
        self.reap()
        self._loop.remove_reader(process.output)
        del self._exits[process]
        self._on_exit.pop(process, None)
        process.finish()

    def _kill_strays(self, process: BackendProcess) -> None:
        import psutil

        if len(self._exits) > 1:  # another run is alive, and the orphans may be its own
            tree.sweep(process.mark, session=process.pid)
        else:
            own = psutil.Process()
            tree.kill_all(
                lambda: [stray for stray in own.children(recursive=True) if not self._is_ours(stray.pid, process)]
            )

    def _is_ours(self, pid: int, process: BackendProcess) -> bool:
        with suppress(OSError):
            return pid == process.guard.pid or os.getsid(pid) in self._helpers
        return False

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, exit_code = child[0], os.waitstatus_to_exitcode(child[1])
                if on_exit := self._helpers.pop(pid, None):
                    on_exit(pid, exit_code)
                for process in self._exits:
                    process.reaped(pid, exit_code)
        for process, exited in list(self._exits.items()):
            if process.exit_code is not None and not exited.is_set():
                exited.set()
                self._on_exit.pop(process)()
