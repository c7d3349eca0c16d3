"""The threads that the backend has loaded, or would have if it had never stopped."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from senpid.protocol.envelope import Json
from senpid.relay.fields import rows, text
from senpid.relay.permissions import Rights
from senpid.supervisor.rights_store import RightsFolder as RightsStore

UNLOAD_SECONDS = 60.0  # Codex unloads a thread that has had no subscriber and no turn for this long
TURN_START_SECONDS = 2.0  # from the reply to `turn/start` until its thread must have become active

IDLE: Json = {"type": "idle"}
NOT_LOADED: Json = {"type": "notLoaded"}


@dataclass(eq=False)
class Thread:
    id: str
    used_at: float  # when it last had a subscriber or a turn
    status: Json
    cwd: str = ""
    rollout: str = ""
    queued: bool = False  # it may have input that starts a turn when the running one ends
    rights: Rights | None = None
    parent_id: str = ""
    ephemeral: bool = False
    untouched: bool = False  # stored only because the relay asked, so the relay may delete it
    adopted: bool = False  # the relay has seen, or asked for, its settings
    failure_forgotten: bool = False  # its last turn failed under an earlier backend
    corrected: bool = False  # the latest change of its settings was the relay's, which is no news to clients
    goal_active: bool = False
    goal_held: bool = False  # paused by the relay, until the thread has its rights back
    turn_expected_until: float = 0.0
    turns_ended: int = 0
    turn_id: str = ""  # of the latest turn that a client started
    terminals: int | None = 0  # None when a turn has run since they were counted
    chores: int = 0  # while the relay works on a thread, requests about it wait
    fault: str = ""  # why it could not be restored

    @property
    def active(self) -> bool:
        return self.status.get("type") == "active"

    @property
    def loaded(self) -> bool:
        return self.status.get("type") != "notLoaded"

    @property
    def waits_for_person(self) -> bool:
        return self.active and bool(rows(self.status, "activeFlags"))


class ThreadBook:
    def __init__(self, store: RightsStore, clock: Callable[[], float]) -> None:
        self.store = store
        self._clock = clock
        self._threads: dict[str, Thread] = {}

    def __iter__(self) -> Iterator[Thread]:
        return iter(list(self._threads.values()))

    def get(self, thread_id: str) -> Thread | None:
        return self._threads.get(thread_id)

    def note(self, thread_id: str, *, loaded: bool = True) -> Thread:
        """The entry for a thread that is loaded, or about to be; new if need be."""
        thread = self._threads.get(thread_id)
        if thread is None:
            thread = self._threads[thread_id] = Thread(thread_id, self._clock(), IDLE if loaded else NOT_LOADED)
        return thread

    def describe(self, description: Json) -> Thread:
        """Note a thread from the backend's `Thread` object."""
        thread = self.note(text(description, "id"))
        thread.cwd = thread.cwd or text(description, "cwd")
        thread.rollout = text(description, "path")
        thread.parent_id = text(description, "parentThreadId")
        thread.ephemeral = description.get("ephemeral") is True
        return thread

    def set_status(self, thread: Thread, status: Json) -> None:
        was_active, thread.status = thread.active, status
        thread.used_at = self._clock()
        thread.failure_forgotten &= status.get("type") == "idle"
        if thread.active:
            thread.turn_expected_until = 0.0
            thread.untouched = False
        elif was_active:
            thread.turns_ended += 1
            if thread.queued:
                thread.turn_expected_until = self._clock() + TURN_START_SECONDS
        if thread.active or was_active:
            thread.terminals = None

    def set_rights(self, thread: Thread, rights: Rights) -> None:
        """Record them, on disk too, before any client hears of them."""
        thread.cwd = rights.settings.cwd or thread.cwd
        if rights != thread.rights:
            thread.rights = rights
            if not thread.ephemeral:
                self.store.save(thread.id, rights, thread.rollout)

    def rights_of(self, thread_id: str) -> Rights | None:
        thread = self._threads.get(thread_id)
        return self.store.load(thread_id, known=thread.rights if thread else None)

    def with_forgotten_failures(self) -> set[str]:
        return {thread.id for thread in self._threads.values() if thread.failure_forgotten}

    def forget(self, thread_id: str) -> Thread | None:
        return self._threads.pop(thread_id, None)
