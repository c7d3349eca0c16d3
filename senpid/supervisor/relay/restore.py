"""Making a new backend look like the old one, and closing the books on what was cut."""

from contextlib import suppress

from senpid.protocol import close_codes
from senpid.protocol.envelope import Json, now_ms
from senpid.protocol.errors import INTERNAL_ERROR, RpcError
from senpid.relay.fields import table, text
from senpid.relay.permissions import Rights
from senpid.supervisor.relay import monitor as monitoring
from senpid.supervisor.relay import self_starting
from senpid.supervisor.relay.holds import STARTED_BY
from senpid.supervisor.relay.hub import Hub
from senpid.supervisor.relay.promise import together
from senpid.supervisor.relay.session import Session
from senpid.supervisor.relay.threads import IDLE, NOT_LOADED, Thread
from senpid.supervisor.relay.turns import JOINED
from senpid.supervisor.relay.upstream import BackendGone, Upstream
from senpid.supervisor.rights_store import UnreadableRights

_CONFIRM_ATTEMPTS = 3  # Codex answers a settings update before it has applied it


def _bare_resume(thread_id: str) -> Json:
    return {"threadId": thread_id, "excludeTurns": True}


async def load_threads(hub: Hub, monitor: Upstream) -> None:
    """Load every thread with its rights. No client is connected to this backend yet, so none hears it."""
    for (method, _), params in list(hub.process_settings.items()):
        await monitor.try_ask(method, params)
    for thread in hub.book:
        if not (hub.subscribers(thread.id) or hub.would_be_loaded(thread)):
            hub.book.forget(thread.id)
            if thread.loaded and not thread.fault:
                hub.broadcast("thread/status/changed", {"threadId": thread.id, "status": NOT_LOADED})
                hub.broadcast("thread/closed", {"threadId": thread.id})
            monitoring.discard_if_untouched(hub, monitor, thread)
    await together(_load(hub, monitor, thread) for thread in hub.book if not thread.parent_id)
    for thread in hub.book:
        if thread.parent_id:  # in the order of their birth, so each after its parent
            await _load(hub, monitor, thread)


async def _load(hub: Hub, monitor: Upstream, thread: Thread) -> None:
    used_at, params = thread.used_at, _bare_resume(thread.id)
    thread.fault, thread.terminals = "", 0
    try:
        if thread.ephemeral:
            raise RpcError(INTERNAL_ERROR, "it was ephemeral, and ended with the backend")
        if not hub.kind.forgets_rights:
            await monitor.ask("thread/resume", params)
        elif rights := hub.book.rights_of(thread.id):
            if config := await monitor.try_ask("config/read", {"cwd": rights.settings.cwd}):
                rights = rights.under(table(config, "config"))
            hub.book.set_rights(thread, rights)
            if rights.has_other_environments:
                await self_starting.hold_back(monitor, thread)
            reply = await monitor.ask("thread/resume", params | rights.yielding_to({}).as_params(experimental=True))
            await confirm(hub, monitor, thread, rights, reply)
            await self_starting.let_go(monitor, thread)
        else:
            raise RpcError(INTERNAL_ERROR, "the backend went before its rights were known")
    except RpcError as error:
        mark_faulty(hub, thread, error.message)
    except UnreadableRights as error:
        mark_faulty(hub, thread, str(error))
    thread.used_at = used_at


def mark_faulty(hub: Hub, thread: Thread, cause: str) -> None:
    thread.fault = f"senpid could not restore thread {thread.id}: {cause}"
    hub.outside.report(thread.fault)


async def confirm(hub: Hub, monitor: Upstream, thread: Thread, rights: Rights, reply: Json) -> Json:
    """Put right what a resume got wrong, and return the settings then. Raises RpcError if they are wider."""
    if corrections := rights.corrections(reply):
        thread.corrected = True
        await monitor.try_ask("thread/settings/update", {"threadId": thread.id} | corrections)
        for _ in range(_CONFIRM_ATTEMPTS):
            if hub.serving:
                reply = await monitoring.peek(hub, monitor, thread) or reply
            else:
                reply = await monitor.ask("thread/resume", _bare_resume(thread.id))
            if not rights.corrections(reply):
                break
    if wider := rights.exceeded_by(reply):
        with suppress(RpcError):  # a goal starts a turn as soon as its thread is loaded
            await monitoring.interrupt(monitor, thread)
        raise RpcError(INTERNAL_ERROR, f"it would come back with other rights than it had ({', '.join(wider)})")
    return reply


