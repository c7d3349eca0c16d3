"""What `sleep`, `reload` and `stop` do to a running backend."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

from senpid.errors import ConfigError, SenpidError
from senpid.instance.environment import backend_environment
from senpid.instance.settings import Settings
from senpid.protocol.errors import RpcError
from senpid.supervisor.keeper import Keeper, converse
from senpid.supervisor.lifecycle import Event, State
from senpid.supervisor.process import BackendProcess, describe_exit, find_program
from senpid.supervisor.relay import monitor, work
from senpid.supervisor.relay.threads import Thread
from senpid.supervisor.relay.upstream import BackendGone

Progress = Callable[[str], object]
_RECHECK_SECONDS = 1.0  # nothing announces the end of a background terminal
_INTERRUPT_SECONDS = 5.0
_CHECK_SECONDS = 30.0
_SURVEY_SECONDS = 1.0
_SETTLE_SECONDS = 5.0  # most requests in flight are over sooner
_BUSY_STATES = (State.STARTING, State.STOPPING)
_DOWN_STATES = (State.SLEEPING, State.FAILED)


def once(progress: Progress) -> Progress:
    """Pass a note on only when it differs from the one before."""
    last = ""

    def tell(note: str) -> None:
        nonlocal last
        if note != last:
            last = note
            progress(note)

    return tell


async def survey(keeper: Keeper) -> None:
    """Bring the picture of the backend's work up to date, if it answers."""
    hub = keeper.relay.hub
    if hub.monitor and keeper.state is State.RUNNING:
        with suppress(BackendGone, TimeoutError):
            await asyncio.wait_for(converse(monitor.survey(hub, hub.monitor)), _SURVEY_SECONDS)


async def sleep_when_idle(keeper: Keeper) -> None:
    hub = keeper.relay.hub
    while True:
        await keeper.until(lambda: keeper.state is State.RUNNING)
        remaining = hub.active_at + keeper.settings.idle_timeout - keeper.now()
        if remaining > 0:
            await keeper.until_changed(lambda: (keeper.state, keeper.settings.idle_timeout), remaining)
        elif work.only_polls_in_flight(hub):
            await asyncio.sleep(0.05)  # a poll must not buy another whole timeout
        elif await keeper.retire_if_quiet():
            hub.active_at = keeper.now()


async def sleep_now(keeper: Keeper) -> None:
    """Raises SenpidError, with the reason, while there is work."""
    hub = keeper.relay.hub
    await keeper.until(lambda: keeper.state not in _BUSY_STATES)
    if keeper.state in (State.RUNNING, State.UNRESPONSIVE):
        # The ending of a turn reaches its client a moment before it reaches us.
        await survey(keeper)
        await keeper.until(lambda: hub.serving and not work.requests_in_flight(hub), _SETTLE_SECONDS)
        if reasons := await keeper.retire_if_quiet():
            raise SenpidError(f"not sleeping: {', '.join(reasons)}", f"see {keeper.instance.command('status -v')}")
    else:
        keeper.fire(Event.RETIRE)
    await keeper.until(lambda: keeper.state is not State.STOPPING)


async def check_program(keeper: Keeper, settings: Settings, token: str | None) -> None:
    """Raises SenpidError unless the backend that these settings name can run."""
    arguments = settings.kind.check_arguments
    if arguments is None or settings.command[1:2] != settings.kind.command[1:2]:
        find_program(settings, backend_environment(keeper.instance, settings, os.environ))
        return
    trial = BackendProcess(keeper.instance, settings, token, arguments)
    keeper.children.watch(trial)
    try:
        await keeper.children.exits_within(trial, _CHECK_SECONDS)
        code = trial.exit_code
    finally:
        await keeper.children.end(trial)
    if code != 0:
        outcome = "did not finish" if code is None else describe_exit(code)
        raise ConfigError(f"{trial.program} cannot run: with `{' '.join(arguments)}` it {outcome}{trial.last_words}")


async def retire_when_quiet(keeper: Keeper, progress: Progress) -> None:
    """Return once the backend is stopping or down, without having cut anything."""
    hub = keeper.relay.hub
    while keeper.state not in (*_DOWN_STATES, State.STOPPING, State.BACKOFF):
        reasons = await keeper.retire_if_quiet()
        if reasons:
            progress(f"waiting for a quiet moment: {', '.join(reasons)}")
            await keeper.until_changed(lambda: (keeper.state, work.awake_because(hub)), _RECHECK_SECONDS)


async def finish_turns(keeper: Keeper, deadline: Callable[[], float], progress: Progress) -> None:
    """Wait for the running turns until the deadline, and interrupt the others. New ones must be refused.

    A turn that waits for a person, or that begins by itself meanwhile, is not waited for.
    """
    hub = keeper.relay.hub
    await survey(keeper)
    awaited = {thread: thread.turns_ended for thread in work.busy_threads(hub)}
    interrupted: dict[tuple[Thread, int], float] = {}
    asked: set[tuple[Thread, int]] = set()
    last_waited = keeper.now()

    async def interrupt(thread: Thread) -> None:
        asked.add(turn := (thread, thread.turns_ended))
        try:
            await monitor.interrupt(hub.require_monitor(), thread)
        except RpcError:
            asked.remove(turn)  # Codex refuses while a turn is still starting, so the next pass asks again

    def is_awaited(thread: Thread) -> bool:
        is_known = awaited.get(thread) == thread.turns_ended or (thread.queued and not thread.goal_active)
        return is_known and not thread.waits_for_person and keeper.now() < deadline()

    def picture() -> object:
        busy = [(thread, thread.active, is_awaited(thread)) for thread in work.busy_threads(hub)]
        return keeper.state, busy, work.requests_in_flight(hub)

    while hub.monitor and keeper.state in (State.RUNNING, State.UNRESPONSIVE):
        busy, now = work.busy_threads(hub), keeper.now()
        for thread in busy:
            turn = (thread, thread.turns_ended)
            if thread.active and not is_awaited(thread) and turn not in asked:
                if turn not in interrupted:
                    interrupted[turn] = now
                    progress(f"interrupting the turn of thread {thread.id}")
                hub.in_background(interrupt(thread))
        waiting = [thread for thread in busy if is_awaited(thread)]
        if waiting:
            last_waited = now
            places = ", ".join(f"{thread.id} in {thread.cwd}" if thread.cwd else thread.id for thread in waiting)
            progress(f"waiting for {len(waiting)} running turn{'s' * (len(waiting) > 1)}: {places}")
        elif work.requests_in_flight(hub) and now < deadline():
            progress("waiting for requests in flight")
        elif not busy or now > max([last_waited, *interrupted.values()]) + _INTERRUPT_SECONDS:
            return
        await keeper.until_changed(picture, 0.25)
