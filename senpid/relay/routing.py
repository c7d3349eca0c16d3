"""A client's messages on their way to the backend.

A request can wait in two places. While there is no backend it is held by its client, in order. While its
thread is not ready it waits at that thread, where it holds up only that client's later requests about the
same thread.
"""

from senpid.protocol import envelope
from senpid.protocol.envelope import Frame
from senpid.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, OVERLOADED, RpcError
from senpid.protocol.limits import MAX_QUEUED_BYTES, MAX_REQUESTS_IN_FLIGHT
from senpid.relay import (
    approvals,
    connections,
    environments,
    extensions,
    greeting,
    inspection,
    jobs,
    loading,
    local,
    methods,
    monitor,
    noise,
    operations,
    renewal,
    suspects,
    threads,
    volatile,
)
from senpid.relay.actions import BackendNeeded
from senpid.relay.backends import codex
from senpid.relay.context import Context
from senpid.relay.fields import dig, skim, thread_id_of
from senpid.relay.permissions import states_overrides
from senpid.relay.state import Client, Connection, Phase, Request, Thread
from senpid.relay.thread_states import ThreadState

OPTIONS = "senpid"  # a member of `turn/start`'s params that is for the relay, and goes no further
_READ_WHOLE = methods.LOADS | methods.CHANGES_RIGHTS | volatile.METHODS | {"initialize", methods.LOADED_LIST}
_READ_WHOLE |= operations.STARTED_BY.keys() | operations.ENDED_BY.keys()
_READ_WHOLE |= methods.RUNS_COMMAND | {"thread/list"}
_INSPECTED = methods.LOADS | methods.USES_MODEL | methods.RUNS_COMMAND | {"thread/list"}
_WAKES_NOTHING = methods.WRITES | {methods.UNSUBSCRIBE, methods.FORK}
_TAKES_TURNS = methods.CHANGES_RIGHTS | methods.REMOVES


def receive(context: Context, client: Client, frame: Frame) -> None:
    message = None
    try:
        message = envelope.parse(frame)
        envelope.check_nesting(frame)
    except RpcError as error:
        context.refuse(client.id, message.id if message and message.method else None, error)
        return
    if message.method is None:
        approvals.pass_answer(context, client, message, frame)
        return
    connection = context.state.connections.get(client.connection)
    in_flight = client.waiting + (len(connection.pending) if connection else 0)
    if in_flight >= MAX_REQUESTS_IN_FLIGHT or client.waiting_bytes > MAX_QUEUED_BYTES:
        if message.id is not None:
            refusal = f"Too many requests in flight (limit {MAX_REQUESTS_IN_FLIGHT}); retry later"
            context.refuse(client.id, message.id, RpcError(OVERLOADED, refusal))
        return
    request = Request(client.id, message.id, message.method, bytes(frame), thread_id_of(message.params))
    if request.method in _READ_WHOLE or request.method.startswith(extensions.PREFIX):
        _read_params(request, message)
    client.used_at = context.now
    if client.held or not _admit(context, client, request):
        client.held.append(request)
        client.count_waiting(request, +1)
        if context.state.phase is Phase.DOWN:
            context.actions.append(BackendNeeded())


def _read_params(request: Request, message: envelope.Envelope) -> None:
    params = request.params = skim(message.params, "input", "history")
    if request.method == methods.RESUME and params:
        params["history"] = bytes(envelope.raw_members(message.params).get("history", b"null")) != b"null"
    if request.method == "turn/start" and OPTIONS in params:
        options = (dig(params, OPTIONS, name) is True for name in ("wait", "job", "defaultSandbox"))
        request.awaits_idle, request.is_job, request.restates_default = options
        rest = {key: value for key, value in envelope.raw_members(message.params).items() if key != OPTIONS}
        request.frame = envelope.amended(request.frame, params=rest)


def release_client(context: Context, client: Client) -> None:
    """Pass on the held messages that need wait no longer."""
    while client.held and not client.inspecting:
        request = client.held.pop(0)
        client.count_waiting(request, -1)
        if not _admit(context, client, request):
            client.held.insert(0, request)
            client.count_waiting(request, +1)
            return


def release_thread(context: Context, thread: Thread) -> None:
    if context.state.phase is not Phase.SERVING:
        return
    waiting, thread.waiting = thread.waiting, []
    blocked: set[int] = set()
    for request in waiting:
        client = context.state.clients[request.client]
        client.count_waiting(request, -1)
        if (
            request.client in blocked
            or context.state.phase is not Phase.SERVING
            or not _try_to_pass(context, client, request, thread)
        ):
            _wait_at(client, request, thread)
            if not request.awaits_idle:
                blocked.add(client.id)


