"""The backend's notifications: what the relay learns from each, and whom it passes them to."""

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame
from senpid.protocol.types import Json
from senpid.relay import (
    activity,
    approvals,
    greeting,
    jobs,
    methods,
    monitor,
    noise,
    open_turns,
    operations,
    pools,
    threads,
)
from senpid.relay.actions import Send
from senpid.relay.context import Context
from senpid.relay.fields import dig, table, thread_id_of
from senpid.relay.open_turns import Progress
from senpid.relay.state import NOT_LOADED, Connection, Role, Thread

_WATCHED = noise.MAYBE_NOISE | methods.GREETINGS | methods.REMOVED | {methods.RESOLVED, methods.SETTINGS_UPDATED}
_WATCHED |= operations.ENDED_BY.keys()


def receive(context: Context, connection: Connection, method: str, message: Envelope, frame: Frame) -> None:
    thread_id, clients = "", context.state.clients
    if method in methods.TEXT_DELTAS or method in methods.TURN_PROGRESS:
        progress = open_turns.read_progress(message.params)
        thread_id = progress.thread_id
        if thread_id:
            _follow(context, connection, method, progress, message)
    elif method in monitor.HEARD and connection.role is Role.MONITOR:
        monitor.hear(context, method, message)
    elif method == "account/rateLimits/updated":
        _limits_updated(context, table(envelope.members(message.params), "rateLimits"))
    elif method in _WATCHED:
        thread_id = thread_id_of(message.params)
        watched = _watch(context, connection, method, thread_id, message, frame)
        if watched is None:
            return
        frame = watched
    elif connection.role is Role.POOL or (connection.client in clients and clients[connection.client].has_followed):
        thread_id = thread_id_of(message.params)
    _deliver(context, connection, method, thread_id, frame)


def _deliver(context: Context, connection: Connection, method: str, thread_id: str, frame: Frame) -> None:
    clients = context.state.clients
    for client_id in pools.recipients(context.state, connection, thread_id, method):
        if (client := clients.get(client_id)) and method not in client.muted:
            context.actions.append(Send(client_id, frame))


def _make_up(context: Context, connection: Connection, method: str, params: Json) -> None:
    _deliver(context, connection, method, params["threadId"], envelope.notification(method, params))


def announce_removal(context: Context, connection: Connection, thread_id: str) -> None:
    """A loaded thread is unloaded before it is archived or deleted, so a sleeping one must seem to be."""
    if (marks := connection.noise.pop(thread_id, None)) and marks.removal:
        _make_up(context, connection, methods.STATUS, {"threadId": thread_id, "status": NOT_LOADED})


def _follow(context: Context, connection: Connection, method: str, progress: Progress, message: Envelope) -> None:
    thread_id, turn_id = progress.thread_id, progress.turn_id
    if connection.noise and noise.turn_began(connection, thread_id) and method != "turn/started":
        _announce_late(context, connection, thread_id, turn_id)
    if method in methods.TEXT_DELTAS:
        if (turn := open_turns.find(connection, thread_id, turn_id)) and (item := turn.items.get(progress.item_id)):
            item.text += progress.delta.encode()
        return
    open_turns.follow(connection, method, progress, message.params)
    if method == "turn/started":
        thread = threads.note(context, thread_id)
        activity.turn_began(context, thread, turn_id)
        if connection.id not in thread.attached and not (thread.pretended or thread.load):
            _subscribed_unasked(context, connection, thread)
    elif method == "turn/completed":
        approvals.turn_ended(context, connection, thread_id)
        noise.subscription_settled(connection, thread_id)
        context.touch()
        if (ended := context.state.threads.get(thread_id)) and (ref := progress.turn):
            jobs.turn_ended(context, ended, {"id": turn_id, "status": ref.status, "error": ref.error})
            context.review(ended)
    elif progress.item and (working := context.state.threads.get(thread_id)):
        activity.turn_began(context, working, turn_id)
        if turn_id == working.turn_id:
            activity.item_progressed(context, working, method, progress.item.id, message.params)


