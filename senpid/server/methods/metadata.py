"""A thread's name, git details, model and goal."""

from collections.abc import Callable

from msgspec import to_builtins
from msgspec.structs import replace

from senpid.protocol import envelope
from senpid.protocol.types import Json
from senpid.server import codex_ui, goals, params
from senpid.server.connection import Call
from senpid.server.errors import not_found, refusal, unsupported
from senpid.server.goals import Goal
from senpid.server.loaded import Threads
from senpid.server.settings import chosen_effort, chosen_model, leaving_model
from senpid.server.store import threads
from senpid.server.store.database import Database
from senpid.server.store.threads import Facts, Record


class MetadataMethods:
    def __init__(self, threads: Threads, database: Database) -> None:
        self._threads, self._database = threads, database

    def _change_facts(self, thread_id: str, change: Callable[[Facts], Facts]) -> Record:
        thread = self._threads.loaded.get(thread_id)
        if thread and not thread.record.key:
            raise refusal(f"ephemeral thread does not support metadata updates: {thread_id}")
        with self._threads.claimed(thread_id) as record:
            record = replace(record, facts=change(record.facts))
            if thread:
                thread.change(thread.settings, record)
            else:
                self._database.write([threads.save(record)])
        return record

    def set_name(self, call: Call, request: params.SetName) -> Json:
        name = request.name.strip()
        if not name:
            raise refusal("thread name must not be empty")
        self._change_facts(request.thread_id, lambda facts: replace(facts, name=name))
        call.announce("thread/name/updated", {"threadId": request.thread_id, "threadName": name})
        return {}

    def update(self, call: Call, request: params.MetadataUpdate) -> Json:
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

        return {"thread": self._threads.describe(self._change_facts(request.thread_id, change))}

    def update_settings(self, call: Call, request: params.SettingsUpdate) -> Json:
        for name, value in envelope.members(call.params).items():
            changes = value is not None and (name, value) != ("serviceTier", "default")  # the only tier there is
            if changes and name not in ("threadId", "model", "effort", "collaborationMode"):
                how = codex_ui.CHANGING_PERMISSIONS if codex_ui.is_ui(call.client) else "State it in turn/start"
                raise unsupported(f"`{name}` here, since only `model` and `effort` can be updated. {how}")
        thread = self._threads.get(request.thread_id)
        model, effort = thread.settings.model, leaving_model(thread.settings, request.model, thread.models).effort
        if mode := request.collaboration_mode:  # clients send the whole mode to change the model in it
            stated = (mode.mode == "plan", mode.settings.developer_instructions)
            if stated != (thread.settings.planning, thread.settings.mode_instructions):
                # An error that names the method makes Codex's terminal UI use turn/start, without a word.
                raise unsupported(f"a new `collaborationMode` in {call.method}: state it in turn/start")
            model, effort = chosen_model(mode.settings.model), mode.settings.reasoning_effort
        model, effort = chosen_model(request.model) or model, chosen_effort(request.effort or effort)
        thread.change(replace(thread.settings, model=model, effort=effort))
        call.afterwards(thread.outbox.flush)
        return {}

    def _goal(self, thread_id: str) -> Goal | None:
        record = self._threads.find(thread_id)
        if record is None:
            raise not_found(thread_id)
        if not record.key:
            raise refusal(f"ephemeral thread does not support goals: {thread_id}")
        thread = self._threads.loaded.get(thread_id)
        return thread.goal if thread else self._threads.state(record, "goal", Goal)

    def _store_goal(self, thread_id: str, goal: Goal | None) -> None:
        thread = self._threads.loaded.get(thread_id)
        if thread:
            if goal and not thread.settings.goals:
                raise refusal("goals feature is disabled")
            thread.outbox.flush()
        with self._threads.claimed(thread_id) as record:
            self._database.write([threads.save_state(record.key, "goal", goal)])
        if thread:
            thread.goal = goal

    def get_goal(self, call: Call, request: params.OfThread) -> Json:
        return {"goal": self._goal(request.thread_id)}

    def set_goal(self, call: Call, request: params.GoalSet) -> Json:
        goal = goals.as_set(self._goal(request.thread_id), request)
        self._store_goal(request.thread_id, goal)
        call.announce("thread/goal/updated", {"threadId": request.thread_id, "turnId": None, "goal": goal})
        if thread := self._threads.loaded.get(request.thread_id):
            call.afterwards(thread.go_on)
        return {"goal": goal}

    def clear_goal(self, call: Call, request: params.OfThread) -> Json:
        if self._goal(request.thread_id) is None:
            return {"cleared": False}
        self._store_goal(request.thread_id, None)
        call.announce("thread/goal/cleared", {"threadId": request.thread_id})
        return {"cleared": True}
