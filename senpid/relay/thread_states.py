"""A thread's life, as one table.

A thread sleeps and wakes by itself, whatever other threads do, and its subscribers are never told.

| State | The backend | Its subscribers |
|---|---|---|
| live | has it loaded | get its frames |
| falling asleep | has no subscriber to it, and will unload it | notice nothing |
| asleep | does not have it, or is not running | notice nothing: to them it is loaded and idle |
| waking | is loading it with its rights | wait, for this thread only |
| faulty | could not load it | get the cause; the next use tries again |

No request unloads a thread, so the relay unsubscribes and leaves the rest to the backend's own timer. That is
why falling asleep is a state of its own: the thread can still be taken back as it is.

Every load goes through waking, even that of a live thread whose client states new settings. So there is one
place where rights are stated and checked, and no request can use a thread before that check.

The backend's notifications race with the relay's requests, so a change that a state does not list is late
news and changes nothing.
"""

from enum import Enum, StrEnum, auto


class ThreadState(StrEnum):
    LIVE = "live"
    FALLING_ASLEEP = "falling asleep"
    ASLEEP = "asleep"
    WAKING = "waking"
    FAULTY = "faulty"


class Change(Enum):
    IDLE = auto()  # it has had no work for the thread idle timeout
    UNLOADED = auto()  # the backend has closed it
    BACKEND_GONE = auto()
    NEEDED = auto()  # by a request, a goal or queued input
    LOADED = auto()  # with its rights, and its subscribers attached
    CALLED_OFF = auto()  # a client's own resume failed, which says nothing of the thread
    FAILED = auto()  # it cannot be loaded, or it crashes the backend


TABLE: dict[ThreadState, dict[Change, ThreadState]] = {
    ThreadState.LIVE: {
        Change.IDLE: ThreadState.FALLING_ASLEEP,
        Change.NEEDED: ThreadState.WAKING,
        Change.BACKEND_GONE: ThreadState.ASLEEP,
    },
    ThreadState.FALLING_ASLEEP: {
        Change.UNLOADED: ThreadState.ASLEEP,
        Change.NEEDED: ThreadState.WAKING,
        Change.BACKEND_GONE: ThreadState.ASLEEP,
    },
    ThreadState.ASLEEP: {
        Change.NEEDED: ThreadState.WAKING,
        Change.FAILED: ThreadState.FAULTY,
    },
    ThreadState.WAKING: {
        Change.LOADED: ThreadState.LIVE,
        Change.CALLED_OFF: ThreadState.ASLEEP,
        Change.FAILED: ThreadState.FAULTY,
        Change.BACKEND_GONE: ThreadState.ASLEEP,
    },
    ThreadState.FAULTY: {
        Change.NEEDED: ThreadState.WAKING,
    },
}


def after(state: ThreadState, change: Change) -> ThreadState:
    return TABLE[state].get(change, state)
