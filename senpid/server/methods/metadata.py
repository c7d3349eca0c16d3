"""A thread's name, git details, model and goal."""

from collections.abc import Callable

from msgspec import to_builtins
from msgspec.structs import replace

from senpid.protocol import envelope
from senpid.protocol.envelope import Json
from senpid.server import goals, params
from senpid.server.connection import Call
from senpid.server.errors import not_found, refusal, unsupported
from senpid.server.goals import Goal
from senpid.server.settings import chosen_model
from senpid.server.store import threads
from senpid.server.store.threads import Facts, Record


def _change_facts(call: Call, thread_id: str, change: Callable[[Facts], Facts]) -> Record:
    thread = call.app.threads.loaded.get(thread_id)
    if thread and not thread.record.key:
        raise refusal(f"ephemeral thread does not support metadata updates: {thread_id}")
    with call.app.threads.claimed(thread_id) as record:
        record = replace(record, facts=change(record.facts))
        if thread:
            thread.change(thread.settings, record)
        else:
            call.app.database.write([threads.save(record)])
    return record


def set_name(call: Call, request: params.SetName) -> Json:
    name = request.name.strip()
    if not name:
        raise refusal("thread name must not be empty")
    _change_facts(call, request.thread_id, lambda facts: replace(facts, name=name))
    call.announce("thread/name/updated", {"threadId": request.thread_id, "threadName": name})
    return {}


def update(call: Call, request: params.MetadataUpdate) -> Json:
    if request.git_info is None:
        raise refusal("thread metadata update must include at least one field")
    changes = to_builtins(request.git_info)
    if not changes:
        raise refusal("gitInfo must include at least one field")
    for name, value in changes.items():
        if value is not None and not value.strip():
            raise refusal(f"gitInfo.{name} must not be empty")

    def change(facts: Facts) -> Facts:
        git_info = (facts.git_info or dict.fromkeys(("sha", "branch", "originUrl"))) | changes
        return replace(facts, git_info=git_info if any(git_info.values()) else None)

    return {"thread": call.app.threads.describe(_change_facts(call, request.thread_id, change))}


def update_settings(call: Call, request: params.SettingsUpdate) -> Json:
    for name, value in envelope.members(call.params).items():
        if value is not None and name not in ("threadId", "model", "effort"):
            raise unsupported(f"`{name}` in thread/settings/update, which changes only `model` and `effort`")
    thread = call.app.threads.get(request.thread_id)
    settings = thread.settings
    thread.change(
        replace(
            settings,
            model=chosen_model(request.model) or settings.model,
            effort=request.effort or settings.effort,
        )
    )
    call.afterwards(thread.outbox.flush)
    return {}


def _goal(call: Call, thread_id: str) -> Goal | None:
    record = call.app.threads.find(thread_id)
    if record is None:
        raise not_found(thread_id)
    if not record.key:
        raise refusal(f"ephemeral thread does not support goals: {thread_id}")
    thread = call.app.threads.loaded.get(thread_id)
    return thread.goal if thread else call.app.threads.state(record, "goal", Goal)


def _store_goal(call: Call, thread_id: str, goal: Goal | None) -> None:
    thread = call.app.threads.loaded.get(thread_id)
    if thread:
        if goal and not thread.settings.goals:
            raise refusal("goals feature is disabled")
        thread.outbox.flush()
    with call.app.threads.claimed(thread_id) as record:
        call.app.database.write([threads.save_state(record.key, "goal", goal)])
    if thread:
        thread.goal = goal


def get_goal(call: Call, request: params.OfThread) -> Json:
    return {"goal": _goal(call, request.thread_id)}


def set_goal(call: Call, request: params.GoalSet) -> Json:
    goal = goals.as_set(_goal(call, request.thread_id), request)
    _store_goal(call, request.thread_id, goal)
    call.announce("thread/goal/updated", {"threadId": request.thread_id, "turnId": None, "goal": goal})
    if thread := call.app.threads.loaded.get(request.thread_id):
        call.afterwards(thread.pursue_goal)
    return {"goal": goal}


def clear_goal(call: Call, request: params.OfThread) -> Json:
    if _goal(call, request.thread_id) is None:
        return {"cleared": False}
    _store_goal(call, request.thread_id, None)
    call.announce("thread/goal/cleared", {"threadId": request.thread_id})
    return {"cleared": True}
