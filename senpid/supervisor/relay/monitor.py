"""The relay's own connection: it subscribes to nothing, and learns which threads are loaded and busy."""

from contextlib import suppress

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, Json
from senpid.relay.fields import rows, table, text
from senpid.relay.permissions import Rights, Settings
from senpid.supervisor.relay.greeting import GREETING_NOTIFICATIONS, NEUTRAL_CLIENT
from senpid.supervisor.relay.hub import Hub
from senpid.supervisor.relay.promise import together
from senpid.supervisor.relay.session import GOAL_SNAPSHOTS, TURN_PROGRESS, Session
from senpid.supervisor.relay.threads import Thread
from senpid.supervisor.relay.turns import TEXT_DELTAS
from senpid.supervisor.relay.upstream import BackendGone, Upstream

# Codex subscribes every connection to sub-agents unasked.
_MUTED = (
    *TURN_PROGRESS,
    *TEXT_DELTAS,
    "item/commandExecution/outputDelta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "turn/diff/updated",
)
INITIALIZED = envelope.encode({"method": "initialized"})


async def connect(hub: Hub) -> Upstream:
    def hear(message: Envelope, frame: Frame) -> None:
        if message.id is None and message.method:  # a server request is for the clients to answer
            _hear(hub, monitor, message.method, message)

    monitor = hub.monitor = Upstream(hub.outside.dial(), hear, lambda *_: None, hub.outside.lost_backend)
    hub.greeting.notifications.clear()
    hello = {
        "clientInfo": hub.greeting.first_client or NEUTRAL_CLIENT,
        "capabilities": {"experimentalApi": True, "optOutNotificationMethods": _MUTED},
    }
    hub.greeting.heard(await monitor.ask("initialize", hello), names_clients=hub.kind.names_clients)
    monitor.send(INITIALIZED)
    return monitor


def _hear(hub: Hub, monitor: Upstream, method: str, message: Envelope) -> None:
    params = envelope.members(message.params)
    thread_id = text(params, "threadId")
    if method in GREETING_NOTIFICATIONS:
        if method == "remoteControl/status/changed":
            hub.remote_control = params.get("status") != "disabled"
            hub.greeting.notifications = {key: None for key in hub.greeting.notifications if key[0] != method}
        if len(hub.greeting.notifications) < 32:
            hub.greeting.notifications[method, bytes(message.params)] = None
    elif method == "thread/status/changed" and thread_id:
        _status_changed(hub, monitor, thread_id, table(params, "status"))
    elif method in GOAL_SNAPSHOTS and (thread := hub.book.get(thread_id)):
        thread.goal_active = text(params, "goal", "status") == "active"
        hub.outside.changed()
    elif method in ("thread/closed", "thread/archived", "thread/deleted"):
        for session in hub.sessions:
            session.unsubscribe(thread_id)
        gone = hub.book.forget(thread_id)
        if method == "thread/deleted":
            hub.book.store.delete(thread_id)
        elif method == "thread/closed" and gone:
            discard_if_untouched(hub, monitor, gone)
        hub.outside.changed()


def _status_changed(hub: Hub, monitor: Upstream, thread_id: str, status: Json) -> None:
    if status.get("type") == "notLoaded":
        # It may be on its way back, with new overrides; if not, `thread/closed` follows.
        if thread := hub.book.get(thread_id):
            hub.book.set_status(thread, status)
        hub.outside.changed()
        return
    thread = hub.book.note(thread_id)
    ended_before = thread.turns_ended
    hub.book.set_status(thread, status)
    hub.turns_completed += thread.turns_ended - ended_before
    if thread.active and not thread.adopted and hub.kind.forgets_rights and not _is_being_resumed(hub, thread):
        hub.in_background(_adopt(hub, monitor, thread))
    hub.touch()


