"""Waiting for a running backend's work to end: for `sleep`, `reload` and `stop`."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from senpid.errors import SenpidError
from senpid.progress import Progress
from senpid.relay import events
from senpid.relay.report import BusyThread
from senpid.relay.state import Phase
from senpid.supervisor.backend import Backend
from senpid.supervisor.lifecycle import Event, State

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 1.0  # nothing announces the end of a background terminal
_INTERRUPT_SECONDS = 5.0
_LOOK_SECONDS = 5.0  # an observer that has woken the backend may have more to read
_SETTLE_SECONDS = 5.0  # most requests in flight are over sooner


async def sleep_when_idle(backend: Backend) -> None:
    relay = backend.relay
    while True:
        await backend.until(lambda: backend.state is State.RUNNING)
        timeout = backend.settings.idle_timeout
        remaining = max(relay.active_at + timeout, relay.looked_at + min(timeout, _LOOK_SECONDS)) - backend.now()
        if remaining > 0:
            await backend.until_changed(lambda: (backend.state, backend.settings.idle_timeout), remaining)
        elif relay.only_polls_in_flight(backend.now()):
            await asyncio.sleep(0.05)  # a poll must not buy another whole timeout
        elif await backend.retire_if_quiet():
            backend.driver.tell(events.Touched())


async def renew_when_outdated(backend: Backend) -> None:
    while True:
        await backend.until(lambda: backend.relay.is_outdated and backend.state is State.RUNNING)
        log.info("the backend has an old login or lacks a variable, and is replaced at its next quiet moment")
        while backend.relay.is_outdated and await backend.retire_if_quiet():
            await backend.until_changed(
                lambda: (backend.state, backend.relay.awake_because(backend.now())), _RECHECK_SECONDS
            )


async def sleep_now(backend: Backend) -> None:
    """Raises SenpidError, with the reason, while there is work."""
    relay = backend.relay
    await backend.until(lambda: backend.state not in (State.STARTING, State.STOPPING))
    if backend.state in (State.RUNNING, State.UNRESPONSIVE):
        # The ending of a turn reaches its client a moment before it reaches us.
        await backend.survey()
        await backend.until(lambda: relay.phase is Phase.SERVING and not relay.requests_in_flight(), _SETTLE_SECONDS)
        if reasons := await backend.retire_if_quiet():
            raise SenpidError(f"not sleeping: {', '.join(reasons)}", f"see {backend.instance.command('status')}")
    else:
        backend.fire(Event.RETIRE)
    await backend.until(lambda: backend.state is not State.STOPPING)


async def retire_when_quiet(backend: Backend, progress: Progress) -> None:
    """Return once the backend is stopping or down, without having cut anything."""
    while backend.state in (State.STARTING, State.RUNNING, State.UNRESPONSIVE):
        if reasons := await backend.retire_if_quiet():
            progress(f"waiting for a quiet moment: {', '.join(reasons)}")
            await backend.until_changed(
                lambda: (backend.state, backend.relay.awake_because(backend.now())), _RECHECK_SECONDS
            )


async def finish_turns(backend: Backend, deadline: Callable[[], float], progress: Progress) -> None:
    """Wait for the running turns until the deadline, and interrupt the others. New ones must be refused.

    Queued input is waited for. A turn that waits for a person is not, nor one that a goal begins meanwhile.
    """
    relay = backend.relay
    await backend.survey()
    last_awaited = {thread.id: thread.turns_ended for thread in relay.busy_threads(backend.now())}
    interrupted: dict[tuple[str, int], float] = {}
    asking: dict[tuple[str, int], asyncio.Task[None]] = {}
    last_waited = backend.now()

    async def interrupt(turn: tuple[str, int]) -> None:
        if (await backend.driver.command(partial(events.Interrupt, thread_id=turn[0]))).error:
            del asking[turn]  # Codex refuses while a turn is still starting, so the next pass asks again

    def is_awaited(thread: BusyThread) -> bool:
        if thread.has_queue:
            last_awaited[thread.id] = thread.turns_ended + thread.active
        is_finite = not thread.has_goal or thread.turns_ended <= last_awaited.get(thread.id, -1)
        return is_finite and not thread.waiting_for and backend.now() < deadline()

    def picture() -> object:
        busy = [(thread, is_awaited(thread)) for thread in relay.busy_threads(backend.now())]
        return backend.state, busy, relay.requests_in_flight()

    try:
        while relay.phase is not Phase.DOWN and backend.state in (State.RUNNING, State.UNRESPONSIVE):
            now = backend.now()
            busy = relay.busy_threads(now)
            for thread in busy:
                turn = (thread.id, thread.turns_ended)
                if thread.active and not is_awaited(thread) and turn not in asking:
                    if turn not in interrupted:
                        interrupted[turn] = now
                        progress(f"interrupting the turn of thread {thread.id}")
                    asking[turn] = asyncio.create_task(interrupt(turn))
            if waiting := [thread for thread in busy if is_awaited(thread)]:
                last_waited = now
                places = ", ".join(f"{thread.id} in {thread.cwd}" if thread.cwd else thread.id for thread in waiting)
                progress(f"waiting for {len(waiting)} running turn{'s' * (len(waiting) > 1)}: {places}")
            elif relay.requests_in_flight() and now < deadline():
                progress("waiting for requests in flight")
            elif not busy or now > max([last_waited, *interrupted.values()]) + _INTERRUPT_SECONDS:
                return
            await backend.until_changed(picture, 0.25)
    finally:
        for task in asking.values():
            task.cancel()


class Shutdown:
    """A stop, from its first request until the turns have ended. Then `over` is set."""

    def __init__(self, backend: Backend) -> None:
        self.over = asyncio.Event()
        self._backend = backend
        self._deadlines: list[float] = []

    @property
    def under_way(self) -> bool:
        return bool(self._deadlines) or self.over.is_set()

    async def stop(self, timeout: float, progress: Progress) -> None:
        """Cancelling this calls the stop off, unless another is under way."""
        backend = self._backend
        self._deadlines.append(deadline := backend.now() + timeout)
        backend.driver.tell(events.TurnsRefused("senpid is stopping, and starts no new turn"))
        try:
            await finish_turns(backend, lambda: min(self._deadlines), progress)
            self.over.set()
            backend.changed()
        finally:
            self._deadlines.remove(deadline)
            if not self.under_way:
                log.info("the stop was called off")
                backend.driver.tell(events.TurnsRefused(""))
