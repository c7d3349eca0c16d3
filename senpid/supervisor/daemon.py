"""The running supervisor: signals, timers and commands all end up here."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from senpid.client import RpcError, TransportError
from senpid.errors import SenpidError, describe
from senpid.instance.settings import Settings, remember_backend
from senpid.protocol.envelope import Json
from senpid.service.notify import notify, watchdog_seconds
from senpid.supervisor import orders
from senpid.supervisor.commands import obey
from senpid.supervisor.control import ControlServer
from senpid.supervisor.keeper import Keeper
from senpid.supervisor.lifecycle import Event, State
from senpid.supervisor.orders import Progress, once
from senpid.supervisor.premises import AlreadyRunning, Premises
from senpid.supervisor.probe import probe
from senpid.supervisor.process import BackendProcess
from senpid.supervisor.relay import work
from senpid.supervisor.reload import Reloader
from senpid.supervisor.report import peer_cwd, status_of
from senpid.transport.link import Link
from senpid.transport.listeners import Listeners
from senpid.transport.signals import handling_signals

log = logging.getLogger(__name__)

SIGNAL_STOP_SECONDS = 60.0
_REPAIR_SECONDS = 5.0
_LEAVE_SECONDS = 0.5  # so that `sleep` and a client's quick return do not race with our exit


class Daemon:
    keeper: Keeper

    def __init__(self, premises: Premises, settings: Settings, token: str | None) -> None:
        self.premises, self.instance = premises, premises.instance
        self.ready = False
        self.reloader = Reloader(self)
        self.listeners = Listeners(self._admit, token, self._is_ready)
        self._first = (settings, token)
        self._control = ControlServer(partial(obey, self))
        self._over = asyncio.Event()
        self._stop_deadlines: list[float] = []
        self._stop_signals = 0
        self._chores: set[asyncio.Task[Any]] = set()

    async def run(self, process: BackendProcess, on_ready: Callable[[Json], None], early_signals: list[int]) -> None:
        """Returns after a stop, with nothing left running. Raises SenpidError if the first start fails."""
        with handling_signals(self._on_signal):
            async with asyncio.TaskGroup() as self._tasks:
                self.keeper = Keeper(self.instance, *self._first, self._tasks)
                self.keeper.process = process
                self._serve_sockets()
                self.keeper.fire(Event.DEMAND)
                for number in early_signals:
                    self._on_signal(number)
                failure = await self._serve_until_stopped(on_ready)
                await self._shut_down()
        if failure and not self._over.is_set():
            raise failure

    async def _serve_until_stopped(self, on_ready: Callable[[Json], None]) -> SenpidError | None:
        try:
            await self._become_ready()
        except SenpidError as error:
            return error
        on_ready(status_of(self))
        for chore in (
            orders.sleep_when_idle(self.keeper),
            self._repair(),
            self._tell_systemd(),
            self._leave_when_idle(),
        ):
            self.begin(chore)
        await self._over.wait()
        return None

    async def _become_ready(self) -> None:
        keeper = self.keeper
        await keeper.until(lambda: keeper.state in (State.RUNNING, State.FAILED) or self._over.is_set())
        if keeper.state is not State.RUNNING:
            raise keeper.failure or SenpidError("stopped")
        try:
            await asyncio.wait_for(probe(self.instance.socket), min(keeper.settings.start_timeout, 3600))
        except (TransportError, RpcError, TimeoutError) as error:
            raise SenpidError(f"the backend does not answer through {self.instance.socket}: {error}") from None
        keeper.retry = self.ready = True
        keeper.changed()
        self.remember_backend()
        log.info("ready on %s", " and ".join(self.premises.urls))
        notify("READY=1")

    async def _shut_down(self) -> None:
        keeper = self.keeper
        notify("STOPPING=1")
        keeper.closing = True
        for chore in self._chores:
            chore.cancel()
        self.listeners.stop_accepting()
        keeper.fire(Event.RETIRE)
        keeper.changed()
        while keeper.state is not State.SLEEPING:
            await keeper.until(lambda: keeper.state is not State.STOPPING)
            keeper.fire(Event.RETIRE)
        keeper.close()
        keeper.relay.refuse_held(str(keeper.failure or "senpid is stopping"))
        await self.listeners.close("senpid is stopping")
        await self._control.close()

    def begin(self, chore: Coroutine[Any, None, Any]) -> "asyncio.Task[Any]":
        task = self._tasks.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    # Clients

    def _admit(self, link: Link) -> None:
        peer = link.peer
        origin = {"transport": peer.kind, "pid": peer.pid, "address": peer.address}
        self.keeper.relay.router.connect(link, origin, lambda: peer_cwd(peer.pid))

    def _is_ready(self) -> bool:
        return self.keeper.state is not State.FAILED and not self.stopping

    def _serve_sockets(self) -> None:
        wanted = list(self.premises.sockets.values())
        for bound in [bound for bound in self.listeners.sockets if bound not in wanted]:
            self.listeners.remove(bound)
        for bound in [bound for bound in wanted if bound not in self.listeners.sockets]:
            self.listeners.add(bound)
        self._control.serve(self.premises.control)

    # Commands

    @property
    def stopping(self) -> bool:
        return bool(self._stop_deadlines) or self._over.is_set()

    async def stop(self, timeout: float, progress: Progress) -> None:
        """Cancelling this calls the stop off, unless another is under way."""
        hub, deadline = self.keeper.relay.hub, self.keeper.now() + timeout
        self._stop_deadlines.append(deadline)
        hub.refusal = "senpid is stopping, and starts no new turn"
        try:
            await orders.finish_turns(self.keeper, lambda: min(self._stop_deadlines), progress)
            self._over.set()
            self.keeper.changed()
        finally:
            self._stop_deadlines.remove(deadline)
            if not self.stopping:
                log.info("the stop was called off")
                hub.refusal = ""

    def listen(self, settings: Settings, token: str | None) -> None:
        """Serve these settings' addresses. If one cannot be bound, nothing changes."""
        self.premises.listen(settings.addresses)
        self._serve_sockets()
        self.set_token(token)

    def set_token(self, token: str | None) -> None:
        self.keeper.token = token
        self.listeners.set_token(token)

    def remember_backend(self) -> None:
        try:
            remember_backend(self.instance, self.keeper.settings)
        except OSError as error:
            log.warning("cannot remember the backend in %s", describe(error))

    # Signals and timers

    def _on_signal(self, number: int) -> None:
        log.info("got %s", signal.Signals(number).name)
        if self._over.is_set():
            return
        if number == signal.SIGHUP:
            self.begin(self._reload_on_signal())
        else:
            self._stop_signals += 1  # a second one does not wait
            self.begin(self.stop(SIGNAL_STOP_SECONDS if self._stop_signals == 1 else 0.0, once(log.info)))

    async def _reload_on_signal(self) -> None:
        await self.keeper.until(lambda: self.ready)
        try:
            await self.reloader.reload(float("inf"), False, once(log.info))
        except (SenpidError, OSError) as error:
            log.error("reload: %s", error)

    async def _repair(self) -> None:
        keeper = self.keeper
        while True:
            await asyncio.sleep(_REPAIR_SECONDS)
            try:
                if self.premises.repair():
                    self._serve_sockets()
            except AlreadyRunning:
                log.error("our lock was deleted, and another supervisor has taken over")
                await self.stop(SIGNAL_STOP_SECONDS, once(log.info))
            except (SenpidError, OSError) as error:
                log.warning("cannot repair the instance's files: %s", error)
            unreachable = (
                keeper.state in (State.RUNNING, State.UNRESPONSIVE) and not self.instance.backend_socket.exists()
            )
            if unreachable and not work.busy_threads(keeper.relay.hub):
                keeper.fire(Event.LOST, "had its socket deleted")

    async def _tell_systemd(self) -> None:
        if "NOTIFY_SOCKET" not in os.environ:
            return
        keeper, period = self.keeper, watchdog_seconds()
        while True:
            # From the event loop, and whatever the backend's health: the watchdog guards us, not it.
            notify(
                f"STATUS=backend {keeper.settings.kind.name} is {keeper.state}",
                *["WATCHDOG=1"] * bool(period),
            )
            await keeper.until_changed(lambda: keeper.state, period and period / 2)

    async def _leave_when_idle(self) -> None:
        """Under socket activation, an idle senpid is no process at all."""
        keeper = self.keeper

        def unneeded() -> bool:
            return self.premises.socket_activated and keeper.state is State.SLEEPING and not keeper.relay.hub.sessions

        while self.premises.socket_activated:
            await keeper.until(unneeded)
            await asyncio.sleep(_LEAVE_SECONDS)
            if unneeded() and not (self.listeners.upgrading or self._control.busy):
                log.info("idle; leaving the sockets to systemd")
                self.listeners.stop_accepting()
                self._over.set()
                return
