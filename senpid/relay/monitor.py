"""The relay's own connection. The backend tells every connection which threads are loaded and busy.

It subscribes only to a job, or to a working thread that no client does, and so learns of their approvals.
"""

from msgspec.structs import replace

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope
from senpid.protocol.types import Json
from senpid.relay import connections, environments, greeting, lifetime, methods, suspects, threads, volatile
from senpid.relay.actions import AccountSet, DeleteRights
from senpid.relay.backends import codex
from senpid.relay.context import Context
from senpid.relay.fields import rows, table, text
from senpid.relay.permissions import Rights, Settings
from senpid.relay.state import NOT_LOADED, Load, QueueCheck, State, Thread, Watch
from senpid.relay.thread_states import Change

_MUTED = (
    *sorted(methods.TEXT_DELTAS),
    *("item/commandExecution/outputDelta", "item/reasoning/summaryTextDelta", "item/reasoning/textDelta"),
    "turn/diff/updated",
)
HEARD = methods.GREETINGS | methods.GOAL_SNAPSHOTS | methods.REMOVED | {methods.STATUS, methods.CLOSED}
HEARD |= {"account/login/completed", "thread/name/updated"}
_LAGGARD_SECONDS = 1.0
_GOAL_TURN_SECONDS = 0.25


def hello(state: State) -> Json:
    return {
        "clientInfo": state.greeting.first_client or greeting.NEUTRAL_CLIENT,
        "capabilities": {"experimentalApi": True, greeting.MUTED: _MUTED},
    }


def hear(context: Context, method: str, message: Envelope) -> None:
    """For a notification in HEARD."""
    state, params = context.state, envelope.members(message.params)
    thread_id = text(params, "threadId")
    thread = state.threads.get(thread_id)
    if method in methods.GREETINGS:
        greeting.hear(state.greeting, method, bytes(message.params).decode())
        if method == "remoteControl/status/changed":
            state.remote_control = params.get("status") != "disabled"
    elif method == "account/login/completed":
        volatile.login_completed(state.volatile, params)
        context.actions += [AccountSet()] * bool(params.get("success"))
    elif method == methods.STATUS and text(params, "status", "type") != "notLoaded":
        if thread_id:
            _set_status(context, threads.note(context, thread_id), table(params, "status"))
    elif method == "thread/deleted":
        context.actions.append(DeleteRights(thread_id))
        state.thread_environments.pop(thread_id, None)
    if thread is None:
        return
    if method in methods.GOAL_SNAPSHOTS:
        was_active, thread.goal_active = thread.goal_active, text(params, "goal", "status") == "active"
        if was_active and not (thread.goal_active or thread.active or thread.goal_held or thread.pretended):
            thread.turn_expected_until = context.now + _GOAL_TURN_SECONDS  # its next turn may be on its way
    elif method == methods.STATUS and text(params, "status", "type") == "notLoaded":
        # It may be on its way back, with new overrides; if not, `thread/closed` follows.
        thread.loaded, thread.terminals = False, 0
        if not thread.pretended:
            thread.status, thread.used_at = NOT_LOADED, context.now
    elif method == "thread/name/updated":
        thread.title = text(params, "threadName") or thread.title
    elif method == methods.CLOSED:
        _closed(context, thread)
    elif method in methods.REMOVED and not thread.load:
        lifetime.forget(context, thread)
        state.recent.pop(thread_id, None)
    context.review(thread)


def _closed(context: Context, thread: Thread) -> None:
    thread.loaded = False
    if thread.load:
        return
    if thread.pretended:
        thread.move(Change.UNLOADED)
        # Other connections may not have heard this yet, and it is hidden only while the thread is on the books.
        thread.used_at = max(thread.used_at, context.now - context.state.unload_seconds + _LAGGARD_SECONDS)
    else:
        lifetime.forget(context, thread)
        codex.discard_if_blank(context, thread)


def _set_status(context: Context, thread: Thread, status: Json) -> None:
    state, was_active, was_loaded = context.state, thread.active, thread.loaded
    thread.loaded = True
    if isinstance(load := state.tasks.get(thread.load), Load):
        load.heard_load = True
    elif not was_loaded:
        thread.verified = False  # the backend has loaded it by itself, with whatever rights
    if thread.pretended and status.get("type") == "idle" and not was_active:
        return
    thread.status, thread.used_at, thread.failure_forgotten = status, context.now, False
    if thread.active or was_active:
        thread.terminals, thread.released_at = None, context.now
    if thread.active and not was_active:
        thread.turns_begun += 1
        thread.turn_expected_until, thread.blank, thread.interrupted = 0.0, False, False
        check_queue(context, thread)
    elif was_active and not thread.active:
        thread.turns_ended += 1
        state.turns_completed += 1
        suspects.turn_ended(context, thread)
        if thread.queued and not thread.interrupted:
            # Codex takes the input off the queue a moment before the thread turns active again.
            thread.turn_expected_until = context.now + connections.QUICK_SECONDS / 2
    context.touch()


def check_queue(context: Context, thread: Thread) -> None:
    if thread.queued and thread.active:
        task = context.begin(QueueCheck(thread.id, thread.turns_ended, thread.additions))
        connections.ask(context, task, "thread/queue/list", {"threadId": thread.id})


def queue_checked(context: Context, task: QueueCheck) -> None:
    """An empty queue counts only if the same turn still runs, as its input may have just been taken."""
    thread, listed = context.state.threads.get(task.thread_id), task.results.get("thread/queue/list")
    if thread and listed is not None and thread.active and thread.turns_ended == task.turns_ended:
        is_adding = any(method == "thread/queue/add" for _, method in thread.requests)
        thread.queued = bool(rows(listed, "data")) or is_adding or thread.additions != task.additions


def watch(context: Context, thread: Thread) -> None:
    thread.watched_turn, thread.checking = thread.turns_begun, True
    thread.attached.add(context.state.monitor)
    connections.ask(
        context, context.begin(Watch(thread.id)), methods.RESUME, {"threadId": thread.id, "excludeTurns": True}
    )


def watched(context: Context, task: Watch) -> None:
    """This is also where the rights of a thread that no client started are learnt: a sub-agent's."""
    state, reply = context.state, task.results.get(methods.RESUME)
    thread = state.threads.get(task.thread_id)
    if thread is None:
        return
    context.review(thread)
    thread.checking = False
    if thread.load:
        return
    if reply is None:
        thread.attached.discard(state.monitor)
    elif not thread.verified and thread.rights is None:
        thread.verified = True
        threads.describe(state, thread, table(reply, "thread"))
        environments.assign(state, thread.id, state.thread_environments.get(thread.parent_id, ""))
        if state.kind.forgets_rights:
            parent = state.threads.get(thread.parent_id)
            inherited = replace(parent.rights, instructions={}) if parent and parent.rights else Rights(Settings())
            thread.confirmed = inherited.reported(reply)
            threads.set_rights(context, thread, thread.confirmed)
