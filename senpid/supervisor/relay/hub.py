"""The state that the parts of the relay share."""

from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from senpid.instance.backends import BackendKind
from senpid.protocol.envelope import Json, RequestId
from senpid.supervisor.relay.greeting import Greeting
from senpid.supervisor.relay.promise import launch
from senpid.supervisor.relay.session import Session
from senpid.supervisor.relay.threads import UNLOAD_SECONDS, Thread, ThreadBook
from senpid.supervisor.relay.upstream import BackendGone, Upstream, Wire
from senpid.supervisor.rights_store import RightsFolder as RightsStore


class Surroundings(Protocol):
    """All that the relay needs from outside."""

    def now(self) -> float:
        """Monotonic seconds."""

    def dial(self) -> Wire:
        """A new connection to the backend."""

    def need_backend(self) -> None:
        """A request is waiting. Must not call the relay before it returns."""

    def lost_backend(self) -> None:
        """The backend has hung up on the relay."""

    def changed(self) -> None:
        """Work has begun or ended, or a client has come or gone."""

    def report(self, problem: str) -> None:
        """Something for the log."""


class Hub:
    def __init__(self, outside: Surroundings, kind: BackendKind, store: RightsStore) -> None:
        self.outside = outside
        self.kind = kind
        self.book = ThreadBook(store, outside.now)
        self.greeting = Greeting()
        self.sessions: dict[Session, None] = {}  # oldest first
        self.departed: set[Session] = set()  # gone, with a reply to come that the relay must see
        self.monitor: Upstream | None = None  # the relay's own connection
        self.serving = False  # while false, requests are held
        self.refusal = ""  # why new turns are refused
        self.remote_control = False
        self.turns_completed = 0
        self.active_at = outside.now()
        self.process_settings: dict[tuple[str, str], Json] = {}
        self.poll_errors: dict[str, Json] = {}
        self.discarded: deque[str] = deque(maxlen=256)  # threads whose deletion no client asked for
        self.cut_threads: list[str] = []  # those that clients still take for active
        self.release: Callable[[], None] = lambda: None
        self._question_base = 0
        self._next_question_base = 0

    def use(self, kind: BackendKind) -> None:
        """The next backend is of this kind. One kind knows nothing of another's threads."""
        if kind is not self.kind:
            self.kind = kind
            self.book = ThreadBook(self.book.store, self.outside.now)
            self.process_settings.clear()
            self.poll_errors.clear()

    def require_monitor(self) -> Upstream:
        if self.monitor is None:
            raise BackendGone
        return self.monitor

    def touch(self) -> None:
        self.active_at = self.outside.now()
        self.outside.changed()

    def subscribers(self, thread_id: str) -> list[Session]:
        return [session for session in self.sessions if thread_id in session.subscriptions]

    def unsubscribe(self, session: Session, thread_id: str) -> None:
        if thread_id in session.subscriptions and (thread := self.book.get(thread_id)):
            thread.used_at = self.outside.now()
        session.unsubscribe(thread_id)

    def is_abandoned(self, thread: Thread, margin: float = 0.0) -> bool:
        """Whether a backend that had never stopped would have unloaded it, or will within `margin`."""
        unused = self.outside.now() - thread.used_at + margin >= UNLOAD_SECONDS
        return unused and not (thread.active or thread.goal_active or self.subscribers(thread.id))

    def would_be_loaded(self, thread: Thread) -> bool:
        return thread.loaded and not (thread.fault or thread.ephemeral or self.is_abandoned(thread))

    def broadcast(self, method: str, params: Json) -> None:
        for session in self.sessions:
            session.notify(method, params)

    def public_id(self, backend_id: RequestId) -> RequestId:
        """The id that clients see for a server request.

        Each backend counts from zero again, and a late answer to one backend must not be taken for
        an answer to the next.
        """
        self._next_question_base = max(self._next_question_base, self._question_base + 1)
        if isinstance(backend_id, str):
            return f"{self._question_base}/{backend_id}" if self._question_base else backend_id
        public = self._question_base + backend_id
        self._next_question_base = max(self._next_question_base, public + 1)
        return public

    def retire_question_ids(self) -> None:
        self._question_base = self._next_question_base

    def in_background(self, chore: Coroutine[Any, None, object], thread: Thread | None = None) -> None:
        """Run a conversation with the backend. Requests about `thread` wait for its end."""

        def finish() -> None:
            if promise.error and not isinstance(promise.error, BackendGone):
                self.outside.report(f"a request of senpid's own failed: {promise.error!r}")
            if thread:
                thread.chores -= 1
                self.release()
                self.outside.changed()

        if thread:
            thread.chores += 1
        promise = launch(chore)
        promise.then(finish)
