"""Carries out the lifecycle table: spawns, watches and ends the backend behind the relay."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from senpid.client import RpcError, TransportError
from senpid.errors import SenpidError, describe
from senpid.instance.address import UnixAddress, is_served
from senpid.instance.durations import format_duration
from senpid.instance.memory import give_back_memory
from senpid.instance.paths import Instance
from senpid.instance.settings import Settings
from senpid.supervisor.children import Children
from senpid.supervisor.lifecycle import Action, Event, Lifecycle, State
from senpid.supervisor.probe import probe
from senpid.supervisor.process import BackendProcess, describe_exit
from senpid.supervisor.relay.handover import Relay
from senpid.supervisor.relay.promise import launch
from senpid.supervisor.relay.upstream import BackendGone, Wire
from senpid.supervisor.rights_store import RightsFolder
from senpid.transport.websocket import DialledLink

log = logging.getLogger(__name__)
T = TypeVar("T")

PROBE_INTERVAL = 5.0
PROBE_PATIENCE = 1.5
_TICK = 0.25
_EXIT_NEWS_SECONDS = 0.25  # a socket closes a moment before its process can be reaped


async def converse(conversation: Coroutine[Any, None, T]) -> T:
    """Await one of the relay's coroutines. Cancelling this does not stop it."""
    settled = asyncio.Event()
    promise = launch(conversation)
    promise.then(settled.set)
    await settled.wait()
    return promise.result()