async def read_cut_turns(hub: Hub, monitor: Upstream) -> dict[str, list[Json]]:
    """By thread, the latest turns as stored: the backend may have finished one that no client saw end."""
    thread_ids = list({turn.thread_id for session in hub.sessions for turn in session.turns})
    stored = await together(monitoring.latest_turns(monitor, thread_id, 3, "full") for thread_id in thread_ids)
    return dict(zip(thread_ids, stored, strict=True))


def end_cut_turns(hub: Hub, stored: dict[str, list[Json]], reason: str) -> None:
    """Give each client one ending for each turn and item that it saw begin."""
    endings = []
    for session in hub.sessions:
        for turn in session.turns:
            past = [known for known in stored.get(turn.thread_id, []) if known.get("status") != "inProgress"]
            if turn.id == JOINED:
                turn.id = _id_of_joined_turn(hub, turn.thread_id, past)
            record = next((known for known in past if known.get("id") == turn.id), {})
            if turn.id and not session.turns.has_ended(turn.thread_id, turn.id):
                for params in turn.item_endings(record, now_ms()):
                    session.notify("item/completed", params)
                endings.append((session, turn.ending(record, reason)))
    for thread_id in hub.cut_threads:
        hub.broadcast("thread/status/changed", {"threadId": thread_id, "status": IDLE})
    hub.cut_threads.clear()
    for session, params in endings:
        session.turns.close(params["threadId"], params["turn"]["id"])
        session.notify("turn/completed", params)
    for session in hub.sessions:
        for turn in session.turns:
            session.turns.leave(turn.thread_id)


def _id_of_joined_turn(hub: Hub, thread_id: str, past: list[Json]) -> str:
    seen = (turn.id for other in hub.sessions for turn in other.turns if turn.thread_id == thread_id and turn.id)
    return next(seen, text(past[0], "id") if past else "")


async def rejoin(hub: Hub, session: Session, upstream: Upstream) -> None:
    """Repeat a client's handshake and subscriptions on its new connection."""
    session.replaying = True
    with suppress(BackendGone):
        try:
            await upstream.ask("initialize", session.hello)
        except RpcError as error:
            session.wire.close(close_codes.INTERNAL_ERROR, f"the backend refused this client: {error.message}")
            return
        if session.said_initialized:
            upstream.send(monitoring.INITIALIZED)
        threads = [thread for thread in hub.book if thread.id in session.subscriptions and not thread.fault]
        await together(subscribe(hub, session, upstream, thread) for thread in threads)
        for (method, _), params in list(session.holds.open.items()):
            if STARTED_BY[method].repeatable and await upstream.try_ask(method, params) is None:
                session.holds.cancel(method, params)


async def subscribe(hub: Hub, session: Session, upstream: Upstream, thread: Thread) -> None:
    session.restarted_mcp[thread.id] = set()
    try:
        reply = await upstream.ask("thread/resume", _bare_resume(thread.id))
    except RpcError as error:
        mark_faulty(hub, thread, error.message)
        return
    status = table(reply, "thread", "status")
    if status.get("type") == "active":  # a goal or queued input has started a turn already
        session.notify("thread/status/changed", {"threadId": thread.id, "status": status})
        upstream.pause()  # or its items could reach the client before its start
        try:
            await _announce_running_turn(hub, session, thread)
        finally:
            upstream.resume()
    # Requests about one thread are served in order, so this reply follows the resume's notifications.
    await upstream.try_ask("thread/goal/get", {"threadId": thread.id})


async def _announce_running_turn(hub: Hub, session: Session, thread: Thread) -> None:
    for running in await monitoring.latest_turns(hub.require_monitor(), thread.id, 1, "notLoaded"):
        turn = session.turns.open(thread.id, text(running, "id")) if running.get("status") == "inProgress" else None
        if turn and not turn.announced:
            turn.announced = turn.announced_by_relay = True
            session.notify("turn/started", {"threadId": thread.id, "turn": running})
