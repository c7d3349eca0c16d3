"""The backend's life, as one table.

Every way out of a live backend goes through `stopping`, which ends only when its whole process
tree has gone. So two backends never overlap, and never fight over a thread. Where it goes from
there depends on why it stopped: asked to, and it is `sleeping`; lost, and it is `backoff` until
the next try, or `failed` once it has been lost too often in a row. A reload is a sleep followed at
once by a demand. Shutdown is a sleep that no demand follows.

Exits, timers and commands race with each other, so an event that a state does not list is late
news and changes nothing.
"""

from enum import Enum, StrEnum, auto

from msgspec import Struct


class State(StrEnum):
    STARTING = auto()
    RUNNING = auto()
    UNRESPONSIVE = auto()
    STOPPING = auto()
    SLEEPING = auto()
    BACKOFF = auto()
    FAILED = auto()


class Event(Enum):
    DEMAND = auto()  # a request, `wake` or a reload needs a backend
    READY = auto()  # it has answered, and the clients are restored
    PROBE_MISSED = auto()
    PROBE_ANSWERED = auto()
    LOST = auto()  # it exited, hung, or did not start in time
    RETIRE = auto()  # sleep, reload or shutdown
    GONE = auto()  # the tree has ended, as asked
    GONE_RETRY = auto()  # the tree of a lost backend has ended
    GONE_FOR_GOOD = auto()  # the same, once too often
    DELAY_OVER = auto()


class Action(Enum):
    NOTHING = auto()
    SPAWN = auto()
    WATCH = auto()
    TERMINATE = auto()
    KILL = auto()
    DELAY = auto()
    REFUSE_WAITING = auto()
    REST = auto()


TABLE: dict[State, dict[Event, tuple[State, Action]]] = {
    State.SLEEPING: {
        Event.DEMAND: (State.STARTING, Action.SPAWN),
    },
    State.STARTING: {
        Event.READY: (State.RUNNING, Action.WATCH),
        Event.LOST: (State.STOPPING, Action.KILL),
        Event.RETIRE: (State.STOPPING, Action.TERMINATE),
    },
    State.RUNNING: {
        Event.PROBE_MISSED: (State.UNRESPONSIVE, Action.NOTHING),
        Event.LOST: (State.STOPPING, Action.KILL),
        Event.RETIRE: (State.STOPPING, Action.TERMINATE),
    },
    State.UNRESPONSIVE: {
        Event.PROBE_ANSWERED: (State.RUNNING, Action.NOTHING),
        Event.LOST: (State.STOPPING, Action.KILL),
        Event.RETIRE: (State.STOPPING, Action.KILL),
    },
    State.STOPPING: {
        Event.GONE: (State.SLEEPING, Action.REST),
        Event.GONE_RETRY: (State.BACKOFF, Action.DELAY),
        Event.GONE_FOR_GOOD: (State.FAILED, Action.REFUSE_WAITING),
    },
    State.BACKOFF: {
        Event.DELAY_OVER: (State.STARTING, Action.SPAWN),
        Event.RETIRE: (State.SLEEPING, Action.REST),
    },
    State.FAILED: {
        Event.DEMAND: (State.STARTING, Action.SPAWN),
        Event.RETIRE: (State.SLEEPING, Action.REST),
    },
}

RETRY_DELAYS = (0.0, 0.25, 0.5, 1.0)
STABLE_SECONDS = 10.0


class Lifecycle(Struct):
    state: State = State.SLEEPING
    restarts: int = 0
    losses: int = 0  # in a row
    lost: bool = False
    ready_at: float | None = None

    def handle(self, event: Event, now: float) -> Action | None:
        """Move on, and return what the caller must do; None if the event is late news."""
        move = TABLE[self.state].get(event)
        if move is None:
            return None
        self.state, action = move
        if event is Event.READY:
            self.ready_at = now
        elif event is Event.DELAY_OVER:
            self.restarts += 1
        elif self.state is State.STOPPING:
            self.lost = event is Event.LOST
            if not self.lost or (self.ready_at is not None and now - self.ready_at >= STABLE_SECONDS):
                self.forgive()
            self.losses += self.lost
            self.ready_at = None
        return action

    def forgive(self) -> None:
        """Forget earlier losses, as after a stable run."""
        self.losses = 0

    @property
    def departure(self) -> Event:
        """The event to send once the tree of a stopping backend has ended."""
        if not self.lost:
            return Event.GONE
        return Event.GONE_RETRY if self.losses <= len(RETRY_DELAYS) else Event.GONE_FOR_GOOD

    @property
    def retry_delay(self) -> float:
        return RETRY_DELAYS[max(self.losses - 1, 0)]
