"""What each command on the control socket does."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from senpid.errors import SenpidError
from senpid.instance.flags import merge_flags
from senpid.instance.settings import load_settings
from senpid.instance.token import load_token
from senpid.protocol.envelope import Json
from senpid.protocol.errors import NoActiveTurn, RpcError
from senpid.supervisor import orders
from senpid.supervisor.control import Command
from senpid.supervisor.keeper import converse
from senpid.supervisor.lifecycle import State
from senpid.supervisor.orders import Progress
from senpid.supervisor.relay import monitor
from senpid.supervisor.relay.upstream import BackendGone
from senpid.supervisor.report import status_of

if TYPE_CHECKING:
    from senpid.supervisor.daemon import Daemon

_ENDING_SECONDS = 10.0


async def _status(daemon: "Daemon", command: Command, progress: Progress) -> Json:
    await daemon.keeper.check_now()
    await orders.survey(daemon.keeper)
    return status_of(daemon, verbose=command.verbose)


async def _start(daemon: "Daemon", command: Command, progress: Progress) -> Json:
    """A `start` that found us running: wait until we serve, and name the flags that it could not apply."""
    keeper = daemon.keeper
    asked = load_settings(daemon.instance, merge_flags(daemon.premises.flags, command.flags)).shown()
    if not await keeper.until(lambda: daemon.ready or keeper.closing, 1):
        progress("waiting for the backend to answer")
        await keeper.until(lambda: daemon.ready or keeper.closing)
    if keeper.failure and not daemon.ready:
        raise keeper.failure
    if daemon.stopping:
        return {"status": "stopping"}
    await keeper.check_now()
    if keeper.state is State.UNRESPONSIVE:
        progress("waiting for the backend, which is unresponsive, to answer or be replaced")
        await keeper.until(lambda: keeper.state is not State.UNRESPONSIVE)
    if keeper.state is not State.SLEEPING:
        await keeper.wake()
    running = keeper.settings.shown()
    return status_of(daemon) | {"ignored_flags": [key for key in command.flags if asked[key] != running[key]]}


async def _stop(daemon: "Daemon", command: Command, progress: Progress) -> Json:
    await daemon.stop(0.0 if command.now else command.seconds, progress)
    return {"status": "stopping"}


async def _reload(daemon: "Daemon", command: Command, progress: Progress) -> Json:
    settings = await daemon.reloader.reload(command.seconds, command.now, progress)
    return status_of(daemon) | {"overridden_by_flags": list(settings.overridden)}


async def _sleep(daemon: "Daemon", command: Command, progress: Progress) -> Json:
    await orders.sleep_now(daemon.keeper)
    return status_of(daemon)


async def _wake(daemon: "Daemon", command: Command, progress: Progress) -> Json:
    await daemon.keeper.wake()
    daemon.keeper.relay.hub.touch()
    return status_of(daemon)


async def _interrupt(daemon: "Daemon", command: Command, progress: Progress) -> Json:
    keeper, hub = daemon.keeper, daemon.keeper.relay.hub
    await orders.survey(keeper)
    thread = hub.book.get(command.thread)
    try:
        if not (hub.monitor and thread and thread.active):
            raise NoActiveTurn(0, "no running turn")
        ended = thread.turns_ended
        async with asyncio.timeout(_ENDING_SECONDS):
            turn_id = await converse(monitor.interrupt(hub.monitor, thread))
            await keeper.until(lambda: thread.turns_ended > ended or not thread.active)
    except RpcError as error:
        hint = f"{daemon.instance.command('status -v')} lists the busy threads"
        raise SenpidError(f"cannot interrupt thread {command.thread}: {error.message}", hint) from None
    except (BackendGone, TimeoutError):
        hint = f"{daemon.instance.command('reload --now')} replaces it"
        raise SenpidError("the backend did not end the turn", hint) from None
    return {"status": "interrupted", "thread": thread.id, "turn": turn_id}


async def _reread_token(daemon: "Daemon", command: Command, progress: Progress) -> Json:
    daemon.set_token(load_token(daemon.instance, daemon.keeper.settings.ws_auth))
    return {}


_COMMANDS: dict[str, Callable[["Daemon", Command, Progress], Awaitable[Json]]] = {
    "status": _status,
    "start": _start,
    "stop": _stop,
    "reload": _reload,
    "sleep": _sleep,
    "wake": _wake,
    "interrupt": _interrupt,
    "reread-token": _reread_token,
}


async def obey(daemon: "Daemon", command: Command, progress: Progress) -> Json:
    if command.command not in _COMMANDS:
        hint = f"it may be older than the CLI: run {daemon.instance.command('restart')}"
        raise SenpidError(f"the supervisor does not know the command {command.command!r}", hint)
    if command.command not in ("status", "start", "stop"):
        await daemon.keeper.until(lambda: daemon.ready or daemon.keeper.closing)
        if daemon.keeper.closing:
            raise SenpidError(f"instance {daemon.instance.name} is stopping")
    return await _COMMANDS[command.command](daemon, command, progress)
