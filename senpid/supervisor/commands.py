"""What each command on the control socket does."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial

from senpid.errors import SenpidError
from senpid.instance.flags import merge_flags
from senpid.instance.settings import load_settings
from senpid.instance.token import load_token
from senpid.progress import Progress
from senpid.protocol.types import Json
from senpid.relay import events
from senpid.relay.report import BusyThread
from senpid.supervisor import drain
from senpid.supervisor.backend import Backend
from senpid.supervisor.changes import Changes
from senpid.supervisor.control import Command
from senpid.supervisor.drain import Shutdown
from senpid.supervisor.endpoints import Endpoints
from senpid.supervisor.lifecycle import State
from senpid.supervisor.reexec import Reexec
from senpid.supervisor.reload import Reloader
from senpid.supervisor.status import status_of

_ENDING_SECONDS = 10.0


class Commands:
    def __init__(
        self, backend: Backend, endpoints: Endpoints, reloader: Reloader, reexec: Reexec, shutdown: Shutdown
    ) -> None:
        self.interrupting = 0  # sent twice, that command could hit another turn
        self._reexecuter = reexec
        self._backend, self._endpoints, self._reloader, self._shutdown = backend, endpoints, reloader, shutdown
        self._instance = backend.instance
        self._changes = Changes(backend.instance, endpoints.resources.flags)
        self._handlers: dict[str, Callable[[Command, Progress], Awaitable[Json]]] = {
            "status": self._status,
            "start": self._start,
            "stop": self._stop,
            "reload": self._reload,
            "reexec": self._reexec,
            "sleep": self._sleep,
            "wake": self._wake,
            "interrupt": self._interrupt,
            "reread-token": self._reread_token,
            "attach": self._attach,
        }

    async def obey(self, command: Command, progress: Progress) -> Json:
        backend = self._backend
        if command.command not in self._handlers:
            hint = f"it may be older than the CLI: run {self._instance.command('restart')}"
            raise SenpidError(f"the supervisor does not know the command {command.command!r}", hint)
        if command.command not in ("status", "start", "stop"):
            await backend.until(lambda: backend.has_served or backend.closing)
            if backend.closing:
                raise SenpidError(f"instance {self._instance.name} is stopping")
        return await self._handlers[command.command](command, progress)

    def status(self, *, verbose: bool = False) -> Json:
        return status_of(
            self._backend,
            self._endpoints.resources,
            stopping=self._shutdown.under_way,
            reload_pending=self._reloader.obstacle is not None,
            changes=self._changes.of(self._backend.settings, self._backend.process),
            code_changed=self._reexecuter.code.has_changed(),
            reexecs=self._reexecuter.count,
            verbose=verbose,
        )

    async def _status(self, command: Command, progress: Progress) -> Json:
        self._backend.check_account()
        await self._backend.check_now()
        await self._backend.survey()
        return self.status(verbose=command.verbose)

    async def _start(self, command: Command, progress: Progress) -> Json:
        """A `start` that found us running: wait until we serve, and name the flags that it could not apply."""
        backend = self._backend
        asked = load_settings(self._instance, merge_flags(self._endpoints.resources.flags, command.flags)).shown()
        if not await backend.until(lambda: backend.has_served or backend.closing, 1):
            progress("waiting for the backend to answer")
            await backend.until(lambda: backend.has_served or backend.closing)
        if backend.failure and not backend.has_served:
            raise backend.failure
        if self._shutdown.under_way:
            return {"status": "stopping"}
        await backend.check_now()
        if backend.state is State.UNRESPONSIVE:
            progress("waiting for the backend, which is unresponsive, to answer or be replaced")
            await backend.until(lambda: backend.state is not State.UNRESPONSIVE)
        if backend.state is not State.SLEEPING:
            await backend.wake()
        running = backend.settings.shown()
        return self.status() | {"ignored_flags": [key for key in command.flags if asked[key] != running[key]]}

    async def _stop(self, command: Command, progress: Progress) -> Json:
        await self._shutdown.stop(0.0 if command.now else command.seconds, progress)
        return {"status": "stopping"}

    async def _reload(self, command: Command, progress: Progress) -> Json:
        if self._reexecuter.code.has_changed():
            is_still_there = os.path.exists(sys.executable)
            progress("senpid's own code has changed, so the supervisor is replaced first")
            await self._reexecuter.run(sys.executable if is_still_there else command.python or sys.executable, progress)
        settings = await self._reloader.reload(command.seconds, command.now, progress)
        return self.status() | {"overridden_by_flags": list(settings.overridden)}

    async def _reexec(self, command: Command, progress: Progress) -> Json:
        if command.reexecs in (None, self._reexecuter.count):
            await self._reexecuter.run(command.python or sys.executable, progress)
        return self.status()

    async def _sleep(self, command: Command, progress: Progress) -> Json:
        await drain.sleep_now(self._backend)
        return self.status()

    async def _wake(self, command: Command, progress: Progress) -> Json:
        await self._backend.wake()
        self._backend.driver.tell(events.Touched())
        return self.status()

    async def _interrupt(self, command: Command, progress: Progress) -> Json:
        self.interrupting += 1
        try:
            return await self._end_turn(command)
        finally:
            self.interrupting -= 1

    async def _end_turn(self, command: Command) -> Json:
        backend, run = self._backend, self._instance.command

        def running() -> BusyThread | None:
            busy = backend.relay.busy_threads(backend.now())
            return next((thread for thread in busy if thread.id == command.thread and thread.active), None)

        await backend.survey()
        error, turn = "no running turn", None
        if command.thread in backend.relay.waiting_jobs:
            done = await backend.driver.command(partial(events.Interrupt, thread_id=command.thread))
            error, turn = done.error, done.result.get("turn")
        elif before := running():
            try:
                async with asyncio.timeout(_ENDING_SECONDS):
                    done = await backend.driver.command(partial(events.Interrupt, thread_id=command.thread))
                    error, turn = done.error, done.result.get("turn")
                    await backend.until(
                        lambda: error or (now := running()) is None or now.turns_ended > before.turns_ended
                    )
            except TimeoutError:
                raise SenpidError("the backend did not end the turn", f"{run('reload --now')} replaces it") from None
        if error:
            hint = f"{run('status -v')} lists the busy threads"
            raise SenpidError(f"cannot interrupt thread {command.thread}: {error}", hint)
        return {"status": "interrupted", "thread": command.thread, "turn": turn}

    async def _attach(self, command: Command, progress: Progress) -> Json:
        """Codex's path has been attached or detached, and may need a listener of its own."""
        self._endpoints.listen(self._backend.settings, self._backend.token)
        return {}

    async def _reread_token(self, command: Command, progress: Progress) -> Json:
        self._endpoints.set_token(load_token(self._instance, self._backend.settings.ws_auth))
        return {}
