"""Connections to the backend, and the requests on them.

A client's request keeps its id, and so its bytes, and leaves at once. But a wake lets many go together, and
Codex refuses about 120 at a time as "overloaded". So those that were held, and the relay's own, are paced: a
window of them is in flight, and one that is refused unread is sent again. A slow request gives up its place
in the window after a moment, so that it holds up nobody.

Nothing waits without end for a request that the backend never answers. It becomes overdue: the relay's own
fails, and a client's stays open but no longer counts as work. The relay's own `initialize` is first sent once
more, since every client waits for it, and Codex can drop the first reply on a new connection.
"""

from senpid.protocol import envelope
from senpid.protocol.envelope import Frame
from senpid.protocol.errors import OVERLOADED
from senpid.protocol.types import Json
from senpid.relay import methods, noise
from senpid.relay.actions import Close, Dial, Send
from senpid.relay.context import Context
from senpid.relay.fields import text
from senpid.relay.state import Client, Connection, PendingRequest, Request, Role, Task

INITIALIZED = envelope.encode({"method": "initialized"})
QUICK_SECONDS = 10.0  # for what a backend answers at once, or never
_HELLO_SECONDS = 2.0
_OWN_SECONDS = 60.0
_LOAD_SECONDS = 300.0  # a required MCP server can take long to start
_OTHER_SECONDS = 600.0
_QUICK = methods.STARTS_TURN | methods.CHANGES_RIGHTS | methods.READS | methods.POLLS | {"turn/steer"}
_UNBOUNDED = frozenset({"command/exec", "mcpServer/tool/call"})  # these are the work itself

_WINDOW = 32
_WINDOW_SECONDS = 0.25
_MAX_ATTEMPTS = 64
_ID_RANGE = range(-(2**63), 2**63)  # Codex drops a request with any other integer


def add(context: Context, role: Role, client: int = 0) -> Connection:
    connection = Connection(-context.state.new_number(), role, client)
    context.state.connections[connection.id] = connection
    return connection


def replay_hello(context: Context, connection: Connection, hello: Json, task: Task | None = None) -> None:
    """Other requests wait until this one is answered."""
    _ask(context, connection, "initialize", hello, task, "")
    connection.replayed = True


def own_of(context: Context, client: Client, task: Task | None = None) -> Connection:
    """The client's own connection, which is made at its first use."""
    connection = context.state.connections.get(client.connection)
    if connection is None:
        connection = add(context, Role.CLIENT, client.id)
        client.connection = connection.id
        if client.hello is not None:
            replay_hello(context, connection, client.hello, task)
    return connection


def ask(context: Context, task: Task | None, method: str, params: Json, key: str = "", on: int = 0) -> None:
    """A request of the relay's own, by default on the monitor. The task finds the answer under `key` or the method."""
    _ask(context, context.state.connections[on or context.state.monitor], method, params, task, key)


def flush(context: Context, task: Task, on: int = 0) -> None:
    """Once this is answered, all that the backend had sent on that connection has been read."""
    ask(context, task, methods.LOADED_LIST, {"limit": 1}, "flush", on)


def is_unsupported(error: str) -> bool:
    """Whether an error says that the backend has no such feature. Any other error means "not known"."""
    return any(words in error for words in ("Method not found", "unknown variant", "feature is disabled"))


def _ask(context: Context, connection: Connection, method: str, params: Json, task: Task | None, key: str) -> None:
    wire_id = _free_id(context, connection)
    pending = PendingRequest(method, text(params, "threadId"), envelope.request(wire_id, method, params))
    if task:
        pending.task, pending.key = task.id, key or method
        task.waiting += 1
        task.results.pop(pending.key, None)
        task.errors.pop(pending.key, None)
    connection.pending[wire_id] = pending
    _enqueue(context, connection, wire_id)


def forward(context: Context, connection: Connection, request: Request, task: Task | None = None) -> PendingRequest:
    frame, request.frame, wire_id = request.frame, b"", str(request.id)
    if wire_id in connection.pending or (isinstance(request.id, int) and request.id not in _ID_RANGE):
        wire_id = _free_id(context, connection)
        frame = envelope.amended(frame, id=wire_id)
    pending = connection.pending[wire_id] = PendingRequest(request.method, request.thread_id, frame, request)
    if task:
        pending.task, pending.key = task.id, request.method
        task.waiting += 1
    if task or request.was_held or connection.queued or (connection.replayed and not connection.ready):
        _enqueue(context, connection, wire_id)
    else:
        _transmit(context, connection, pending)
        pending.frame = b""
    return pending


