"""One event's handling: the state, the time, the actions so far, and what is still to be looked at.

A part that unblocks something never carries on with it. It notes it here, and `relay.py` gets to it next.
That is what keeps the parts from calling each other in circles.
"""

from typing import TypeVar

from senpid.protocol import envelope
from senpid.protocol.envelope import RequestId
from senpid.protocol.errors import RpcError
from senpid.relay.actions import Action, Send
from senpid.relay.state import AnyTask, Client, Connection, State, Thread

SomeTask = TypeVar("SomeTask", bound=AnyTask)


class Context:
    __slots__ = ("actions", "changed", "clients", "connections", "now", "state", "tasks", "threads", "wall")

    def __init__(self, state: State) -> None:
        self.state = state
        self.now = 0.0  # monotonic
        self.wall = 0.0
        self.actions: list[Action] = []
        self.changed = False
        # Ordered sets of ids
        self.connections: dict[int, None] = {}  # no longer paused
        self.tasks: dict[int, None] = {}  # have all their answers
        self.threads: dict[str, None] = {}  # may have to wake, sleep or let requests through
        self.clients: dict[int, None] = {}  # may have requests that can pass

    @property
    def monitor(self) -> Connection:
        return self.state.connections[self.state.monitor]

    def begin(self, task: SomeTask) -> SomeTask:
        task.id = self.state.new_number()
        self.state.tasks[task.id] = task
        self.tasks[task.id] = None
        return task

    def answer(self, task_id: int) -> None:
        if task := self.state.tasks.get(task_id):
            task.waiting -= 1
            if not task.waiting:
                self.tasks[task_id] = None

    def review(self, thread: Thread) -> None:
        self.threads[thread.id] = None
        self.changed = True

    def touch(self) -> None:
        self.state.active_at = self.now
        self.changed = True

    def tick_at(self, moment: float) -> None:
        if self.state.next_tick is None or moment < self.state.next_tick:
            self.state.next_tick = moment

    def notify(self, client: Client, method: str, params: object) -> None:
        if client.hello is not None and method not in client.muted:
            self.actions.append(Send(client.id, envelope.notification(method, params)))

    def broadcast(self, method: str, params: object) -> None:
        frame = envelope.notification(method, params)
        for client in self.state.clients.values():
            if client.hello is not None and method not in client.muted:
                self.actions.append(Send(client.id, frame))

    def reply(self, client_id: int, frame: envelope.Frame) -> None:
        self.actions.append(Send(client_id, frame))

    def refuse(self, client_id: int, request_id: RequestId | None, error: RpcError) -> None:
        self.actions.append(Send(client_id, envelope.error_reply(request_id, error)))