def _wait_at(client: Client, request: Request, thread: Thread) -> None:
    thread.waiting.append(request)
    client.count_waiting(request, +1)


def _admit(context: Context, client: Client, request: Request) -> bool:
    """False if the client must hold it."""
    state = context.state
    if client.hello is not None and request.id is not None and request.method.startswith(extensions.PREFIX):
        extensions.answer(context, client, request)
        return True
    if state.phase is Phase.SERVING and local.greet_observer(context, client, request):
        return True
    if state.phase is not Phase.SERVING:
        try:
            return state.phase is Phase.DOWN and local.answer_without_backend(context, client, request)
        except RpcError as error:
            context.refuse(client.id, request.id, error)
            return True
    connection = state.connections.get(client.connection)
    if connection and (not connection.open or (client.hello is None and _is_greeting(connection))):
        return False
    if request.id is None:
        _pass_notification(context, client, request)
        return True
    if request.method in _INSPECTED and not request.inspected and inspection.begin(context, client, request):
        return False
    thread = state.threads.get(request.thread_id)
    if thread is None:
        return _try_to_pass(context, client, request, None)
    is_behind = any(other.client == client.id and not other.awaits_idle for other in thread.waiting)
    if is_behind or (request.awaits_idle and thread.waiting) or not _try_to_pass(context, client, request, thread):
        _wait_at(client, request, thread)
    return True


def _is_greeting(connection: Connection) -> bool:
    """Until the reply it is not known whether the backend will take this client's requests, or as what."""
    return any(pending.method == "initialize" and not pending.overdue for pending in connection.pending.values())


def _pass_notification(context: Context, client: Client, request: Request) -> None:
    connection = context.state.connections.get(client.connection)
    if request.method == "initialized":
        client.said_initialized = True
        if connection is None or (connection.replayed and not connection.ready):
            return  # it is said when the connection is ready
    connections.send(context, connections.own_of(context, client), request.frame)


def _try_to_pass(context: Context, client: Client, request: Request, thread: Thread | None) -> bool:
    """Forward or answer a request; False if it must wait at its thread."""
    state, method = context.state, request.method
    if state.refusal and method in methods.STARTS_TURN:
        context.refuse(client.id, request.id, RpcError(INVALID_REQUEST, state.refusal))
        return True
    if state.has_old_account and (method == methods.START or method in methods.USES_MODEL):
        if renewal.try_now(context, request):
            return False
        if method != methods.START:
            context.refuse(client.id, request.id, renewal.old_account(context))
            return True
    if client.hello is None or method in methods.READS:
        _forward(context, client, request, None)
        return True
    if thread:
        if thread.load or _is_in_flux(client, request, thread):
            return False
        if local.answer_about(context, client, request, thread):
            return True
        if method == methods.RESUME and not request.refreshed and _begins_refresh(context, client, request, thread):
            return False
        if method not in _WAKES_NOTHING and (sleeper := _next_to_wake(context, request, thread)):
            return _wake_for(context, client, request, sleeper)
        if request.awaits_idle and (
            threads.is_busy(context, thread) or (thread.goal_active and not thread.interrupted)
        ):
            return False
        if request.is_job and not _is_watched(context, thread):
            return False
    if method in methods.LOADS and not (thread and _is_plain_subscription(context, request, thread)):
        if method == methods.RESUME and thread and _must_wait(context, thread):
            return _refuse_if_set_aside(context, request, thread)
        loading.for_client(context, request)
    else:
        _forward(context, client, request, thread)
    return True


def _begins_refresh(context: Context, client: Client, request: Request, thread: Thread) -> bool:
    """Take a resuming client's environment. True if the thread must be loaded again for that."""
    request.refreshed = True
    if thread.fault or not environments.is_news(context, client, request, thread):
        return False
    if thread.loaded:
        loading.refresh(context, thread, client)
    else:
        environments.assign(context.state, thread.id, client.environment)
    return thread.loaded


def _is_watched(context: Context, thread: Thread) -> bool:
    """A job's client leaves at once, so the monitor must be subscribed before its turn begins."""
    can_watch = threads.is_surely_loaded(context, thread) and not thread.ephemeral
    if can_watch and not (thread.expects_job or thread.checking):
        thread.expects_job = True
        if context.state.monitor not in thread.attached:
            monitor.watch(context, thread)
    return not thread.checking


