"""The running supervisor: it puts the parts together, owns their tasks, and takes them down in order.

Clients reach the relay through `Endpoints` and `Driver`. Commands reach `Commands` through the control socket.
Signals and timers are turned into those same commands here.
"""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from senpid.errors import SenpidError
from senpid.instance.settings import Settings
from senpid.protocol.errors import RpcError
from senpid.protocol.types import Json
from senpid.relay import events
from senpid.service.notify import notify, watchdog_seconds
from senpid.supervisor import drain
from senpid.supervisor.backend import STEADY_STATES, Backend
from senpid.supervisor.code import import_the_rest
from senpid.supervisor.commands import Commands
from senpid.supervisor.conditions import once
from senpid.supervisor.control import Command, ControlServer
from senpid.supervisor.endpoints import Endpoints
from senpid.supervisor.lifecycle import Event, State
from senpid.supervisor.probe import probe
from senpid.supervisor.process import BackendProcess
from senpid.supervisor.reexec import Reexec
from senpid.supervisor.reload import Reloader
from senpid.supervisor.resources import AlreadyRunning, Resources
from senpid.supervisor.rights_store import RightsFolder
from senpid.supervisor.snapshot import FORMAT, Snapshot
from senpid.transport.listeners import Listeners
from senpid.transport.signals import block_signals, handling_signals

log = logging.getLogger(__name__)

SIGNAL_STOP_SECONDS = 60.0
_REPAIR_SECONDS = 5.0
_LEAVE_SECONDS = 0.5  # so that `sleep` and a client's quick return do not race with our exit
_HOOK_SECONDS = 2.0
_IMPORT_SECONDS = 0.25  # after the clients that were waiting for us
_PRUNE_SECONDS = 24 * 3600.0


class Start(NamedTuple):
    """How a supervisor begins that has no snapshot."""

    token: str | None
    process: BackendProcess
    foreground: bool
    on_ready: Callable[[Json], None]


def serve(resources: Resources, settings: Settings, origin: Start | Snapshot, caught: list[int]) -> None:
    """Returns after a stop, with nothing left running. Raises SenpidError if the first start fails."""

    async def run() -> SenpidError | None:
        # A signal that a thread took during a reexec would be lost.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(initializer=block_signals))
        async with asyncio.TaskGroup() as tasks:
            daemon = _Daemon(resources, settings, origin, tasks, caught)
            with handling_signals(daemon.on_signal, caught):
                return await daemon.run(origin)

    gc.freeze()  # what was imported stays, so the collector need not look at it again
    gc.enable()
    if failure := asyncio.run(run()):
        raise failure


