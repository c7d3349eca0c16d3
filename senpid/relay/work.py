"""What would be lost if the backend stopped now, and whose it is."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from senpid.protocol.types import CANNOT_RESUME
from senpid.relay import methods, operations, threads
from senpid.relay.context import Context
from senpid.relay.state import Delivery, Load, Phase, Thread


class Work(NamedTuple):
    noun: str
    condition: str
    thread_id: str = ""
    client_id: int = 0


def of_thread(context: Context, thread: Thread) -> Iterator[Work]:
    if threads.is_busy(context, thread):
        yield Work("turn", "running", thread.id)
        if thread.waits_for_person:
            yield Work("approval", "open", thread.id)
    if thread.goal_active and not thread.fault:
        yield Work("goal", "active", thread.id)
    yield from [Work("background terminal", "running", thread.id)] * (thread.terminals or 0)
    if thread.loaded and thread.status.get(CANNOT_RESUME):
        yield Work("thread", "that the agent cannot resume", thread.id)
    if thread.loaded and thread.subscribers:
        # No resume could bring these back as they are.
        if thread.ephemeral and not thread.is_title:
            yield Work("ephemeral thread", "in use", thread.id, min(thread.subscribers))
        elif thread.raw_events and thread.owner in thread.subscribers:
            yield Work("thread", "sending raw events", thread.id, thread.owner)


def requests_in_flight(context: Context) -> Iterator[tuple[str, Work]]:
    """With their methods."""
    state = context.state
    for connection in state.connections.values():
        for pending in connection.pending.values():
            if pending.request and not (pending.task or pending.overdue):
                yield pending.method, Work("request", "in flight", pending.thread_id, connection.client)
    for task in state.tasks.values():
        if isinstance(task, Load):
            yield task.method, Work("request", "in flight", task.thread_id, task.asker)
        elif isinstance(task, Delivery):
            yield "", Work("request", "in flight", "", task.client)


def everything(context: Context) -> list[Work]:
    """Empty when the backend may sleep. Clients that are only connected are no reason."""
    state = context.state
    if state.phase is Phase.DOWN:
        return []
    work = [each for thread in state.threads.values() for each in of_thread(context, thread)]
    work += [each for _, each in requests_in_flight(context)]
    for client in state.clients.values():
        work += [
            Work(operations.STARTED_BY[operation.method].label, "open", operation.thread_id, client.id)
            for operation in client.operations
        ]
    if state.remote_control:
        work.append(Work("", "remote control is on"))
    if state.volatile.unrepeatable_login:
        work.append(Work("", "a login is in the backend's memory only"))
    return work


def is_only_polls(context: Context) -> bool:
    requests = [method for method, _ in requests_in_flight(context)]
    return bool(requests) and methods.POLLS.issuperset(requests) and len(everything(context)) == len(requests)


def summary(work: list[Work]) -> list[str]:
    counts = Counter((each.noun, each.condition) for each in work)
    return [
        f"{count} {_plural(noun, count)} {condition}" if noun else condition
        for (noun, condition), count in counts.items()
    ]


def _plural(noun: str, count: int) -> str:
    return noun if count == 1 else noun + ("es" if noun.endswith(("ch", "ss")) else "s")
