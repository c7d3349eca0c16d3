"""Which threads this process holds, and their way in from the store and out again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from senpid.protocol.types import Json
from senpid.server import defaults, wire
from senpid.server.connection import Outcome, notify
from senpid.server.errors import not_found, not_stored, refusal
from senpid.server.goals import Goal
from senpid.server.ids import new_id, now_us
from senpid.server.input_queue import Queue
from senpid.server.settings import Defaults, Settings
from senpid.server.store import history, threads
from senpid.server.store.database import StoreError
from senpid.server.store.history import History
from senpid.server.store.threads import Facts, Record, StateName
from senpid.server.thread import Thread, ThreadServices
from senpid.server.turn import Turn

T = TypeVar("T")


class Threads:
    def __init__(self, services: ThreadServices, rights: Defaults, unload_seconds: float) -> None:
        self.loaded: dict[str, Thread] = {}
        self.defaults = rights
        self.engines = services.engines
        self._services = services
        self._database = services.database
        self._unload_seconds = unload_seconds
        self._held: set[int] = set()

    def get(self, thread_id: str) -> Thread:
        thread = self.loaded.get(thread_id)
        if thread is None or thread.closing:
            raise not_found(thread_id)
        return thread

    def when_free(self, thread_id: str, is_free: Callable[[Turn], bool], act: Callable[[Thread], Json]) -> Outcome:
        """Act on a loaded thread now, or once the turn that is in the way has ended."""

        def in_the_way() -> Turn | None:
            turn = self.get(thread_id).turn
            return turn if turn and not is_free(turn) else None

        async def later() -> Json:
            while turn := in_the_way():
                await turn.ended.wait()
            return act(self.get(thread_id))

        return later() if in_the_way() else act(self.get(thread_id))

    def find(self, thread_id: str) -> Record | None:
        thread = self.loaded.get(thread_id)
        return thread.record if thread else self._database.read_now(threads.find, thread_id)

    def stored(self, thread_id: str) -> Record:
        record = self.find(thread_id)
        if record is None or record.key == 0:
            raise not_stored(thread_id)
        return record

    def state(self, record: Record, name: StateName, kind: type[T]) -> T | None:
        value = self._database.read_now(threads.load_state, record.key, name)
        return None if value == b"null" else msgspec.json.decode(value, type=kind)

    def settings(self, record: Record) -> Settings:
        return defaults.tightened(self._stored_settings(record), self.defaults)

    def _stored_settings(self, record: Record) -> Settings:
        settings = self.state(record, "settings", Settings)
        if settings is None:
            raise not_stored(record.id)  # another process is deleting it
        return settings

    def describe(self, record: Record) -> Json:
        thread = self.loaded.get(record.id)
        if thread:
            return thread.to_wire() | {"canAcceptDirectInput": None}
        return wire.thread(record, self._services.agent.models, self._database.placeholders.path(record.id))

    def history(self, record: Record) -> History:
        """A reader that sees all that subscribers have been told so far."""
        if thread := self.loaded.get(record.id):
            if thread.turn:
                thread.turn.transcript.save_progress()
            for save_progress in thread.background_items.values():
                save_progress()
            thread.outbox.flush()
            return History(record.key, thread.turn_count + (thread.turn is None), frozenset(thread.background_items))
        last = self._database.read_now(history.last_turn, record.key)
        if last is None:
            return History(record.key, 1)
        live = (
            last.status == history.RUNNING and not self.holds(record.key) and self._database.held_elsewhere(record.key)
        )
        return History(record.key, last.seq + (not live))

    def holds(self, key: int) -> bool:
        return key in self._held

    def _hold(self, record: Record) -> None:
        if not self._database.hold(record.key):
            raise refusal(f"thread {record.id} already has an active writer: another senpid app-server holds it")
        self._held.add(record.key)

    def release(self, record: Record) -> None:
        if record.key:
            self._held.discard(record.key)
            self._database.release(record.key)

    @contextmanager
    def claimed(self, thread_id: str) -> Iterator[Record]:
        """A stored thread's current record, which no other process can change within the block."""
        record = self.stored(thread_id)
        if self.holds(record.key):
            yield record
            return
        self._hold(record)
        try:
            yield self.stored(thread_id)
        finally:
            if thread_id not in self.loaded:
                self.release(record)

    def _thread(self, record: Record, settings: Settings) -> Thread:
        return Thread(self._services, record, settings, self._unload_seconds, self._unload_idle)

    def create(self, settings: Settings, facts: Facts, ephemeral: bool) -> Thread:
        """A thread that is stored and held, but that no client can see before `admit`."""
        now = now_us()
        facts = replace(facts, model=settings.model, effort=settings.effort)
        record = Record(0, new_id(), False, False, now, now, settings.cwd, facts)
        if not ephemeral:
            with self._database.transaction() as link:
                record.key = threads.insert(link, record)
                link.execute(*threads.save_state(record.key, "settings", settings))
            self._hold(record)
        return self._thread(record, settings)

    def load(self, record: Record, settings: Settings) -> Thread:
        """Call within `claimed`."""
        thread = self._thread(record, self._stored_settings(record))
        thread.change(settings)
        thread.outbox.flush()
        thread.usage = self.state(record, "usage", wire.Usage)
        thread.goal = self.state(record, "goal", Goal)
        thread.queue = self.state(record, "queue", Queue) or thread.queue
        if last := self._database.read_now(history.last_turn, record.key):
            thread.turn_count = last.seq
            if last.status == history.RUNNING:
                with suppress(StoreError):  # it reads as interrupted even so
                    self._database.write(self._database.read_now(history.settle, record.key, last))
        self.admit(thread)
        notify(self._services.clients, "thread/status/changed", {"threadId": thread.id, "status": thread.status})
        return thread

    def admit(self, thread: Thread) -> None:
        self.loaded[thread.id] = thread
        thread.create_placeholder()
        thread.watch_idleness()

    def unload(self, thread: Thread) -> None:
        """For a thread with no running turn."""
        if self.loaded.get(thread.id) is thread:
            del self.loaded[thread.id]
            thread.close()
            thread.set_status(wire.NOT_LOADED)
            thread.outbox.flush()
            self.release(thread.record)

    def _unload_idle(self, thread: Thread) -> None:
        self.unload(thread)
        notify(self._services.clients, "thread/closed", {"threadId": thread.id})