def _is_in_flux(client: Client, request: Request, thread: Thread) -> bool:
    """Replies on two connections can come in either order, so changes of a thread's rights take turns."""
    if request.method in methods.CHANGES_RIGHTS:
        return any(method in _TAKES_TURNS and sender != client.connection for sender, method in thread.requests)
    is_load = request.method == methods.FORK or (request.method == methods.RESUME and states_overrides(request.params))
    return is_load and any(method in _TAKES_TURNS for _, method in thread.requests)


def _is_plain_subscription(context: Context, request: Request, thread: Thread) -> bool:
    return (
        request.method == methods.RESUME
        and thread.state is ThreadState.LIVE
        and threads.is_surely_loaded(context, thread)
        and not (states_overrides(request.params) or request.params.get("history"))
    )


def _next_to_wake(context: Context, request: Request, thread: Thread) -> Thread | None:
    """The thread that the relay must load before this request can pass, if any."""
    family = threads.family(context.state, thread)
    if request.method == methods.RESUME and (thread.fault or (len(family) == 1 and not thread.subscribers)):
        return None  # the client's own request loads it
    for member in family:
        if member.load:
            return member
        is_wanted = member.announced or member.subscribers or (member is thread and member.set_aside)
        is_ready = member.state is ThreadState.LIVE and (member.verified or member.active)
        if is_wanted and not is_ready and (member is thread or not member.fault):
            return member
    return None


def _wake_for(context: Context, client: Client, request: Request, thread: Thread) -> bool:
    if not thread.load:
        if _must_wait(context, thread):
            return _refuse_if_set_aside(context, request, thread)
        connections.own_of(context, client)
        loading.wake(context, thread, client.id)
    return False


def _must_wait(context: Context, thread: Thread) -> bool:
    """Whether to load it now could crash the backend under others."""
    if thread.set_aside:
        return any(other.active for other in context.state.threads.values())
    return suspects.must_wait(context, thread, by_itself=False)


def _refuse_if_set_aside(context: Context, request: Request, thread: Thread) -> bool:
    if thread.set_aside:
        refusal = f"{thread.fault}. It is tried again at its next use while no other thread is working"
        context.refuse(request.client, request.id, RpcError(INTERNAL_ERROR, refusal))
    return thread.set_aside


def _forward(context: Context, client: Client, request: Request, thread: Thread | None) -> None:
    method, connection = request.method, connections.own_of(context, client)
    if method == "initialize" and client.hello is None:
        hello = greeting.take_over_muting(client, request.params)
        if hello is not request.params:
            request.params, request.frame = hello, envelope.amended(request.frame, params=hello)
    elif method in operations.STARTED_BY:
        operations.start(client, method, request.params)
    elif method in operations.ENDED_BY:
        operations.end(client, method, request.params)
    if thread and method in methods.STARTS_TURN:
        environments.warn(context, client, thread)
        environments.record_if_due(context, thread)
    pending = connections.forward(context, connection, request)
    if thread is None:
        return
    pending.turns_begun = thread.turns_begun
    thread.requests.append((connection.id, method))
    context.changed = True
    if method not in (methods.RESUME, methods.UNSUBSCRIBE, methods.TERMINALS):
        thread.blank = False
    if method not in methods.WRITES and method != methods.TERMINALS:
        thread.used_at = context.now
    if method == "turn/interrupt":
        jobs.cancel(context, thread)
    elif method in methods.STARTS_TURN:
        jobs.turn_requested(context, thread, request)
    if method in methods.CHANGES_RIGHTS:
        thread.corrected = False
        thread.is_title = thread.ephemeral and not thread.turns_begun and codex.asks_for_title(request.params)
    elif method == "thread/queue/add":
        thread.queued, thread.additions = True, thread.additions + 1
    elif method in methods.REMOVES and thread.pretended:
        for listener in noise.recipients(context.state):
            noise.of(listener, thread.id).removal = True


def refuse_all(context: Context, reason: str) -> None:
    state = context.state
    for requests in (
        *(each.waiting for each in state.threads.values()),
        *(each.held for each in state.clients.values()),
    ):
        for request in requests:
            if request.id is not None:
                context.refuse(request.client, request.id, RpcError(INTERNAL_ERROR, reason))
        requests.clear()
    for client in state.clients.values():
        client.inspecting, client.waiting, client.waiting_bytes = False, 0, 0
