"""What a loaded thread stores and tells. `Thread` adds what it runs."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from senpid.agent.model.catalog import Models
from senpid.protocol.types import CANNOT_RESUME, Json
from senpid.server import wire
from senpid.server.connection import Clients
from senpid.server.goals import Goal
from senpid.server.ids import now_us
from senpid.server.outbox import Outbox
from senpid.server.settings import Settings
from senpid.server.store import threads
from senpid.server.store.database import Database, StoreError, Write
from senpid.server.store.threads import Record

log = logging.getLogger(__name__)


class ThreadState:
    def __init__(
        self,
        record: Record,
        settings: Settings,
        database: Database,
        clients: Clients,
        models: Models,
        reported: Callable[[Settings], Settings],
    ) -> None:
        self.id = record.id
        self.record = record
        self.settings = settings
        self.models = models
        self.usage: wire.Usage | None = None
        self.goal: Goal | None = None
        self.status = wire.IDLE
        self.cannot_resume = False  # its engine holds what no resume would bring back, so it stays loaded
        self.subscribers: Clients = {}
        self.outbox = Outbox(database if record.key else None, self.store_failed)
        # By item id, the commands that go on in the background, and how to store their output so far.
        self.background_items: dict[str, Callable[[], None]] = {}
        self._clients, self._database, self._reported = clients, database, reported
        self._path = database.placeholders.path(self.id)

    def to_wire(self) -> Json:
        live = {
            "status": self.status,
            "environments": wire.environments(self.settings),
            "canAcceptDirectInput": True,
        }
        return wire.thread(self.record, self.models, self._path) | live

    def tell(self, method: str, **params: object) -> None:
        self.outbox.tell(self.subscribers, method, {"threadId": self.id} | params)

    def set_status(self, status: Json, before: str = "") -> None:
        if status is not self.status:
            self.status = status
            params = {"threadId": self.id, "status": status | {CANNOT_RESUME: True} if self.cannot_resume else status}
            self.outbox.tell_first(self._clients, "thread/status/changed", params, before)

    def set_cannot_resume(self, cannot_resume: bool) -> None:
        if cannot_resume != self.cannot_resume:
            self.cannot_resume = cannot_resume
            status, self.status = self.status, {}
            self.set_status(status)

    def load_engine_state(self) -> bytes:
        """JSON that only its engine understands; null if that has saved none."""
        return self._database.read_now(threads.load_state, self.record.key, "engine")

    def save_engine_state(self, state: object) -> None:
        self.outbox.commit(threads.save_state(self.record.key, "engine", state))

    def change(self, settings: Settings, record: Record | None = None, *more: Write) -> None:
        """Store new settings, a new record and `more` together. Nothing changes if that fails."""
        writes = list(more)
        changed = settings != self.settings
        if changed:
            record = record or self.record
            facts = replace(record.facts, model=settings.model, effort=settings.effort)
            record = replace(record, cwd=settings.cwd, facts=facts)
            writes.append(threads.save_state(record.key, "settings", settings))
        self.outbox.commit(*writes, *([threads.save(record)] if record else []))
        self.record = record or self.record
        if changed:
            before = wire.updated_settings(self._reported(self.settings), self.models)
            after = wire.updated_settings(self._reported(settings), self.models)
            self.settings = settings
            if after != before:
                self.tell("thread/settings/updated", threadSettings=after)

    def touch(self) -> Write:
        self.record.updated = now_us()
        return threads.save(self.record)

    def active_goal(self) -> str | None:
        pursued = self.settings.goals and not self.settings.planning
        return self.goal.objective if pursued and self.goal and self.goal.status == "active" else None

    def update_goal(self, goal: Goal, turn_id: str) -> None:
        self.goal = goal
        self.outbox.store(threads.save_state(self.record.key, "goal", goal))
        self.outbox.tell(self._clients, "thread/goal/updated", {"threadId": self.id, "turnId": turn_id, "goal": goal})

    def store_failed(self, error: StoreError) -> None:
        log.error("%s", error)