def _is_being_resumed(hub: Hub, thread: Thread) -> bool:
    return any(
        call.thread_id == thread.id and call.method == "thread/resume"
        for session in hub.sessions
        if session.upstream
        for call in session.upstream.calls.values()
    )


async def _adopt(hub: Hub, monitor: Upstream, thread: Thread) -> None:
    """Record the rights of a thread that no client started: a sub-agent."""
    thread.adopted = True
    reply = await peek(hub, monitor, thread)
    if reply is not None and thread.rights is None:
        hub.book.describe(table(reply, "thread"))
        parent = hub.book.get(thread.parent_id)
        inherited = Rights(Settings(), parent.rights.config if parent and parent.rights else {})
        hub.book.set_rights(thread, inherited.reported(reply))


async def peek(hub: Hub, monitor: Upstream, thread: Thread) -> Json | None:
    """A loaded thread's settings, which only a resume tells."""
    audience = [session for session in hub.sessions if session.upstream and session.hello]
    for session in audience:
        session.goal_echoes.add(thread.id)
    try:
        reply = await monitor.try_ask("thread/resume", {"threadId": thread.id, "excludeTurns": True})
        await monitor.try_ask("thread/unsubscribe", {"threadId": thread.id})
        await monitor.try_ask("thread/goal/get", {"threadId": thread.id})
        await together(flush(session) for session in audience)
    finally:
        for session in audience:
            session.goal_echoes.discard(thread.id)
    return reply


async def flush(session: Session) -> None:
    """Return once the session has been sent everything that the backend had for it."""
    if session.upstream:
        with suppress(BackendGone):
            await session.upstream.try_ask("thread/loaded/list", {"limit": 1})


def discard_if_untouched(hub: Hub, monitor: Upstream, thread: Thread) -> None:
    """Delete a thread that plain Codex would never have stored."""

    async def discard() -> None:
        about = {"threadId": thread.id}
        # Another Codex may have used it since.
        described, turns, goal, queue = [
            await monitor.try_ask(f"thread/{method}", about)
            for method in ("read", "turns/list", "goal/get", "queue/list")
        ]
        if not (described and turns and goal and queue):
            return
        if not (text(described, "thread", "name") or turns.get("data") or goal.get("goal") or queue.get("data")):
            hub.discarded.append(thread.id)
            await monitor.try_ask("thread/delete", about)

    if thread.untouched:
        hub.in_background(discard())


async def survey(hub: Hub, monitor: Upstream) -> None:
    """Catch up with the backend, and count the background terminals, which nothing announces."""

    async def count_terminals(thread: Thread) -> None:
        turns_ended = thread.turns_ended
        listed = await monitor.try_ask("thread/backgroundTerminals/list", {"threadId": thread.id})
        if not thread.active and thread.turns_ended == turns_ended:
            thread.terminals = len(rows(listed, "data"))

    await monitor.try_ask("thread/loaded/list", {"limit": 1})
    if hub.kind.has_background_terminals:
        await together(count_terminals(thread) for thread in hub.book if thread.terminals != 0 and not thread.active)


async def latest_turns(monitor: Upstream, thread_id: str, count: int, view: str) -> list[Json]:
    params = {"threadId": thread_id, "limit": count, "sortDirection": "desc", "itemsView": view}
    return [table(turn) for turn in rows(await monitor.try_ask("thread/turns/list", params), "data")]


async def interrupt(monitor: Upstream, thread: Thread) -> str:
    """Interrupt a thread's running turn, and return its id. Raises RpcError."""
    # An ephemeral thread has no history to ask, and a goal's turn may have had no client to see it start.
    turn_id = thread.turn_id
    if not thread.ephemeral:
        stored = await latest_turns(monitor, thread.id, 1, "notLoaded")
        turn_id = next((text(turn, "id") for turn in stored if turn.get("status") == "inProgress"), turn_id)
    await monitor.ask("turn/interrupt", {"threadId": thread.id, "turnId": turn_id})
    return turn_id