def _limits_updated(context: Context, limits: Json) -> None:
    windows = [table(limits, name) for name in ("primary", "secondary")]
    resets = [window.get("resetsAt") for window in windows if window.get("usedPercent") == 100]
    if any(windows):
        context.state.limit_resets_at = float(max((each for each in resets if isinstance(each, int)), default=0))


def _announce_late(context: Context, connection: Connection, thread_id: str, turn_id: str) -> None:
    if (turn := open_turns.begin(connection, thread_id, turn_id)) and not turn.announced:
        turn.announced = True
        started: Json = {"id": turn_id, "items": [], "itemsView": "notLoaded", "status": "inProgress", "error": None}
        _make_up(context, connection, "turn/started", {"threadId": thread_id, "turn": started})


def _subscribed_unasked(context: Context, connection: Connection, thread: Thread) -> None:
    """Codex subscribes every connection to a new sub-agent."""
    if connection.role is Role.POOL and (thread.parent_id or not thread.verified):
        newcomers = connection.members - thread.subscribers
        for client_id in newcomers:
            pools.follow(context.state.clients[client_id], thread, connection)
    elif connection.client in context.state.clients and connection.client not in thread.followers:
        newcomers = {connection.client}
    else:
        return
    thread.attached.add(connection.id)
    for client_id in newcomers:
        threads.subscribe(context.state.clients[client_id], thread)
    context.review(thread)


def _watch(
    context: Context, connection: Connection, method: str, thread_id: str, message: Envelope, frame: Frame
) -> Frame | None:
    """Learn from a notification, and return the frame to pass on, if any."""
    state = context.state
    if method == methods.TOKEN_USAGE and (thread := state.threads.get(thread_id)):
        tokens = dig(envelope.members(message.params), "tokenUsage", "total", "totalTokens")
        thread.tokens = tokens if isinstance(tokens, int) else None
        context.review(thread)
    if method in noise.MAYBE_NOISE:
        return None if noise.is_noise(state, connection, thread_id, message) else frame
    if method in methods.GREETINGS:
        _greet(context, connection, method, bytes(message.params).decode(), frame)
        return None
    if method == methods.RESOLVED:
        return approvals.resolved(context, connection, thread_id, message, frame)
    if method == methods.SETTINGS_UPDATED:
        thread = state.threads.get(thread_id)
        if thread and thread.corrected:  # Codex can announce that long after its reply
            return None
        if thread:
            _settings_updated(context, connection, thread, table(envelope.members(message.params), "threadSettings"))
    elif method in methods.REMOVED:
        if thread_id in state.discarded:
            return None
        announce_removal(context, connection, thread_id)
    elif client := state.clients.get(connection.client):
        operations.end(client, method, envelope.members(message.params))
        context.touch()
    return frame


def _greet(context: Context, connection: Connection, method: str, params: str, frame: Frame) -> None:
    """A connection that the relay has made is greeted again. Its clients get only what is new."""
    is_repeat = connection.replayed and method + params not in connection.greeted_with
    if is_repeat:
        connection.greeted_with.add(method + params)
    for client_id in pools.recipients(context.state, connection, ""):
        client = context.state.clients.get(client_id)
        if client and (greeting.is_news(client, method, params) or not is_repeat) and method not in client.muted:
            context.actions.append(Send(client_id, frame))


def _settings_updated(context: Context, connection: Connection, thread: Thread, settings: Json) -> None:
    for pending in connection.pending.values():
        if pending.thread_id == thread.id and pending.method in methods.CHANGES_RIGHTS:
            pending.notified = settings
    if thread.rights and thread.confirmed and not (thread.load or thread.fault):
        threads.set_rights(context, thread, thread.rights.notified(settings).within(thread.confirmed.settings))
