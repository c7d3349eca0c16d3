"""What is learnt from each kind of reply, and from a request that gets none."""

from senpid.protocol import close_codes, envelope
from senpid.protocol.envelope import Envelope, Frame
from senpid.protocol.errors import INTERNAL_ERROR, RpcError
from senpid.protocol.types import Json
from senpid.relay import (
    appearance,
    connections,
    greeting,
    jobs,
    loading,
    methods,
    monitor,
    noise,
    notifications,
    open_turns,
    operations,
    pools,
    threads,
    volatile,
)
from senpid.relay.actions import AccountSet, Close, Send
from senpid.relay.context import Context
from senpid.relay.fields import skim, text
from senpid.relay.permissions import SANDBOX
from senpid.relay.state import Client, Connection, Delivery, Load, PendingRequest, Request, Role, Thread

_SUBSCRIBES = (methods.RESUME, "thread/guardianReview")


def receive(context: Context, connection: Connection, message: Envelope, frame: Frame) -> None:
    wire_id = str(message.id)
    pending = connection.pending.get(wire_id)
    if pending is None:
        return
    connections.leave_window(context, connection, wire_id)
    error = envelope.members(message.error) if message.failed else None
    if error is not None:
        noise.take_back(context.state, pending)
        if connections.retry_later(context, connection, wire_id, error):
            return
    del connection.pending[wire_id]
    request = pending.request
    if request and request.id != message.id:
        frame = envelope.amended(frame, id=request.id)
    if pending.task or request is None:
        _answer_task(context, connection, pending, message, error, frame)
    else:
        _answer_client(context, connection, pending, request, message, frame)
    if connection.role is Role.CLIENT and connection.client not in context.state.clients:
        close_if_unneeded(context, connection)


def _result_of(message: Envelope) -> Json:
    return skim(message.result, "turns", "initialTurnsPage")


def _answer_task(
    context: Context,
    connection: Connection,
    pending: PendingRequest,
    message: Envelope,
    error: Json | None,
    frame: Frame,
) -> None:
    if pending.method == "initialize":
        _rejoined(context, connection, error)
    if task := context.state.tasks.get(pending.task):
        if error is None:
            task.results[pending.key] = _result_of(message)
        else:
            task.errors[pending.key] = text(error, "message") or "the backend gave no reason"
        if pending.request and isinstance(task, Load):
            task.reply = bytes(frame)
            connections.pause(connection)
        context.answer(task.id)


def _rejoined(context: Context, connection: Connection, error: Json | None) -> None:
    """The backend has answered an `initialize` of the relay's. Repeat the rest of what the client had done."""
    client = context.state.clients.get(connection.client)
    if error is not None and text(error, "message") != "Already initialized":  # as when the first reply was lost
        _dismiss(context, connection, f"the backend refused this client: {text(error, 'message')}")
    if client is None or client.said_initialized:
        connections.send(context, connection, connections.INITIALIZED)
    connection.ready = True
    if client:
        for operation in client.operations:
            if operation.started:
                connections.ask(context, None, operation.method, operation.params, on=connection.id)
        pools.begin_leaving(context, connection)
    connections.queue_early(context, connection)


def _dismiss(context: Context, connection: Connection, reason: str) -> None:
    """Close the clients of a connection that cannot serve them."""
    if connection.role is not Role.MONITOR:
        users = pools.users(context.state, connection)
        context.actions += [Close(each, close_codes.INTERNAL_ERROR, reason) for each in users]


def _answer_client(
    context: Context, connection: Connection, pending: PendingRequest, request: Request, message: Envelope, frame: Frame
) -> None:
    state, method = context.state, request.method
    client, thread = state.clients.get(request.client), state.threads.get(request.thread_id)
    is_saving = None
    if thread and method not in methods.READS:
        _stop_waiting_for(context, connection, pending)
        is_saving = _learn_of_thread(context, connection, pending, thread, message, frame)
    if client:
        _learn_of_client(context, connection, client, request, message)
    if method in appearance.METHODS:
        frame = appearance.amended(state, method, request.thread_id, frame)
    elif method == methods.LOADED_LIST and not message.failed:
        if any(each.pretended for each in state.threads.values()) and (
            page := appearance.loaded_page(state, request.params)
        ):
            frame = envelope.amended(frame, result=page)
    elif method in methods.REMOVES and not message.failed:
        notifications.announce_removal(context, connection, request.thread_id)
    elif method in methods.ACCOUNT_POLLS:
        state.volatile.poll_errors[method] = envelope.members(message.error)
    elif method in volatile.METHODS and not message.failed:
        volatile.learn(state.volatile, method, request.params)
        if method in (volatile.LOGIN, volatile.LOGOUT):
            context.actions.append(AccountSet())
    if not is_saving:
        context.actions.append(Send(request.client, frame))
    if method in methods.POLLS:
        context.changed = True
    elif client and client.is_observer:
        state.looked_at, context.changed = context.now, True
    else:
        context.touch()


