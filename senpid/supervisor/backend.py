"""Carries out the lifecycle table: spawns, watches and ends the backend behind the relay.

`fire` is the one place where the state changes. Each change starts at most one job, and cancels the job of the
state before. The relay is told when a backend listens and when it has gone, and says when one is needed or lost.
"""

import asyncio
import logging
import os
import signal
from contextlib import suppress
from functools import partial

from msgspec import Struct

from senpid.errors import SenpidError, describe
from senpid.instance import failed_turns
from senpid.instance.address import UnixAddress, is_served
from senpid.instance.durations import NEVER, format_duration
from senpid.instance.environment import thread_variables
from senpid.instance.paths import Instance
from senpid.instance.settings import Settings, remember_backend
from senpid.processes.memory import give_back_memory
from senpid.processes.tree import MARK_VARIABLE
from senpid.protocol.errors import RpcError
from senpid.relay import actions, events
from senpid.relay.relay import Relay
from senpid.relay.restore import GONE
from senpid.relay.state import Policy, Variables
from senpid.relay.state import State as RelayState
from senpid.supervisor.children import Children
from senpid.supervisor.conditions import Conditions
from senpid.supervisor.driver import Driver
from senpid.supervisor.hook import Hook, SavedHook
from senpid.supervisor.lifecycle import Action, Event, Lifecycle, State
from senpid.supervisor.probe import probe
from senpid.supervisor.process import BackendProcess, describe_exit, remember_program, spawn
from senpid.transport.link import SavedLink
from senpid.transport.listeners import Listeners

log = logging.getLogger(__name__)

PROBE_INTERVAL = 5.0
PROBE_TIMEOUT = 1.5
_TICK = 0.25
_EXIT_NEWS_SECONDS = 0.25  # a socket closes a moment before its process can be reaped
_SURVEY_SECONDS = 1.0


def _new_epoch() -> str:
    return "".join("abcdefghjkmnpqrstuvwxyz"[byte % 23] for byte in os.urandom(5))


class SavedBackend(Struct):
    relay: RelayState
    lifecycle: Lifecycle
    links: list[SavedLink]
    last_number: int
    hook: SavedHook
    process: BackendProcess | None
    token: str | None
    program: str | None
    failure: str | None
    turns_at_start: int
    start_seconds: float | None


# A reexec can happen in these states, and this is how the next supervisor goes on from each.
STEADY_STATES = {
    State.RUNNING: Action.WATCH,
    State.UNRESPONSIVE: Action.WATCH,
    State.SLEEPING: Action.REST,
    State.FAILED: Action.REFUSE_WAITING,
}