def send(context: Context, connection: Connection, frame: Frame) -> None:
    if not connection.dialled:
        connection.dialled = True
        context.actions.append(Dial(connection.id))
    context.actions.append(Send(connection.id, frame))


def _free_id(context: Context, connection: Connection) -> str:
    while (wire_id := f"senpid-{context.state.new_number()}") in connection.pending:
        pass
    return wire_id


def _transmit(context: Context, connection: Connection, pending: PendingRequest) -> None:
    if pending.method not in _UNBOUNDED:
        pending.due = context.now + _timeout_for(pending)
        context.tick_at(pending.due)
    if pending.method in noise.ECHOING:
        noise.expect(context.state, connection, pending)
    send(context, connection, pending.frame)


def _timeout_for(pending: PendingRequest) -> float:
    if pending.method in methods.LOADS:
        return _LOAD_SECONDS
    if pending.request is None:
        return _HELLO_SECONDS if _is_first_hello(pending) else _OWN_SECONDS
    return QUICK_SECONDS if pending.method in _QUICK else _OTHER_SECONDS


def _is_first_hello(pending: PendingRequest) -> bool:
    return pending.method == "initialize" and pending.request is None and not pending.attempts


def repeat_hello(context: Context, connection: Connection, pending: PendingRequest) -> bool:
    """For a request that is overdue. False unless it has been sent again."""
    if is_first := _is_first_hello(pending):
        pending.attempts += 1
        _transmit(context, connection, pending)
    return is_first


# Pacing


def _enqueue(context: Context, connection: Connection, wire_id: str) -> None:
    if connection.replayed and not connection.ready:
        connection.early.append(wire_id)
    else:
        connection.queued += 1
        context.state.queue.append((connection.id, wire_id))


def queue_early(context: Context, connection: Connection) -> None:
    early, connection.early = connection.early, []
    for wire_id in early:
        _enqueue(context, connection, wire_id)


def send_queued(context: Context) -> None:
    state = context.state
    if len(state.window) >= _WINDOW:
        state.window = {key: sent for key, sent in state.window.items() if sent + _WINDOW_SECONDS > context.now}
    taken = 0
    for connection_id, wire_id in state.queue:
        if len(state.window) >= _WINDOW:
            context.tick_at(min(state.window.values()) + _WINDOW_SECONDS)
            break
        taken += 1
        if connection := state.connections.get(connection_id):
            connection.queued -= 1
            if connection.open and (pending := connection.pending.get(wire_id)):
                state.window[f"{connection_id} {wire_id}"] = context.now
                _transmit(context, connection, pending)
    del state.queue[:taken]


def leave_window(context: Context, connection: Connection, wire_id: str) -> None:
    if context.state.window:
        context.state.window.pop(f"{connection.id} {wire_id}", None)


def retry_later(context: Context, connection: Connection, wire_id: str, error: Json) -> bool:
    """If the backend has turned the request away unread, and has asked for that."""
    pending = connection.pending[wire_id]
    unread = error.get("code") == OVERLOADED or "is closing; retry" in text(error, "message")
    if not (unread and pending.frame) or pending.attempts >= _MAX_ATTEMPTS or pending.overdue:
        return False
    pending.attempts += 1
    moment = context.now + min(0.01 * 2**pending.attempts, 0.5)
    context.state.retries.append((moment, connection.id, wire_id))
    context.tick_at(moment)
    return True


def queue_retries(context: Context) -> None:
    state = context.state
    retries, state.retries = state.retries, []
    for retry in retries:
        moment, connection_id, wire_id = retry
        if moment > context.now:
            state.retries.append(retry)
            context.tick_at(moment)
        elif connection := state.connections.get(connection_id):
            connection.queued += 1
            state.queue.append((connection_id, wire_id))


# Pausing and closing


def pause(connection: Connection) -> None:
    """Keep what arrives, so that a reply can be delayed without being overtaken."""
    connection.pauses += 1


def unpause(context: Context, connection_id: int) -> None:
    if connection := context.state.connections.get(connection_id):
        connection.pauses -= 1
        context.connections[connection_id] = None


def remove(context: Context, connection: Connection) -> None:
    state = context.state
    del state.connections[connection.id]
    if connection.dialled:
        context.actions.append(Close(connection.id))
    if client := state.clients.get(connection.client):
        client.connection = 0
    for wire_id in connection.pending:
        leave_window(context, connection, wire_id)
    for thread in state.threads.values():
        if connection.id in thread.attached:
            thread.attached.remove(connection.id)
            thread.released_at = context.now
            if (
                thread.active
                and not thread.attached
                and thread.id in connection.turns
                and state.monitor in state.connections
            ):
                context.monitor.turns[thread.id] = connection.turns[thread.id]  # it is about to take over
            context.review(thread)