def _learn_of_client(
    context: Context, connection: Connection, client: Client, request: Request, message: Envelope
) -> None:
    method, thread = request.method, context.state.threads.get(request.thread_id)
    if method == "initialize":
        context.clients[client.id] = None
    if method in operations.STARTED_BY:
        operations.answered(
            client, method, request.params, None if message.failed else envelope.members(message.result)
        )
    elif message.failed:
        return
    elif method == "initialize" and client.hello is None:
        client.hello, connection.ready = request.params, True
        greeting.meet(context.state.greeting, client.hello)
    elif thread and method in _SUBSCRIBES:
        loading.joined(context, client, thread, _result_of(message))
    elif thread and method == methods.UNSUBSCRIBE:
        threads.unsubscribe(context, client, thread)
        threads.detached(context, connection, thread)


def _learn_of_thread(
    context: Context, connection: Connection, pending: PendingRequest, thread: Thread, message: Envelope, frame: Frame
) -> bool:
    """True if the reply waits for the disk."""
    request, method = pending.request, pending.method
    assert request
    if method.startswith("thread/queue/"):
        monitor.check_queue(context, thread)
    if message.failed:
        if method == "turn/start":
            jobs.turn_answered(context, thread, "")
        elif method in methods.REMOVES:
            noise.unmark(context.state, thread.id, "removal")
        return False
    is_start = method in methods.STARTS_TURN or method == "thread/queue/add"
    if is_start and not thread.active and thread.turns_begun == pending.turns_begun:
        thread.turn_expected_until = context.now + threads.TURN_START_SECONDS
    if method == "turn/start" and (turn_id := text(envelope.members(message.result), "turn", "id")):
        jobs.turn_answered(context, thread, turn_id)
        client = context.state.clients.get(request.client)
        if client and client.id in thread.subscribers and (source := pools.source(context.state, client, thread.id)):
            open_turns.begin(source, thread.id, turn_id)
    if not (method in methods.CHANGES_RIGHTS and thread.rights and thread.confirmed):
        return False
    thread.confirmed, rights = thread.confirmed.changed_by(request.params), thread.rights.changed_by(request.params)
    if request.restates_default:
        rights = rights.following_default(SANDBOX)
        thread.confirmed = thread.confirmed.following_default(SANDBOX)
    if pending.notified:
        rights = rights.notified(pending.notified).within(thread.confirmed.settings)
    if rights == thread.rights or thread.ephemeral:
        thread.rights = rights
        return False
    connections.pause(connection)
    threads.set_rights(context, thread, rights, context.begin(Delivery(connection.id, request.client, bytes(frame))))
    return True


def deliver(context: Context, task: Delivery) -> None:
    context.actions.append(Send(task.client, task.reply))
    connections.unpause(context, task.connection)
    context.changed = True


def _stop_waiting_for(context: Context, connection: Connection, pending: PendingRequest) -> None:
    thread = context.state.threads.get(pending.thread_id)
    if thread and not pending.overdue and (connection.id, pending.method) in thread.requests:
        thread.requests.remove((connection.id, pending.method))
        context.review(thread)


# Requests that get no reply


def _doubt(context: Context, connection: Connection, pending: PendingRequest) -> None:
    """A client's request may or may not have been carried out."""
    _stop_waiting_for(context, connection, pending)
    thread = context.state.threads.get(pending.thread_id)
    if thread and thread.rights and pending.request and pending.method in methods.CHANGES_RIGHTS:
        thread.confirmed = thread.rights.narrowed_by(pending.request.params)
        threads.set_rights(context, thread, thread.confirmed)
    if thread and pending.method == "turn/start":
        jobs.turn_answered(context, thread, "")


def _fail_task(context: Context, pending: PendingRequest, error: str) -> None:
    if task := context.state.tasks.get(pending.task):
        task.errors[pending.key] = error
        context.answer(task.id)


def stop_waiting_for_overdue(context: Context) -> None:
    for connection in list(context.state.connections.values()):
        for wire_id, pending in list(connection.pending.items()):
            if pending.due is None or pending.overdue:
                continue
            if pending.due > context.now or connection.pauses or not connection.open:
                context.tick_at(max(pending.due, context.now + 1))
            elif connections.repeat_hello(context, connection, pending):
                continue
            elif pending.task or pending.request is None:
                del connection.pending[wire_id]
                _fail_task(context, pending, reason := f"the backend did not answer {pending.method}")
                if pending.method == "initialize":
                    _dismiss(context, connection, reason)
            else:
                _doubt(context, connection, pending)
                pending.overdue = context.changed = True
                context.clients[connection.client] = None
        if connection.role is Role.CLIENT and connection.client not in context.state.clients:
            close_if_unneeded(context, connection)


def close_if_unneeded(context: Context, connection: Connection) -> None:
    """Its client has gone. What its requests do to a thread must still be learnt."""
    pending = connection.pending.values()
    if not connection.pauses and not any(
        each.method in methods.CHANGES_THREADS and not each.overdue for each in pending
    ):
        cut(context, connection, "the client left")


def cut(context: Context, connection: Connection, reason: str) -> None:
    """End a connection to the backend, and answer for the requests on it."""
    for pending in connection.pending.values():
        if pending.task or pending.request is None:
            _fail_task(context, pending, f"{reason} before it answered")
        else:
            _doubt(context, connection, pending)
            error = RpcError(INTERNAL_ERROR, f"{reason} before it answered")
            context.refuse(pending.request.client, pending.request.id, error)
    connections.remove(context, connection)
    context.changed = True