class Backend(Conditions):
    """`process` is the first one, which is spawned early. `relay` is the state of an earlier supervisor's."""

    def __init__(
        self,
        instance: Instance,
        settings: Settings,
        token: str | None,
        tasks: asyncio.TaskGroup,
        process: BackendProcess | None,
        relay: RelayState | None,
    ) -> None:
        super().__init__()
        self.instance, self.settings, self.token = instance, settings, token
        self.lifecycle = Lifecycle()
        self.children = Children()
        self.hook = Hook(instance.name, self.children)
        self.relay = Relay(relay or RelayState(settings.kind.name, _new_epoch()))
        self.driver = Driver(instance, self.relay, self._hear)
        self.process = process
        self.program: str | None = None  # that of the latest backend
        self.failure: SenpidError | None = None  # why the latest backend was lost
        self.has_served = False  # until then, a start that fails is reported, not tried again
        self.closing = False
        self.probes = 0
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._job: asyncio.Task[None] | None = None
        self._probe_now = asyncio.Event()
        self._cause = ""
        self._fallback: Settings | None = None  # until a backend has started with the new ones
        self._rejection: SenpidError | None = None
        self._running = settings  # those of the latest backend
        self._turns_at_start = 0
        self._started: tuple[Settings, float] | None = None  # the latest that did, and how long that took

    @property
    def state(self) -> State:
        return self.lifecycle.state

    def fire(self, event: Event, cause: str = "") -> None:
        """The one place where the state changes."""
        if event is Event.DEMAND and self.closing:
            return
        if event is Event.LOST and self.relay.turns_completed > self._turns_at_start:
            self.lifecycle.forgive()  # a backend that has seen a turn through is no crash loop
            self._turns_at_start = self.relay.turns_completed
        action = self.lifecycle.handle(event, self.now())
        if action is None:
            return
        log.log(logging.WARNING if event is Event.PROBE_MISSED else logging.INFO, "backend %s", self.state)
        if action is not Action.NOTHING:
            if self._job and self._job is not asyncio.current_task():
                self._job.cancel()
            self._job = self._tasks.create_task(self._act(action))
        self.driver.tell(events.BackendChanged(self.state))
        if self.state is State.STOPPING:
            self._cause = cause
            self.driver.tell(events.BackendLeaving())
        self.changed()

    def save(self, listeners: Listeners) -> SavedBackend:
        return SavedBackend(
            self.relay.state,
            self.lifecycle,
            self.driver.save_links(listeners),
            self.driver.last_number,
            self.hook.save(),
            self.process,
            self.token,
            self.program,
            self.failure.message if self.failure else None,
            self._turns_at_start,
            self._started[1] if self._started and self._started[0] is self.settings else None,
        )

    def resume(self, saved: SavedBackend, listeners: Listeners) -> None:
        self.lifecycle, self.program, self.has_served = saved.lifecycle, saved.program, True
        self._turns_at_start, self.driver.last_number = saved.turns_at_start, saved.last_number
        self._started = None if saved.start_seconds is None else (self.settings, saved.start_seconds)
        if saved.failure:
            self.failure = SenpidError(saved.failure, f"see {self.instance.command('logs')}")
        if self.process:
            self.process.renew_guard()
            self.children.watch(self.process, lambda: self.fire(Event.LOST))
        self.hook.resume(saved.hook, self.settings)
        self.driver.resume(saved.links, listeners)
        self._loop.call_soon(self.children.reap)  # some may have exited during the exec
        self._job = self._tasks.create_task(self._act(STEADY_STATES[self.state]))

    def close(self) -> None:
        """Once it is sleeping for good."""
        if self._job:
            self._job.cancel()

    def now(self) -> float:
        return self._loop.time()

    def remember(self) -> None:
        try:
            remember_backend(self.instance, self.settings)
            if self.program:
                remember_program(self.instance, self.program)
        except OSError as error:
            log.warning("cannot remember the backend in %s", describe(error))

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

        done = await self.driver.command(events.Retire)
        return ["the backend is restarting"] if done.error else list(done.result["reasons"])

    async def survey(self) -> None:
        """Bring the picture of the backend's work up to date, if it answers."""
        if self.state is State.RUNNING:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.driver.command(events.Survey), _SURVEY_SECONDS)

    async def check_now(self) -> None:
        """Probe at once, so that the state is fresh."""
        if self.state is State.RUNNING:
            done = self.probes
            self._probe_now.set()
            await self.until(lambda: self.probes > done or self.state is not State.RUNNING)

    def check_account(self) -> None:
        if self.process and self.process.account and self.process.account.has_changed() != self.relay.has_old_account:
            self.driver.tell(events.AccountChanged(not self.relay.has_old_account))

    def _hear(self, news: actions.Action) -> None:
        match news:
            case actions.Changed():
                self.changed()
            case actions.Publish(event):
                if event["event"] == "failed":
                    failed_turns.add(self.instance, event["turn"])
                self.hook.tell(self.settings, event)
            case actions.BackendNeeded():
                self.fire(Event.DEMAND)
            case actions.BackendRetired():
                self.fire(Event.RETIRE)
            case actions.CheckAccount():
                self.check_account()
            case actions.AccountSet() if self.process and self.process.account:
                self.process.account.accept()
                self.check_account()
            case actions.BackendLost():
                self.fire(Event.LOST)
            case actions.CrashExplained():
                self.lifecycle.forgive()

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
                self.driver.tell(events.BackendFailed(str(self.failure)))
            case Action.REST:
                if self.relay.needs_backend:
                    self.fire(Event.DEMAND)
                else:
                    await asyncio.sleep(_TICK)  # not in the way of a reload or a stop
                    give_back_memory()

    async def _spawn(self) -> None:
        if self._fallback and self._running is self.settings and self.failure:
            self.settings, self._fallback, self._rejection = self._fallback, None, self.failure
        self._running = self.settings
        idle = self.settings.thread_idle_timeout
        policy = Policy(
            None if idle == NEVER else idle, self.settings.client_env, self.instance.command("reload --now")
        )
        self.driver.tell(events.Configured(policy))
        self._turns_at_start = self.relay.turns_completed
        try:
            self.process = self.process or spawn(self.instance, self.settings, self.token, lent=self.relay.lent)
            self.children.watch(self.process, lambda: self.fire(Event.LOST))
            variables = Variables(*thread_variables(self.settings, self.process.environment, MARK_VARIABLE))
        except (SenpidError, OSError) as error:
            self.failure = error if isinstance(error, SenpidError) else SenpidError(describe(error))
            self.fire(Event.LOST)
            return
        self.program = self.process.program
        limit, step, began = self._start_limit(), "listen on its socket", self.now()
        try:
            async with asyncio.timeout(None if limit == NEVER else limit):
                while not is_served(UnixAddress(self.instance.backend_socket)):
                    await asyncio.sleep(min(0.001 + (self.now() - began) / 100, 0.05))
                step = "answer"
                attached = await self.driver.command(
                    partial(events.Attach, kind=self.settings.kind.name, variables=variables)
                )
        except TimeoutError:
            self.fire(Event.LOST, f"did not {step} within {format_duration(limit)}")
            return
        if attached.error:
            self.fire(Event.LOST, "" if attached.error == GONE else attached.error)
        else:
            self.failure = self._fallback = None
            self._started = (self.settings, self.now() - began)
            self.fire(Event.READY)

    def _start_limit(self) -> float:
        """A backend that has started before, and now takes far longer, has hung."""
        settings = self.settings
        if self._started is None or self._started[0] is not settings:
            return settings.start_timeout
        return min(settings.start_timeout, max(settings.hang_timeout, round(3 * self._started[1])))

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(PROBE_INTERVAL, self.settings.hang_timeout / 2)):
                    await self._probe_now.wait()
            self._probe_now.clear()
            if not await self._answers_before_it_hangs():
                self.fire(Event.LOST, f"sent nothing for {format_duration(self.settings.hang_timeout)}")
                return
            if self.process:
                self.children.note_descendants(self.process)
            self.probes += 1
            self.fire(Event.PROBE_ANSWERED)
            self.changed()

    async def _answers_before_it_hangs(self) -> bool:
        async def keep_asking() -> None:
            while True:
                try:
                    return await probe(self.instance.backend_socket)
                except (ConnectionError, RpcError):
                    await asyncio.sleep(_TICK)

        # Time is counted in our own ticks, so none passes while we are frozen together with the backend.
        asking = self._tasks.create_task(keep_asking())
        waited = silent = 0.0
        try:
            while silent < self.settings.hang_timeout:
                heard = self.driver.frames_heard
                await asyncio.wait([asking], timeout=_TICK)
                if asking.done():
                    return True
                waited += _TICK
                silent = silent + _TICK if heard == self.driver.frames_heard else 0.0
                if waited >= PROBE_TIMEOUT:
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
            summary = f"the backend ({self._running.kind.name}) {self._cause or 'was stopped'}"
            if lost:
                process.signal(signal.SIGKILL)
                await self._hear_last_frames()
            self.driver.tell(events.BackendGone(summary, crashed=lost))
            if politely:
                self.children.note_descendants(process)
                process.signal(signal.SIGTERM)
                await self.children.exits_within(process, self._running.kind.exit_seconds)
            await self.children.end(process)
            self.process = None
            if lost:
                log.error("%s", summary)
                last_words = process.last_words
                message = f"{summary}; its last output was:{last_words}" if last_words else summary
                self.failure = SenpidError(message, f"see {self.instance.command('logs')}")
        self.fire(self.lifecycle.departure if self.has_served or not lost else Event.GONE_FOR_GOOD)

    async def _hear_last_frames(self) -> None:
        """What a dead backend had sent is still in the sockets, and its clients are owed it."""
        deadline = self.now() + _EXIT_NEWS_SECONDS
        while self.relay.is_hearing and self.now() < deadline:
            await asyncio.sleep(0.001)
