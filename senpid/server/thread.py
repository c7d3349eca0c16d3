"""A loaded thread: its session and its engine, at most one running turn, and what starts the next."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from sqlite3 import Connection as Link
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from senpid.agent.engine import Engine
from senpid.agent.history import Entry
from senpid.agent.runtime import Agent
from senpid.agent.session import Session
from senpid.protocol.types import Json
from senpid.server import git, wire
from senpid.server.approvals import Approvals
from senpid.server.connection import Clients, Connection
from senpid.server.engines import Engines
from senpid.server.errors import refusal
from senpid.server.ids import now_us
from senpid.server.input_queue import Queue, Submission
from senpid.server.preferences import Preferences
from senpid.server.settings import Settings
from senpid.server.store import history, threads
from senpid.server.store.database import Database, StoreError, Write
from senpid.server.store.text import message_text
from senpid.server.store.threads import Record
from senpid.server.tasks import Tasks
from senpid.server.thread_state import ThreadState
from senpid.server.turn import Kind, Turn, Work, user_message

MAX_PREVIEW_CHARACTERS = 1000


class ThreadServices(NamedTuple):
    """What all threads of a server share."""

    agent: Agent
    engines: Engines
    database: Database
    preferences: Preferences
    clients: Clients
    approvals: Approvals
    tasks: Tasks


def read_context(link: Link, key: int, last_turn: int = history.LAST) -> list[Entry]:
    decode = msgspec.json.Decoder(list[Entry]).decode
    return [entry for array in history.load_context(link, key, last_turn) for entry in decode(array)]


class Thread(ThreadState):
    """`on_idle` is called once it has had no subscriber and no turn for `idle_seconds`."""

    def __init__(
        self,
        services: ThreadServices,
        record: Record,
        settings: Settings,
        idle_seconds: float,
        on_idle: Callable[["Thread"], None],
    ) -> None:
        models, reported = services.agent.models, services.engines.reported
        super().__init__(record, settings, services.database, services.clients, models, reported)
        self.session = Session(services.agent, settings, record.id)
        self.environment: Mapping[str, str] = os.environ  # or its client's, which is in memory only
        self.queue = Queue()
        self.turn_count = 0
        self.turn: Turn | None = None
        self.closing = False
        self.context: list[Entry] | None = None  # the model's input, for a thread that need not read it
        self._services = services
        self._engine: Engine | None = None
        self._engines_dropped = 0
        self._idle_seconds, self._on_idle = idle_seconds, on_idle
        self._idle_timer: asyncio.TimerHandle | None = None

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
        if not (self.subscribers or self.turn or self.closing or self.cannot_resume):
            self._idle_timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._on_idle, self)

    def set_cannot_resume(self, cannot_resume: bool) -> None:
        if not self.closing:
            super().set_cannot_resume(cannot_resume)
            self.watch_idleness()

    def change(self, settings: Settings, record: Record | None = None, *more: Write) -> None:
        if self.turn and settings != self.settings and not settings.same_rights(self.settings):
            raise refusal(f"the settings of thread {self.id} cannot change like this while a turn is running")
        super().change(settings, record, *more)

    def warm_up(self) -> None:
        """Begin the slow things that the next turn would wait for."""
        agent = self._services.agent
        agent.warm_up()
        if agent.mcp.configs and not self.turn:
            self._update_session()
            self.session.start_mcp_servers()

    def _update_session(self) -> None:
        """Only between turns: a turn keeps the rights and the environment that it started with."""
        settings, choices = self.settings.for_agent(), self._services.preferences.read()
        self.session.settings = replace(settings, disabled_skills=(*settings.disabled_skills, *choices.disabled_skills))
        self.session.environment = self.environment
        self.session.trusted = not self.settings.distrusted and choices.trusts(settings.cwd)

    def start_turn(
        self, work: Work, settings: Settings, message: Json | None = None, *more: Write, kind: Kind = "regular"
    ) -> Turn:
        """Store the turn, its message and `more`, then run it. Its notifications wait in the outbox."""
        turn = Turn(self, self._services.approvals, self.turn_count + 1, kind, self._turn_ended)
        record = replace(self.record, listed=True, updated=now_us())
        writes = [history.save_turn(record.key, turn.row), *more]
        if message:
            message, stored = turn.transcript.prepare_message(message)
            writes += stored
        if not record.facts.preview:
            opening = message_text(message) if message else self.active_goal() or ""
            record.facts = replace(record.facts, preview=opening.strip()[:MAX_PREVIEW_CHARACTERS])
        self.change(settings, record, *writes)
        self.outbox.flush()  # as in Codex, new settings are told before the reply
        self._update_session()
        self.turn = turn
        self.turn_count += 1
        self.set_status(wire.ACTIVE)
        self.tell("turn/started", turn=turn.row.to_wire())
        if message:
            turn.transcript.announce_message(message)
        turn.run(self._prepare_turn, work)
        self.watch_idleness()
        return turn

    async def _prepare_turn(self) -> Engine:
        if self.turn_count == 1 and self.record.key and git.is_in_repository(self.settings.cwd):
            info = await asyncio.to_thread(git.describe, self.settings.cwd)
            # What a client has set with thread/metadata/update stays.
            self.record.facts = replace(self.record.facts, git_info=self.record.facts.git_info or info)
            self.outbox.store(threads.save(self.record))
        return await self.engine()

    def _turn_ended(self, turn: Turn) -> None:
        self.turn = None
        self.create_placeholder()
        if turn.store_error:
            self.drop_engine()
        elif turn.row.status != "interrupted":
            # Later, so that a turn/start that was waiting for this one comes first.
            asyncio.get_running_loop().call_soon(self.go_on)
        paused = turn.row.status == "interrupted" and bool(self.queue.submissions)
        if paused != self.queue.paused and not self.closing:
            self.queue = replace(self.queue, paused=paused)
            self.outbox.store(threads.save_state(self.record.key, "queue", self.queue))
        self.watch_idleness()

    def create_placeholder(self) -> None:
        """Call whenever its history has changed, which some clients tell by the file's time."""
        if self.record.key and self.turn_count:
            self._services.database.placeholders.create(self.id)

    def go_on(self) -> None:
        """If the thread is free, start its next queued message, or else work on its goal."""
        if self.turn or self.closing:
            return
        try:
            if self.queue.submissions and not self.queue.paused:
                self.start_queued(self.queue.submissions[0])
            elif self.active_goal():
                self.start_turn(lambda engine, turn: engine.run_turn(turn, []), self.settings)
        except StoreError as error:
            self.tell("warning", message=f"the next turn cannot start: {error}")

    def start_queued(self, submission: Submission) -> Turn:
        """One transaction takes it off the queue and stores its turn, so a crash neither loses nor repeats it."""
        queue = self.queue.without(submission.id)
        turn = self.start_turn(
            lambda engine, turn: engine.run_turn(turn, submission.input),
            self.settings,
            user_message(submission.input, submission.client_user_message_id),
            threads.save_state(self.record.key, "queue", queue),
        )
        self.queue = queue
        self.tell("thread/queue/changed")
        return turn

    async def engine(self) -> Engine:
        while self._engine is None:
            context, self.context, dropped = self.context, None, self._engines_dropped
            if context is None:
                context = await self._services.database.read(read_context, self.record.key)
            if self._engine is None and dropped == self._engines_dropped:  # else what was read is out of date
                self._engine = self._services.engines.new(self, self.session, context)
        return self._engine

    def add_context(self, engine: Engine, entries: Sequence[Entry]) -> None:
        if added := engine.add_context(entries):
            self.outbox.store(history.add_context(self.record.key, self.turn_count, added, restart=False))

    def drop_engine(self) -> None:
        """The next turn reads the model's input from the store."""
        self._engines_dropped += 1
        self.context = None
        if self._engine:
            self._services.tasks.spawn(self._engine.close())
            self._engine = None

    def store_failed(self, error: StoreError) -> None:
        super().store_failed(error)
        if self.turn:
            self.turn.store_failed(error)
        elif self.record.key:
            self.drop_engine()

    async def stop(self) -> None:
        """Interrupt the running turn and the background commands, and start nothing more."""
        self.closing = True
        self.watch_idleness()
        if turn := self.turn:
            turn.interrupt()
            await turn.ended.wait()
        self.session.commands.stop_all()

    def close(self) -> None:
        """End its processes. Their items are complete and stored when this returns."""
        self.closing = True
        self.watch_idleness()
        self.session.commands.stop_all()
        self.outbox.flush()
        self._services.database.placeholders.remove(self.id)
        self.drop_engine()
        self._services.tasks.spawn(self.session.close())
