"""What each thread is doing, for the clients that watch without subscribing: `top`, `wait`, `events` and the like.

The same news can come on several connections, in no fixed order. So whatever is published is first checked
against what the thread has already reported.
"""

from msgspec import Raw

from senpid.protocol.envelope import Json, members
from senpid.relay import open_turns, threads
from senpid.relay.actions import Publish
from senpid.relay.context import Context
from senpid.relay.fields import dig, rows, table, text
from senpid.relay.state import Approval, Thread

EVENT, THREAD, ITEM = "senpid/event", "senpid/thread", "senpid/item"
_MAX_RECENT = 500
_MAX_TEXT = 200
_REMEMBERED_TURNS = 8


def publish(context: Context, name: str, thread: Thread | None, **members: object) -> None:
    """An event can reach a hook, so it holds no prompt, command or answer."""
    about = {"thread": thread.id, "cwd": thread.cwd or None, "job": thread.job is not None} if thread else {}
    event = {"event": name, "time": round(context.wall, 3), **about, **members}
    context.actions.append(Publish(event))
    _tell_watchers(context, EVENT, event)


def _tell_watchers(context: Context, method: str, params: Json) -> None:
    for client_id in context.state.watchers:
        context.notify(context.state.clients[client_id], method, params)


def overview(context: Context) -> Json:
    state = context.state
    known = {thread.id: view(context, thread) for thread in state.threads.values() if thread.announced or thread.ending}
    approvals = [describe(approval) for approval in state.approvals.values() if not approval.answered]
    return {"threads": list((state.recent | known).values()), "approvals": approvals, "backend": state.backend_state}


def describe(approval: Approval) -> Json:
    return {
        "id": approval.id,
        "thread": approval.thread_id,
        "cwd": approval.cwd or None,
        "kind": approval.kind,
        "since": approval.since,
        "method": approval.method,
        "params": Raw(approval.params),
        "item": approval.item,
    }


def view(context: Context, thread: Thread) -> Json:
    job, state = thread.job, context.state
    waits_for = [each.id for each in state.approvals.values() if each.thread_id == thread.id and not each.answered]
    until = job.resume_at if job else None
    goes_on = not thread.fault and (thread.starts_itself or (thread.goal_active and not thread.interrupted))
    is_held = any(request.method == "turn/start" for request in thread.waiting)
    if waits_for or until:
        word = "waiting"
    elif threads.is_busy(context, thread) or has_open_turn(thread) or goes_on or is_held or (job and job.next_input):
        word = "working"
    else:
        word = "failed" if text(thread.ending, "status") == "failed" or thread.set_aside else "idle"
    return {
        "id": thread.id,
        "cwd": thread.cwd or None,
        "title": thread.title,
        "parent": thread.parent_id or None,
        "ephemeral": thread.ephemeral,
        "job": job is not None,
        "state": word,
        "since": thread.since,
        "turn": thread.turn_id or None,
        "step": _step_of(context, thread) if word in ("working", "waiting") else None,
        "tokens": thread.tokens,
        "approvals": waits_for,
        "until": until,
        "ending": thread.ending,
    }


def _step_of(context: Context, thread: Thread) -> Json | None:
    for connection_id in thread.attached:
        turn = open_turns.find(context.state.connections[connection_id], thread.id, thread.turn_id)
        if turn and turn.items:
            item = open_turns.started_item(next(reversed(turn.items.values())))
            paths = " ".join(text(change, "path") for change in rows(item, "changes"))
            subject = text(item, "command") or paths or text(item, "tool") or text(item, "query")
            return {"type": text(item, "type"), "text": subject[:_MAX_TEXT]}
    return None


def show(context: Context, thread: Thread) -> None:
    """Tell the watchers, if it looks different."""
    if (now := view(context, thread)) != thread.shown and (thread.announced or thread.ending):
        thread.shown = now
        _tell_watchers(context, THREAD, now)


def remember(context: Context, thread: Thread) -> None:
    """As it leaves the books."""
    if thread.ending and not (thread.ephemeral or thread.parent_id):
        recent = context.state.recent
        recent.pop(thread.id, None)
        recent[thread.id] = view(context, thread) | {
            "state": "failed" if thread.ending["status"] == "failed" else "idle"
        }
        if len(recent) > _MAX_RECENT:
            del recent[next(iter(recent))]


# Turns and items


def has_open_turn(thread: Thread) -> bool:
    return bool(thread.turn_id) and thread.turn_id not in thread.ended_turns


def turn_began(context: Context, thread: Thread, turn_id: str) -> None:
    if turn_id != thread.turn_id and turn_id not in thread.ended_turns:
        thread.turn_id, thread.since, thread.items_shown = turn_id, round(context.wall, 3), set()
        context.review(thread)


def turn_ended(context: Context, thread: Thread, turn: Json) -> bool:
    """False if that was known."""
    turn_id = text(turn, "id")
    if turn_id in thread.ended_turns:
        return False
    thread.ended_turns = [*thread.ended_turns[-_REMEMBERED_TURNS:], turn_id]
    thread.ending = {"turn": turn_id, "status": text(turn, "status"), "message": dig(turn, "error", "message")}
    thread.since = round(context.wall, 3)
    context.review(thread)
    return True


def publish_ending(context: Context, thread: Thread) -> None:
    thread.ending_is_due = False
    if thread.ending and thread.ending["turn"] != thread.published_turn and not (thread.ephemeral or thread.parent_id):
        thread.published_turn = thread.ending["turn"]
        publish(context, thread.ending["status"], thread, turn=thread.published_turn)


def item_progressed(context: Context, thread: Thread, method: str, item_id: str, params: Raw) -> None:
    state = context.state
    if not thread.title and method == "item/started":
        content = rows(members(params), "item", "content")
        thread.title = " ".join(text(part, "text")[:_MAX_TEXT] for part in content)[:_MAX_TEXT]
    if not state.watchers or (key := f"{method} {item_id}") in thread.items_shown:
        return
    thread.items_shown.add(key)
    context.review(thread)
    if followers := [client_id for client_id, thread_id in state.watchers.items() if thread_id == thread.id]:
        told = members(params)
        item = {"thread": thread.id, "turn": told.get("turnId"), "item": table(told, "item")}
        for client_id in followers:
            context.notify(state.clients[client_id], ITEM, item | {"done": method == "item/completed"})