class Keeper:
    """Also the relay's `Surroundings`."""

    def __init__(self, instance: Instance, settings: Settings, token: str | None, tasks: asyncio.TaskGroup) -> None:
        self.instance, self.settings, self.token = instance, settings, token
        self.lifecycle = Lifecycle()
        self.children = Children()
        self.relay = Relay(self, settings.kind, RightsFolder(instance.rights_folder))
        self.process: BackendProcess | None = None
        self.program: str | None = None  # that of the latest backend
        self.failure: SenpidError | None = None  # why the latest backend was lost
        self.retry = False  # a first start that fails is reported, not tried again
        self.closing = False
        self.probes = 0
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._job: asyncio.Task[None] | None = None
        self._waiters: dict[asyncio.Event, Callable[[], object]] = {}
        self._probe_now = asyncio.Event()
        self._cause = ""
        self._fallback: Settings | None = None  # until a backend has started with the new ones
        self._rejection: SenpidError | None = None
        self._trying: Settings | None = None
        self._turns_at_start = 0

    @property
    def state(self) -> State:
        return self.lifecycle.state

    def fire(self, event: Event, cause: str = "") -> None:
        """The one place where the state changes."""
        if event is Event.DEMAND and self.closing:
            return
        if event is Event.LOST and self.relay.hub.turns_completed > self._turns_at_start:
            self.lifecycle.forgive()  # a backend that has seen a turn through is no crash loop
            self._turns_at_start = self.relay.hub.turns_completed
        action = self.lifecycle.handle(event, self.now())
        if action is None:
            return
        if self.state is State.STOPPING:
            self._cause = cause
            self.relay.hold_requests()
        log.log(logging.WARNING if event is Event.PROBE_MISSED else logging.INFO, "backend %s", self.state)
        if action is not Action.NOTHING:
            if self._job and self._job is not asyncio.current_task():
                self._job.cancel()
            self._job = self._tasks.create_task(self._act(action))
        self.changed()

    def close(self) -> None:
        """Once it is sleeping for good."""
        if self._job:
            self._job.cancel()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for a condition on the backend, its work or its clients. False after the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None if timeout == float("inf") else timeout):
                while not condition():
                    self._waiters[news := asyncio.Event()] = condition
                    try:
                        await news.wait()
                    finally:
                        del self._waiters[news]
        return bool(condition())

    async def until_changed(self, picture: Callable[[], object], timeout: float | None) -> None:
        seen = picture()
        await self.until(lambda: picture() != seen, timeout)

    async def wake_with(self, settings: Settings) -> None:
        """Wake with new settings. If that backend does not start, go back to the old ones and raise."""
        self.settings, self._fallback, self._rejection = settings, self.settings, None
        self.changed()
        try:
            await self.wake()
        finally:
            self._fallback = None
        if rejection := self._rejection:
            raise SenpidError(f"nothing changed, because with the new settings {rejection.message}", rejection.hint)

    async def wake(self) -> None:
        """Return when the backend serves. Raises its failure."""
        while self.state not in (State.RUNNING, State.UNRESPONSIVE):
            if self.closing:
                raise SenpidError(f"instance {self.instance.name} is stopping")
            self.fire(Event.DEMAND)
            await self.until(lambda: self.state not in (State.STARTING, State.STOPPING, State.BACKOFF))
            if self.state is State.FAILED and self.failure:
                raise self.failure

    async def retire_if_quiet(self) -> list[str]:
        """Begin to stop the backend unless it has work, which is returned instead."""
        if self.state is not State.RUNNING:
            return [f"the backend is {self.state}"]

        async def detach_and_retire() -> list[str]:
            reasons = await self.relay.detach_if_quiet()
            if not reasons:
                self.fire(Event.RETIRE)
            return reasons

        try:
            return await converse(detach_and_retire())
        except BackendGone:
            return ["the backend is restarting"]

    async def check_now(self) -> None:
        """Probe at once, so that the state is fresh."""
        if self.state is State.RUNNING:
            done = self.probes
            self._probe_now.set()
            await self.until(lambda: self.probes > done or self.state is not State.RUNNING)

    # What the relay asks for

    def now(self) -> float:
        return time.monotonic()

    def dial(self) -> Wire:
        return DialledLink(self.instance.backend_socket)

    def need_backend(self) -> None:
        self._loop.call_soon(self.fire, Event.DEMAND)

    def lost_backend(self) -> None:
        self.fire(Event.LOST)

    def changed(self) -> None:
        # This runs for every reply, and a condition costs far less than waking its task.
        for news, condition in self._waiters.items():
            if not news.is_set() and condition():
                news.set()

    def report(self, problem: str) -> None:
        log.warning("%s", problem)

    # The table's actions

    async def _act(self, action: Action) -> None:
        match action:
            case Action.SPAWN:
                await self._spawn()
            case Action.WATCH:
                await self._watch()
            case Action.TERMINATE | Action.KILL:
                await self._end(politely=action is Action.TERMINATE)
            case Action.DELAY:
                await asyncio.sleep(self.lifecycle.retry_delay)
                self.fire(Event.DELAY_OVER)
            case Action.REFUSE_WAITING:
                self.relay.refuse_held(str(self.failure))
            case Action.REST:
                if self.relay.has_held_requests or self.relay.owes_endings:
                    self.fire(Event.DEMAND)
                else:
                    await asyncio.sleep(_TICK)  # not in the way of a reload or a stop
                    give_back_memory()

    async def _spawn(self) -> None:
        if self._fallback and self._trying is self.settings and self.failure:
            self.settings, self._fallback, self._rejection = self._fallback, None, self.failure
        self._trying = self.settings
        self.relay.hub.use(self.settings.kind)
        self._turns_at_start = self.relay.hub.turns_completed
        try:
            self.process = self.process or BackendProcess(self.instance, self.settings, self.token)
        except (SenpidError, OSError) as error:
            self.failure = error if isinstance(error, SenpidError) else SenpidError(describe(error))
            self.fire(Event.LOST)
            return
        self.program = self.process.program
        self.children.watch(self.process, lambda: self.fire(Event.LOST))
        limit, step = self.settings.start_timeout, "listen on its socket"
        try:
            async with asyncio.timeout(None if limit == float("inf") else limit):
                began = self.now()
                while not is_served(UnixAddress(self.instance.backend_socket)):
                    await asyncio.sleep(min(0.001 + (self.now() - began) / 100, 0.05))
                step = "answer"
                await converse(self.relay.attach())
        except TimeoutError:
            self.fire(Event.LOST, f"did not {step} within {format_duration(limit)}")
        except RpcError as error:
            self.fire(Event.LOST, f"refused `initialize`: {error.message}")
        except BackendGone:
            self.fire(Event.LOST)
        else:
            self.failure = self._fallback = None
            self.fire(Event.READY)

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(PROBE_INTERVAL, self.settings.hang_timeout / 2)):
                    await self._probe_now.wait()
            self._probe_now.clear()
            if not await self._answers_before_it_hangs():
                self.fire(Event.LOST, f"sent nothing for {format_duration(self.settings.hang_timeout)}")
                return
            self.probes += 1
            self.fire(Event.PROBE_ANSWERED)
            self.changed()

    async def _answers_before_it_hangs(self) -> bool:
        async def keep_asking() -> None:
            while True:
                try:
                    return await probe(self.instance.backend_socket)
                except (TransportError, RpcError):
                    await asyncio.sleep(_TICK)

        # Time is counted in our own ticks, so none passes while we are frozen together with the backend.
        asking = self._tasks.create_task(keep_asking())
        waited = silent = 0.0
        try:
            while silent < self.settings.hang_timeout:
                heard = self.relay.frames_heard
                await asyncio.wait([asking], timeout=_TICK)
                if asking.done():
                    return True
                waited += _TICK
                silent = silent + _TICK if heard == self.relay.frames_heard else 0.0
                if waited >= PROBE_PATIENCE:
                    self.fire(Event.PROBE_MISSED)
            return False
        finally:
            asking.cancel()

    async def _end(self, *, politely: bool) -> None:
        process, lost = self.process, self.lifecycle.departure is not Event.GONE
        if process is not None:
            if lost and not self._cause:
                await self.children.exits_within(process, _EXIT_NEWS_SECONDS)
                code = process.exit_code
                self._cause = "closed its socket" if code is None else describe_exit(code)
            summary = f"the backend ({self.relay.hub.kind.name}) {self._cause or 'was stopped'}"
            if lost:
                process.signal(signal.SIGKILL)
                await self._hear_last_frames()
            self.relay.detach(summary)
            if politely:
                process.signal(signal.SIGTERM)
                await self.children.exits_within(process, self.relay.hub.kind.exit_seconds)
            await self.children.end(process)
            self.process = None
            if lost:
                log.error("%s", summary)
                last_words = process.last_words
                message = f"{summary}; its last output was:{last_words}" if last_words else summary
                self.failure = SenpidError(message, f"see {self.instance.command('logs')}")
        else:
            self.relay.end_cut_turns()
        self.fire(self.lifecycle.departure if self.retry or not lost else Event.GONE_FOR_GOOD)

    async def _hear_last_frames(self) -> None:
        """What a dead backend had sent is still in the sockets, and its clients are owed it."""
        deadline = self.now() + _EXIT_NEWS_SECONDS
        while self.relay.is_hearing and self.now() < deadline:
            await asyncio.sleep(0.001)