class _Daemon:
    def __init__(
        self,
        resources: Resources,
        settings: Settings,
        origin: Start | Snapshot,
        tasks: asyncio.TaskGroup,
        caught: list[int],
    ) -> None:
        self._resources, self._instance, self._tasks = resources, resources.instance, tasks
        self._foreground = origin.foreground
        if isinstance(origin, Start):
            backend, reexecs = Backend(self._instance, settings, origin.token, tasks, origin.process, None), 0
        else:
            saved, reexecs = origin.backend, origin.reexecs
            backend = Backend(self._instance, settings, saved.token, tasks, saved.process, saved.relay)
        self._backend, self._shutdown = backend, drain.Shutdown(backend)
        listeners = Listeners(backend.driver.admit, backend.token, self._is_ready)
        control = ControlServer(lambda command, progress: self._commands.obey(command, progress))
        self._endpoints = Endpoints(resources, listeners, control, lambda token: setattr(backend, "token", token))
        self._reloader = Reloader(backend, self._endpoints, self._begin)
        self._reexec = Reexec(backend, self._save, self._obstacle_to_reexec, caught, reexecs)
        self._commands = Commands(backend, self._endpoints, self._reloader, self._reexec, self._shutdown)
        self._stop_signals = self._unasked_reloads = 0
        self._chores: set[asyncio.Task[Any]] = set()

    async def run(self, origin: Start | Snapshot) -> SenpidError | None:
        self._endpoints.serve()
        failure = None
        try:
            if isinstance(origin, Start):
                self._backend.fire(Event.DEMAND)
                await self._become_ready()
                origin.on_ready(self._commands.status())
            else:
                self._resume(origin)
        except SenpidError as error:
            failure = error
        else:
            chores = (self._repair(), self._tell_systemd(), self._leave_when_idle(), self._prune_records())
            for chore in (drain.sleep_when_idle(self._backend), drain.renew_when_outdated(self._backend), *chores):
                self._begin(chore)
            asyncio.get_running_loop().call_later(_IMPORT_SECONDS, import_the_rest)
            await self._shutdown.over.wait()
        await self._shut_down()
        return None if self._shutdown.over.is_set() else failure

    def _save(self) -> Snapshot:
        return Snapshot(
            FORMAT,
            self._resources.flags,
            self._backend.settings.tables,
            self._foreground,
            self._resources.save(),
            self._backend.save(self._endpoints.listeners),
            self._reexec.count + 1,
            reload_is_due=self._reloader.obstacle is not None or self._unasked_reloads > 0,
        )

    def _resume(self, saved: Snapshot) -> None:
        self._backend.resume(saved.backend, self._endpoints.listeners)
        saved.backend.links.clear()  # they can hold large messages
        if saved.reload_is_due:
            self._begin_reload()

    def _obstacle_to_reexec(self) -> str:
        if self._shutdown.under_way or self._stop_signals:
            raise SenpidError(f"instance {self._instance.name} is stopping", "start it again once it has stopped")
        if self._backend.state not in STEADY_STATES:
            return f"the backend, which is {self._backend.state}"
        return "a reload" if self._reloader.is_busy else "an interrupt" if self._commands.interrupting else ""

    async def _become_ready(self) -> None:
        backend = self._backend
        await backend.until(lambda: backend.state in (State.RUNNING, State.FAILED) or self._shutdown.over.is_set())
        if backend.state is not State.RUNNING:
            raise backend.failure or SenpidError("stopped")
        try:
            await asyncio.wait_for(probe(self._instance.socket), min(backend.settings.start_timeout, 3600))
        except (ConnectionError, RpcError, TimeoutError) as error:
            raise SenpidError(f"the backend does not answer through {self._instance.socket}: {error}") from None
        backend.has_served = True
        backend.changed()
        backend.remember()
        log.info("ready on %s", " and ".join(self._resources.urls))
        notify("READY=1")

    async def _shut_down(self) -> None:
        backend = self._backend
        notify("STOPPING=1")
        backend.closing = True
        for chore in self._chores:
            chore.cancel()
        self._endpoints.listeners.stop_accepting()
        backend.fire(Event.RETIRE)
        backend.changed()
        while backend.state is not State.SLEEPING:
            await backend.until(lambda: backend.state is not State.STOPPING)
            backend.fire(Event.RETIRE)
        backend.close()
        backend.driver.tell(events.BackendFailed(str(backend.failure or "senpid is stopping")))
        await self._endpoints.listeners.close("senpid is stopping")
        backend.driver.close()
        await backend.hook.close(_HOOK_SECONDS)
        await self._endpoints.control.close()

    def _begin(self, chore: Coroutine[Any, None, Any]) -> "asyncio.Task[Any]":
        task = self._tasks.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    def _is_ready(self) -> bool:
        return self._backend.state is not State.FAILED and not self._shutdown.under_way

    # Signals and timers

    def on_signal(self, number: int) -> None:
        log.info("got %s", signal.Signals(number).name)
        if self._shutdown.over.is_set():
            return
        if number == signal.SIGHUP:
            self._begin_reload()
        else:
            self._stop_signals += 1  # a second one does not wait
            self._begin(self._shutdown.stop(SIGNAL_STOP_SECONDS if self._stop_signals == 1 else 0.0, once(log.info)))

    def _begin_reload(self) -> None:
        self._unasked_reloads += 1
        self._begin(self._reload())

    async def _reload(self) -> None:
        """One that no command would ask for again after a reexec."""
        try:
            await self._commands.obey(Command("reload"), once(log.info))
        except (SenpidError, OSError) as error:
            log.error("reload: %s", error)
        finally:
            self._unasked_reloads -= 1

    async def _repair(self) -> None:
        backend = self._backend
        while True:
            await asyncio.sleep(_REPAIR_SECONDS)
            try:
                if self._resources.repair():
                    self._endpoints.serve()
            except AlreadyRunning:
                log.error("our lock was deleted, and another supervisor has taken over")
                await self._shutdown.stop(SIGNAL_STOP_SECONDS, once(log.info))
            except (SenpidError, OSError) as error:
                log.warning("cannot repair the instance's files: %s", error)
            backend.check_account()
            is_up = backend.state in (State.RUNNING, State.UNRESPONSIVE)
            if is_up and not self._instance.backend_socket.exists() and not backend.relay.busy_threads(backend.now()):
                backend.fire(Event.LOST, "had its socket deleted")

    async def _prune_records(self) -> None:
        while True:
            if self._instance.rights_folder.exists():
                await asyncio.to_thread(RightsFolder(self._instance.rights_folder).prune)
            await asyncio.sleep(_PRUNE_SECONDS)

    async def _tell_systemd(self) -> None:
        if "NOTIFY_SOCKET" not in os.environ:
            return
        backend, period = self._backend, watchdog_seconds()
        while True:
            # From the event loop, and whatever the backend's health: the watchdog guards us, not it.
            notify(f"STATUS=backend {backend.settings.kind.name} is {backend.state}", *["WATCHDOG=1"] * bool(period))
            await backend.until_changed(lambda: backend.state, period and period / 2)

    async def _leave_when_idle(self) -> None:
        """Under socket activation, an idle senpid is no process at all."""
        backend = self._backend

        def unneeded() -> bool:
            return (
                self._resources.socket_activated
                and backend.state is State.SLEEPING
                and not (backend.relay.has_clients or backend.relay.waiting_jobs)
            )

        while self._resources.socket_activated:
            await backend.until(unneeded)
            await asyncio.sleep(_LEAVE_SECONDS)
            if unneeded() and not (self._endpoints.has_visitors or backend.hook.busy):
                log.info("idle; leaving the sockets to systemd")
                self._endpoints.listeners.stop_accepting()
                self._shutdown.over.set()
                return
