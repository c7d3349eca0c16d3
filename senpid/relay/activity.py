"""What each thread is doing, for the clients that watch without subscribing: `top`, `wait`, `events` and the like.

The same news can come on several connections, in no fixed order. So whatever is published is first checked
against what the thread has already reported.
"""

from collections.abc import Iterator, Sequence

from msgspec import Raw

from senpid.protocol.envelope import members
from senpid.protocol.types import Json
from senpid.relay import open_turns, threads
from senpid.relay.actions import Publish
from senpid.relay.context import Context
from senpid.relay.fields import dig, rows, table, text
from senpid.relay.state import Approval, Client, OpenTurn, State, Thread

EVENT, THREAD, ITEM = "senpid/event", "senpid/thread", "senpid/item"
_MAX_RECENT = 500
_MAX_TEXT = 200
_REMEMBERED_TURNS = 8


def publish(context: Context, name: str, thread: Thread | None, **members: object) -> None:
    """An event can reach a hook, so it holds no prompt, command or answer."""
    about = {"thread": thread.id, "cwd": thread.cwd or None, "job": _is_job(context, thread)} if thread else {}
    event = {"event": name, "time": round(context.wall, 3), **about, **members}
    context.actions.append(Publish(event))
    _tell_watchers(context, EVENT, event, thread)


def _tell_watchers(context: Context, method: str, params: Json, thread: Thread | None) -> None:
    for client_id, named in context.state.watchers.items():
        if not (named and thread) or thread.id in named:
            context.notify(context.state.clients[client_id], method, params)


def overview(context: Context, thread_ids: Sequence[str] | None) -> Json:
    """Of these threads, or else of all. The approvals are always those of all."""
    state, views = context.state, []
    for thread_id in dict.fromkeys([*state.recent, *state.threads] if thread_ids is None else thread_ids):
        if (thread := state.threads.get(thread_id)) and _is_shown(thread):
            views.append(view(context, thread))
        elif thread_id in state.recent:
            views.append(state.recent[thread_id])
    approvals = [_describe(state, approval) for approval in state.approvals.values() if not approval.answered]
    return {"threads": views, "approvals": approvals, "backend": state.backend_state}


def watch(context: Context, client: Client, thread_ids: Sequence[str]) -> None:
    """From now on, tell the client of these threads and their items; if there are none, of all threads."""
    state = context.state
    if not state.watchers:
        for each in state.threads.values():
            each.shown = {} if _is_shown(each) else None  # it is kept up to date only while somebody watches
    state.watchers[client.id], context.changed = set(thread_ids), True
    for thread in filter(None, map(state.threads.get, thread_ids)):
        if turn := _running_turn(context, thread):
            for item in map(open_turns.started_item, turn.items.values()):
                context.notify(client, ITEM, {"thread": thread.id, "turn": turn.id, "item": item, "done": False})


def _is_shown(thread: Thread) -> bool:
    return bool(thread.announced or thread.ending) and not thread.is_title


def _lineage(state: State, thread_id: str) -> Iterator[Thread]:
    """A thread, and then each that it is a sub-agent of."""
    while thread := state.threads.get(thread_id):
        yield thread
        thread_id = thread.parent_id


def _is_job(context: Context, thread: Thread) -> bool:
    return bool(thread.job) or any(each.job for each in _lineage(context.state, thread.parent_id))


def _describe(state: State, approval: Approval) -> Json:
    return {
        "id": approval.id,
        "thread": approval.thread_id,
        "title": next((each.title for each in reversed([*_lineage(state, approval.thread_id)])), ""),
        "cwd": approval.cwd or None,
        "kind": approval.kind,
        "since": approval.since,
        "method": approval.method,
        "params": Raw(approval.params),
        "item": approval.item,
    }


def view(context: Context, thread: Thread) -> Json:
    job, state = thread.job, context.state
    waits_for = [
        approval.id
        for approval in state.approvals.values()
        if not approval.answered and any(each is thread for each in _lineage(state, approval.thread_id))
    ]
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
        "job": _is_job(context, thread),
        "state": word,
        "since": thread.since,
        "turn": thread.turn_id or None,
        "step": _step_of(context, thread) if word in ("working", "waiting") else None,
        "tokens": thread.tokens,
        "approvals": waits_for,
        "until": until,
        "ending": thread.ending,
    }


def _running_turn(context: Context, thread: Thread) -> OpenTurn | None:
    """As some connection has it, if any has seen an item of it begin and not end."""
    turns = (open_turns.find(context.state.connections[each], thread.id, thread.turn_id) for each in thread.attached)
    return next((turn for turn in turns if turn and turn.items and not turn.ended), None)


def _step_of(context: Context, thread: Thread) -> Json | None:
    if (turn := _running_turn(context, thread)) is None:
        return None
    item = open_turns.started_item(next(reversed(turn.items.values())))
    paths = " ".join(text(change, "path") for change in rows(item, "changes"))
    subject = text(item, "command") or paths or text(item, "tool") or text(item, "query")
    return {"type": text(item, "type"), "text": subject[:_MAX_TEXT]}


def show(context: Context, thread: Thread) -> None:
    """Tell the watchers, if it looks different. While a sub-agent waits for a person, so does its parent."""
    for each in _lineage(context.state, thread.id):
        if (_is_shown(each) or each.shown is not None) and (now := view(context, each)) != each.shown:
            each.shown = now
            _tell_watchers(context, THREAD, now, each)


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
    if followers := [client_id for client_id, named in state.watchers.items() if thread.id in named]:
        told = members(params)
        item = {"thread": thread.id, "turn": told.get("turnId"), "item": table(told, "item")}
        for client_id in followers:
            context.notify(state.clients[client_id], ITEM, item | {"done": method == "item/completed"})
