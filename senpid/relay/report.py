"""What the supervisor can ask the relay: for `status`, and to decide when to stop the backend."""

from typing import NamedTuple

from senpid.protocol.types import Json
from senpid.relay import threads, work
from senpid.relay.context import Context
from senpid.relay.fields import rows
from senpid.relay.state import Client, State, Thread
from senpid.relay.thread_states import ThreadState

_WAITS = {"waitingOnApproval": "an approval", "waitingOnUserInput": "an answer"}
_MAX_NAMED = 100


class BusyThread(NamedTuple):
    id: str
    cwd: str
    active: bool
    turns_ended: int
    waiting_for: str | None  # the kind of an open request, never its text, which can hold secrets
    has_goal: bool
    has_queue: bool


def busy_threads(context: Context) -> list[BusyThread]:
    return [
        BusyThread(each.id, each.cwd, each.active, each.turns_ended, _waits_for(each), each.goal_active, each.queued)
        for each in context.state.threads.values()
        if threads.is_busy(context, each)
    ]


def _waits_for(thread: Thread) -> str | None:
    flags = rows(thread.status, "activeFlags") if thread.active else []
    return _WAITS.get(str(flags[0]), "a person") if flags else None


def _named(client: Client) -> Json:
    return {
        "name": client.name or None,
        "transport": client.peer.transport,
        "pid": client.peer.pid,
        "address": client.peer.address,
    }


def keeping_awake(context: Context) -> list[Json]:
    """Each thing that keeps the backend awake, with its thread and its client."""
    state, described = context.state, []
    for each in work.everything(context)[:_MAX_NAMED]:
        thread, client = state.threads.get(each.thread_id), state.clients.get(each.client_id)
        described.append(
            {
                "what": f"{each.noun} {each.condition}".strip(),
                "thread": each.thread_id or None,
                "cwd": (thread and thread.cwd) or None,
                "client": _named(client) if client else None,
            }
        )
    return described


def thread_counts(state: State) -> Json:
    """Those that are on their way count where they are going."""
    known = [thread for thread in state.threads.values() if thread.announced and not thread.fault]
    live = sum(thread.state in (ThreadState.LIVE, ThreadState.WAKING) for thread in known)
    faulty = [
        {"id": thread.id, "cwd": thread.cwd or None, "set_aside": thread.set_aside, "error": thread.fault}
        for thread in state.threads.values()
        if thread.fault
    ]
    return {"live": live, "asleep": len(known) - live, "faulty": faulty[:_MAX_NAMED]}


def connections(state: State) -> list[Json]:
    return [_named(client) | {"threads": sorted(client.subscriptions)} for client in state.clients.values()]
