"""A loaded thread: its settings, its subscribers, and at most one running turn."""

import asyncio
import logging
from sqlite3 import Connection as Link
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from senpid.agent.conversation import Conversation
from senpid.agent.history import Entry
from senpid.protocol.envelope import Json
from senpid.server import git, wire
from senpid.server.connection import Connection
from senpid.server.errors import refusal
from senpid.server.goals import Goal
from senpid.server.ids import now_us
from senpid.server.outbox import Outbox
from senpid.server.settings import Settings
from senpid.server.store import history, threads
from senpid.server.store.database import StoreError, Write
from senpid.server.store.text import message_text
from senpid.server.store.threads import Record
from senpid.server.turn import Turn, Work

if TYPE_CHECKING:
    from senpid.server.app import App

log = logging.getLogger(__name__)

MAX_PREVIEW_CHARACTERS = 1000


def read_context(link: Link, key: int, last_turn: int = history.LAST) -> list[Entry]:
    decode = msgspec.json.Decoder(list[Entry]).decode
    return [entry for array in history.load_context(link, key, last_turn) for entry in decode(array)]


class Thread:
    def __init__(self, app: "App", record: Record, settings: Settings) -> None:
        self.app = app
        self.id = record.id
        self.record = record
        self.settings = settings
        self.usage: wire.Usage | None = None
        self.goal: Goal | None = None
        self.turn_count = 0
        self.turn: Turn | None = None
        self.status = wire.IDLE
        self.closing = False
        self.subscribers: dict[Connection, None] = {}
        self.outbox = Outbox(app.database if record.key else None, self._store_failed)
        self.context: list[Entry] | None = None  # the model's input; None until it has been read
        self._conversation: Conversation | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    def to_wire(self) -> Json:
        live = {
            "status": self.status,
            "environments": wire.environments(self.settings),
            "canAcceptDirectInput": True,
        }
        return wire.thread(self.record, self.app.agent.model) | live

    def tell(self, method: str, **params: object) -> None:
        self.outbox.tell(self.subscribers, method, {"threadId": self.id} | params)

    def set_status(self, status: Json, before: str = "") -> None:
        if status is not self.status:
            self.status = status
            params = {"threadId": self.id, "status": status}
            self.outbox.tell_first(self.app.clients, "thread/status/changed", params, before)

    def subscribe(self, client: Connection) -> None:
        self.outbox.flush()
        if client.is_open:
            self.subscribers[client] = None
        self.watch_idleness()

    def unsubscribe(self, client: Connection) -> bool:
        if client not in self.subscribers:
            return False
        del self.subscribers[client]
        self.watch_idleness()
        return True

    def watch_idleness(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None
        if not (self.subscribers or self.turn or self.closing):
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(self.app.unload_seconds, self.app.threads.unload_idle, self)

    def change(self, settings: Settings, record: Record | None = None, *more: Write) -> None:
        """Store new settings, a new record and `more` together. Nothing changes if that fails."""
        writes = list(more)
        changed = settings != self.settings
        if changed:
            if self.turn and not settings.same_rights(self.settings):
                raise refusal(f"the settings of thread {self.id} cannot change like this while a turn is running")
            record = record or self.record
            facts = replace(record.facts, model=settings.model, effort=settings.effort)
            record = replace(record, cwd=settings.cwd, facts=facts)
            writes.append(threads.save_state(record.key, "settings", settings))
        self.outbox.commit(*writes, *([threads.save(record)] if record else []))
        self.record = record or self.record
        if changed:
            before, after = (wire.updated_settings(each, self.app.agent.model) for each in (self.settings, settings))
            self.settings = settings
            if after != before:
                self.tell("thread/settings/updated", threadSettings=after)

    def touch(self) -> Write:
        self.record.updated = now_us()
        return threads.save(self.record)

    def start_turn(self, work: Work, settings: Settings, message: Json | None = None, steerable: bool = True) -> Turn:
        """Store the turn and its message, then run it. Its notifications wait in the outbox."""
        turn = Turn(self, self.turn_count + 1, steerable)
        record = replace(self.record, listed=True, updated=now_us())
        writes = [history.save_turn(record.key, turn.row)]
        if message:
            message, stored = turn.transcript.prepare_message(message)
            writes += stored
        if not record.facts.preview:
            opening = message_text(message) if message else self.active_goal() or ""
            record.facts = replace(record.facts, preview=opening.strip()[:MAX_PREVIEW_CHARACTERS])
        self.change(settings, record, *writes)
        self.outbox.flush()  # as in Codex, new settings are told before the reply
        self.turn = turn
        self.turn_count += 1
        self.set_status(wire.ACTIVE)
        self.tell("turn/started", turn=turn.row.to_wire())
        if message:
            turn.transcript.announce_message(message)
        turn.run(work)
        self.watch_idleness()
        return turn

    async def note_git_info(self) -> None:
        """What a client has set with thread/metadata/update stays."""
        if self.record.key and git.is_in_repository(self.settings.cwd):
            info = await asyncio.to_thread(git.describe, self.settings.cwd)
            self.record.facts = replace(self.record.facts, git_info=self.record.facts.git_info or info)
            self.outbox.store(threads.save(self.record))

    def turn_ended(self, turn: Turn) -> None:
        self.turn = None
        if turn.row.status == "completed":
            # Later, so that a turn/start that was waiting for this one comes first.
            asyncio.get_running_loop().call_soon(self.pursue_goal)
        self.watch_idleness()

    def active_goal(self) -> str | None:
        pursued = self.settings.goals and not self.settings.planning
        return self.goal.objective if pursued and self.goal and self.goal.status == "active" else None

    def update_goal(self, goal: Goal, turn_id: str) -> None:
        self.goal = goal
        self.outbox.store(threads.save_state(self.record.key, "goal", goal))
        self.outbox.tell(
            self.app.clients, "thread/goal/updated", {"threadId": self.id, "turnId": turn_id, "goal": goal}
        )

    def pursue_goal(self) -> None:
        if self.active_goal() and not (self.turn or self.closing):
            try:
                self.start_turn(lambda conversation, turn: conversation.run_turn(turn, []), self.settings)
            except StoreError as error:
                self.tell("warning", message=f"the goal cannot go on: {error}")

    async def conversation(self) -> Conversation:
        """The agent's side of the thread, with the settings in force."""
        if self._conversation is None:
            context, self.context = self.context, None
            if context is None:
                context = await self.app.database.read(read_context, self.record.key)
            self._conversation = Conversation(self.app.agent, self.settings, context)
        self._conversation.settings = self.settings.for_agent()
        return self._conversation

    def forget_conversation(self) -> None:
        """End what its commands left running. The next turn reads the model's input from the store."""
        if self._conversation:
            self.app.spawn(self._conversation.close())
            self._conversation = None

    def _store_failed(self, error: StoreError) -> None:
        log.error("%s", error)
        if self.turn:
            self.turn.store_failed(error)

    async def stop(self) -> None:
        """Interrupt the running turn, and start no other."""
        self.closing = True
        self.watch_idleness()
        if turn := self.turn:
            turn.interrupt()
            await turn.ended.wait()
