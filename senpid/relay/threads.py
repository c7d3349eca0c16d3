"""Keeping the relay's entries for threads: their subscribers, their status and their rights."""

from senpid.protocol.types import Json
from senpid.relay import connections, methods, noise
from senpid.relay.actions import SaveRights
from senpid.relay.context import Context
from senpid.relay.fields import text
from senpid.relay.permissions import Rights
from senpid.relay.state import IDLE, NOT_LOADED, Client, Connection, State, Task, Thread
from senpid.relay.thread_states import ThreadState

TURN_START_SECONDS = 2.0  # from the reply to `turn/start` until its thread must have become active
DELIVERY_SECONDS = 5.0  # from the status `idle` until the turn's ending must have come
LIVE_MEMBERS = ("environments", "canAcceptDirectInput", "daybreakProgramPropagationEnrolled")
_UNLOAD_MARGIN_SECONDS = 5.0
_SEEN = ("title", "tokens", "since", "ending")


def note(context: Context, thread_id: str, *, loaded: bool = True) -> Thread:
    """The entry for a thread that is loaded, or about to be; new if need be."""
    thread = context.state.threads.get(thread_id)
    if thread is None:
        state, status = (ThreadState.LIVE, IDLE) if loaded else (ThreadState.ASLEEP, NOT_LOADED)
        thread = Thread(thread_id, state, status, context.now, context.now, loaded)
        context.state.threads[thread_id] = thread
        if seen := context.state.recent.pop(thread_id, None):
            thread.title, thread.tokens, thread.since, thread.ending = (seen[key] for key in _SEEN)
        context.review(thread)
    return thread


def describe(state: State, thread: Thread, description: Json) -> None:
    """Learn from the backend's `Thread` object of a loaded thread."""
    thread.cwd = text(description, "cwd") or thread.cwd
    thread.title = (text(description, "name") or text(description, "preview"))[:200] or thread.title
    thread.rollout = text(description, "path")
    thread.ephemeral = description.get("ephemeral") is True
    thread.live_members = {key: description[key] for key in LIVE_MEMBERS if description.get(key) is not None}
    parent = state.threads.get(text(description, "parentThreadId"))
    if parent and not thread.parent_id and thread not in family(state, parent):
        thread.parent_id = parent.id
        parent.children.append(thread.id)


def family(state: State, thread: Thread) -> list[Thread]:
    """A thread with its sub-agents and ancestors, each after its parent. They sleep and wake together."""
    while thread.parent_id:
        thread = state.threads[thread.parent_id]
    members = [thread]
    for member in members:
        members += [state.threads[child] for child in member.children]
    return members


def review_family(context: Context, thread: Thread) -> None:
    for member in family(context.state, thread):
        context.review(member)


def remove(context: Context, thread: Thread) -> None:
    state = context.state
    review_family(context, thread)
    for client_id in list(thread.subscribers):
        unsubscribe(context, state.clients[client_id], thread)
    for connection_id in list(thread.attached):
        detached(context, state.connections[connection_id], thread)
    if thread.parent_id:
        state.threads[thread.parent_id].children.remove(thread.id)
    for child in thread.children:
        state.threads[child].parent_id = ""
    for request in reversed(thread.waiting):  # the backend will say what has become of it
        state.clients[request.client].hold_first(request)
        context.clients[request.client] = None
    del state.threads[thread.id]


# Work


def is_busy(context: Context, thread: Thread) -> bool:
    """Whether it has a turn that is about to start, running, or over but not yet delivered."""
    if thread.active or thread.starting or thread.turn_expected_until > context.now:
        return True
    return context.now < thread.used_at + DELIVERY_SECONDS and any(
        not turn.ended
        for connection_id in thread.attached
        for turn in context.state.connections[connection_id].turns.get(thread.id, {}).values()
    )


def is_surely_loaded(context: Context, thread: Thread) -> bool:
    """Whether a resume that states nothing will find it as the relay left it."""
    if not (thread.loaded and thread.verified) or thread.fault:
        return False
    unloads_at = thread.released_at + context.state.unload_seconds
    return bool(thread.active or thread.attached) or context.now + _UNLOAD_MARGIN_SECONDS < unloads_at


def set_rights(context: Context, thread: Thread, rights: Rights, task: Task | None = None) -> bool:
    """Record them, and say whether they are going to the disk. The task then waits for that."""
    thread.cwd = rights.settings.cwd or thread.cwd
    changed, thread.rights = rights != thread.rights, rights
    if not changed or thread.ephemeral:
        return False
    context.actions.append(SaveRights(task.id if task else 0, thread.id, thread.rollout, rights))
    if task:
        task.waiting += 1
    return True


# Subscriptions. A client is subscribed in its own eyes; a connection is attached in the backend's.


def subscribe(client: Client, thread: Thread) -> None:
    client.subscriptions.add(thread.id)
    thread.subscribers.add(client.id)


def unsubscribe(context: Context, client: Client, thread: Thread) -> None:
    if client.id in thread.subscribers:
        thread.used_at = context.now
    client.subscriptions.discard(thread.id)
    thread.subscribers.discard(client.id)
    client.asked = {key: asked for key, asked in client.asked.items() if asked.thread_id != thread.id}
    pool = thread.followers.pop(client.id, None)
    if pool in thread.attached and pool not in thread.followers.values():
        detach(context, context.state.connections[pool], thread)
    context.review(thread)


def detach(context: Context, connection: Connection, thread: Thread, task: Task | None = None) -> None:
    connections.ask(context, task, methods.UNSUBSCRIBE, {"threadId": thread.id}, on=connection.id)
    detached(context, connection, thread)


def detach_all(context: Context, thread: Thread, task: Task | None = None) -> None:
    thread.followers.clear()
    for connection_id in sorted(thread.attached):
        detach(context, context.state.connections[connection_id], thread, task)


def detached(context: Context, connection: Connection, thread: Thread) -> None:
    if connection.id in thread.attached:
        thread.attached.remove(connection.id)
        thread.released_at = context.now
    connection.turns.pop(thread.id, None)
    noise.subscription_settled(connection, thread.id)
    context.review(thread)
