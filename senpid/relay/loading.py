"""Loading one thread with its rights: for a client's start, fork or resume, or to wake it.

A `Load` goes through the steps below in order. Each step asks for what the next one needs, and steps with
nothing to ask fall through, so a plain `thread/start` on the built-in server costs no further request.

The rights are stated in the loading request itself, because a goal or queued input starts a turn at once.
What that request cannot state is corrected afterwards. All the while, other requests about the thread wait.

A wake goes out on a subscriber's own connection where it can. The thread then has that client's
capabilities again, and the client misses nothing of a turn that starts by itself.
"""

from collections.abc import Callable

from msgspec import Raw
from msgspec.structs import replace

from senpid.protocol import envelope
from senpid.protocol.errors import INTERNAL_ERROR, RpcError
from senpid.protocol.types import Json
from senpid.relay import (
    appearance,
    connections,
    environments,
    methods,
    noise,
    open_turns,
    pools,
    renewal,
    suspects,
    threads,
)
from senpid.relay.actions import Log, ReadRights, Send
from senpid.relay.backends import codex
from senpid.relay.context import Context
from senpid.relay.fields import rows, table, text
from senpid.relay.permissions import Rights, Settings, states_overrides, states_sandbox
from senpid.relay.state import IDLE, Client, Connection, Interruption, Load, Request, Thread
from senpid.relay.state import LoadStep as Step
from senpid.relay.thread_states import Change, ThreadState

RECORD = "record"  # the key of `RightsRead`'s error
_CONFIRM_ATTEMPTS = 3  # Codex answers a settings update before it has applied it
_CHOOSE_ANEW = "State the sandbox and approval policy in thread/resume to choose them anew"


class _Failure(Exception):
    """The thread cannot be loaded as it should be."""


def for_client(context: Context, request: Request) -> None:
    continues = request.method != methods.START and not request.params.get("history")
    load = context.begin(Load(request.method, request.thread_id if continues else "", request.client, request))
    if load.method == methods.RESUME and load.thread_id:
        _claim(context, load, threads.note(context, load.thread_id, loaded=False))


def wake(context: Context, thread: Thread, asker: int = 0) -> None:
    _claim(context, context.begin(Load(methods.RESUME, thread.id, asker)), thread)
    thread.self_started = not asker


def refresh(context: Context, thread: Thread, client: Client) -> None:
    """Give a loaded thread this client's environment, unless it turns out to have a background terminal."""
    load = Load(methods.RESUME, thread.id, client.id, next=Step.COUNT_TERMINALS, environment=client.environment)
    _claim(context, context.begin(load), thread)


def _claim(context: Context, load: Load, thread: Thread) -> None:
    load.thread_id, load.was_live, thread.load = thread.id, thread.state is ThreadState.LIVE, load.id
    thread.move(Change.NEEDED)
    suspects.begin_trial(context, thread)
    context.changed = True


def advance(context: Context, load: Load) -> None:
    while not load.waiting and load.next is not Step.DONE:
        try:
            load.next = _STEPS[load.next](context, load)
        except _Failure as failure:
            load.next = _fail(context, load, str(failure))


def _params_of(load: Load) -> Json:
    return load.request.params if load.request else {}


def _bare_resume(thread_id: str) -> Json:
    return {"threadId": thread_id, "excludeTurns": True}


def _own_thread(context: Context, load: Load) -> Thread | None:
    """The thread that waits for this load. A start or a fork has none until its reply."""
    thread = context.state.threads.get(load.thread_id)
    return thread if thread and thread.load == load.id else None


# Before the load


def _count_terminals(context: Context, load: Load) -> Step:
    if context.state.threads[load.thread_id].terminals != 0:
        connections.ask(context, load, methods.TERMINALS, {"threadId": load.thread_id})
    return Step.DETACH


def _detach(context: Context, load: Load) -> Step:
    """Codex takes a new environment only by loading the thread again, and only if it has no subscriber."""
    thread, error = context.state.threads[load.thread_id], load.errors.pop(methods.TERMINALS, "")
    if (
        thread.active
        or rows(load.results, methods.TERMINALS, "data")
        or (error and not connections.is_unsupported(error))
    ):
        load.environment = ""
    elif context.state.kind.forgets_rights:
        thread.pretended, thread.verified = thread.announced, False
        threads.detach_all(context, thread, load)
    return Step.DESCRIBE


def _describe(context: Context, load: Load) -> Step:
    state = context.state
    thread = state.threads.get(load.thread_id)
    if thread and load.method == methods.RESUME:
        if thread.ephemeral and not thread.loaded:
            raise _Failure("it was ephemeral, and ended with the backend")
        # Codex keeps a loaded thread as it is, unless it is idle, unwatched, and given overrides.
        is_in_use = bool(thread.active or thread.attached)
        load.keeps = threads.is_surely_loaded(context, thread) and (is_in_use or not states_overrides(_params_of(load)))
    if not load.thread_id:
        return Step.READ_CONFIG
    if thread and thread.rights and threads.is_surely_loaded(context, thread):  # so no other Codex has had it
        load.recorded, load.variables = thread.rights, thread.rights.variables
        return Step.READ_CONFIG
    if thread and thread.cwd and not state.kind.forgets_rights and thread.id in state.thread_environments:
        return Step.READ_CONFIG
    connections.ask(context, load, "thread/read", {"threadId": load.thread_id})
    return Step.READ_RECORD


def _read_record(context: Context, load: Load) -> Step:
    thread = context.state.threads.get(load.thread_id)
    rollout = text(load.results, "thread/read", "thread", "path")
    context.actions.append(ReadRights(load.id, load.thread_id, rollout, thread.rights if thread else None))
    load.waiting += 1
    return Step.READ_CONFIG


def _read_config(context: Context, load: Load) -> Step:
    state, params, thread = context.state, _params_of(load), _own_thread(context, load)
    if (
        load.recorded
        and state.kind.has_config
        and not (load.recorded.settings.sandbox or load.recorded.settings.profile)
    ):
        load.recorded, load.errors[RECORD] = None, "its record is damaged: it names no sandbox"
    if RECORD in load.errors and not states_sandbox(params):
        raise _Failure(f"senpid cannot confirm the rights that it had: {load.errors[RECORD]}. {_CHOOSE_ANEW}")
    if thread and state.kind.forgets_rights and not (load.request or load.recorded or thread.loaded):
        raise _Failure(f"the backend went before its rights were known. {_CHOOSE_ANEW}")
    if load.recorded and (source := state.threads.get(load.thread_id)):
        source.rights = load.recorded  # it may have been narrowed, and is on disk
    client = state.clients.get(load.asker)
    if load.request and client and load.method == methods.START and params.get("cwd") is None and client.cwd:
        params["cwd"] = client.cwd
    source = state.threads.get(load.thread_id)
    described = text(load.results, "thread/read", "thread", "cwd") or (source.cwd if source else "")
    load.folder = text(params, "cwd") or (load.recorded and load.recorded.settings.cwd) or described
    _choose_environment(context, load, client)
    if _is_bare(load):
        return Step.SEND
    if state.kind.has_config:
        connections.ask(context, load, "config/read", {"cwd": load.folder or None})
    if thread and load.recorded and load.recorded.has_other_environments and not load.keeps:
        for method in ("thread/goal/get", "thread/queue/list"):
            connections.ask(context, load, method, {"threadId": thread.id})
        return Step.HOLD_GOAL
    return Step.SEND


def _choose_environment(context: Context, load: Load, client: Client | None) -> None:
    state, thread = context.state, _own_thread(context, load)
    if not load.thread_id:
        load.environment = client.environment if client else ""
    elif load.request and not (thread and thread.announced):  # for one on the books, routing has settled that
        load.environment = environments.offered(state, client, load.folder)
    load.environment = load.environment or state.thread_environments.get(load.thread_id, "")


def _is_bare(load: Load) -> bool:
    """To state rights would make Codex load the thread again, and end its background terminals."""
    return load.keeps and not states_overrides(_params_of(load))


def _hold_goal(context: Context, load: Load) -> Step:
    """A resume cannot state environments, so nothing may start by itself until they have been corrected.

    Loading under a profile that denies everything is no way out: its denials outlast later sandbox changes.
    """
    for method in ("thread/queue/list", "thread/goal/get"):
        if method in load.errors and not connections.is_unsupported(load.errors[method]):
            raise _Failure(load.errors[method])
    if rows(load.results, "thread/queue/list", "data"):
        raise _Failure(
            "its queued input would run before its environments are restored; "
            "read that with thread/queue/list, and remove it with thread/queue/delete"
        )
    if (thread := _own_thread(context, load)) and text(load.results, "thread/goal/get", "goal", "status") == "active":
        thread.goal_held = True
        _set_goal(context, load, "paused")
    return Step.SEND


def _set_goal(context: Context, load: Load, status: str) -> None:
    params = {"threadId": load.thread_id, "status": status, "origin": "automatic"}
    connections.ask(context, load, "thread/goal/set", params)


# The load


def _send(context: Context, load: Load) -> Step:
    state, params = context.state, _params_of(load)
    if error := load.errors.get("thread/goal/set") or (load.recorded and load.errors.get("config/read")):
        raise _Failure(error)
    config = table(load.results, "config/read", "config")
    if load.recorded:
        load.wanted = (load.recorded.under(config) if config and not load.keeps else load.recorded).yielding_to(params)
    elif not state.kind.forgets_rights:
        load.wanted = Rights(Settings())  # no record is kept
    elif load.method == methods.START:
        load.wanted = Rights.chosen_in(params)
        if load.asker in state.clients and codex.restates_config(state.clients[load.asker]):
            load.wanted = codex.with_restated_defaults(load.wanted, params, config)
    else:
        load.wanted = Rights(Settings()).yielding_to(params)
    if load.request and load.asker not in state.clients:
        return _call_off(context, load)
    client = state.clients[load.asker] if load.request else _loader(context, load)
    changes = {"cwd": params["cwd"]} if load.method == methods.START and params.get("cwd") else {}
    if load.recorded and not _is_bare(load):
        experimental = not client or client.experimental
        changes = {"config": params.get("config")} | load.wanted.as_params(experimental=experimental)
        if load.method == methods.FORK and load.wanted.has_other_environments and experimental:
            changes["deferGoalContinuation"] = True
    if not (_is_bare(load) and state.kind.forgets_rights) and "config/read" not in load.errors:
        so_far = params | changes | {"cwd": load.folder}
        if lacking := environments.to_lend(state, load.environment, so_far, config):
            renewal.lend(context, lacking)
            if load.request and client and renewal.try_now(context, load.request):
                _put_back(client, load)
                return _call_off(context, load)
        changes |= environments.for_load(state, load.environment, load.variables, so_far, config)
    connection = connections.own_of(context, client) if client else context.monitor
    load.connection, load.sent = connection.id, True
    if load.request is None:
        connections.ask(context, load, methods.RESUME, _bare_resume(load.thread_id) | changes, on=connection.id)
    else:
        if changes:
            load.request.frame = envelope.with_params(
                load.request.frame, envelope.parse(load.request.frame).params, changes
            )
        connections.forward(context, connection, load.request, load)
    return Step.CHECK


def _loader(context: Context, load: Load) -> Client | None:
    """The subscriber whose connection a wake goes out on; None for the monitor."""
    state, thread = context.state, context.state.threads[load.thread_id]
    needs_experimental = bool(load.wanted and load.wanted.needs_experimental_api)
    for client_id in (thread.owner, load.asker, *sorted(thread.subscribers)):
        if client_id in thread.subscribers and (state.clients[client_id].experimental or not needs_experimental):
            return state.clients[client_id]
    return None


def _check(context: Context, load: Load) -> Step:
    state, result = context.state, load.results.get(load.method, {})
    description = table(result, "thread")
    if not text(description, "id"):
        return _turned_down(context, load)
    if text(description, "id") != load.thread_id:
        if load.method == methods.RESUME and load.thread_id:
            raise _Failure(f"the backend loaded thread {text(description, 'id')} instead; give that as threadId")
        _claim(context, load, threads.note(context, text(description, "id")))
    thread = state.threads[load.thread_id]
    load.settings, thread.loaded = result, True
    threads.describe(state, thread, description)
    if load.connection in state.connections:
        thread.attached.add(load.connection)
    if not load.keeps:
        thread.owner = state.connections[load.connection].client if load.connection in state.connections else 0
        thread.terminals = None if thread.active else 0
    elif load.recorded and not (load.recorded.corrections(result) or load.recorded.exceeded_by(result)):
        load.wanted = load.recorded  # what the client stated was ignored
    if corrections := load.recorded and load.wanted and load.wanted.corrections(result):
        thread.corrected = True
        connections.ask(context, load, "thread/settings/update", {"threadId": thread.id} | corrections)
        return Step.READ_BACK
    return Step.CONFIRM


def _turned_down(context: Context, load: Load) -> Step:
    """The loading request has failed, or its connection has gone."""
    if load.connection not in context.state.connections or (load.request and not load.reply):
        load.sent = True  # it may be loaded yet, so a paused goal stays paused
        if load.request:
            _refuse(context, load, load.errors.get(load.method, ""))
        return _call_off(context, load)
    load.sent = False
    if load.request is None:
        raise _Failure(load.errors.get(load.method) or "the backend's reply names no thread")
    _deliver(context, load, load.reply)
    return _call_off(context, load)


def _read_back(context: Context, load: Load) -> Step:
    """Only a resume tells a loaded thread's settings."""
    load.step += 1
    context.state.threads[load.thread_id].attached.add(context.state.monitor)
    connections.ask(context, load, methods.RESUME, _bare_resume(load.thread_id), "settings")
    return Step.CONFIRM


def _confirm(context: Context, load: Load) -> Step:
    assert load.wanted
    load.settings = load.results.get("settings", load.settings)
    if not load.recorded:
        return Step.STORE
    if 0 < load.step < _CONFIRM_ATTEMPTS and load.wanted.corrections(load.settings):
        return Step.READ_BACK
    if wider := load.wanted.exceeded_by(load.settings):
        context.begin(Interruption(load.thread_id))  # a goal starts a turn as soon as its thread is loaded
        raise _Failure(f"it would come back with other rights than it had ({', '.join(wider)}). {_CHOOSE_ANEW}")
    return Step.STORE


# After the load


def _store(context: Context, load: Load) -> Step:
    state, thread = context.state, context.state.threads[load.thread_id]
    assert load.wanted
    thread.verified = True
    if load.method == methods.START:
        thread.raw_events = _params_of(load).get("experimentalRawEvents") is True
        if state.kind.stores_threads_late and not thread.ephemeral:
            codex.store_blank(context, thread, load)
    variables = environments.recorded_part(state, load.environment) or load.variables
    if not load.keeps or not state.kind.forgets_rights:
        environments.assign(state, thread.id, load.environment)
        thread.environment_lost = bool(variables and not load.environment)
        is_kept = not (state.kind.forgets_rights or thread.ephemeral)
        thread.record_is_due |= is_kept and bool(load.environment) and variables != load.variables
    if state.kind.forgets_rights:
        thread.confirmed = replace(load.wanted, variables=variables).reported(load.settings)
        threads.set_rights(context, thread, thread.confirmed, load)
    return Step.ATTACH


def _attach(context: Context, load: Load) -> Step:
    state, thread = context.state, context.state.threads[load.thread_id]
    thread.failure_forgotten |= thread.pretended and not load.keeps and thread.status.get("type") == "systemError"
    if not thread.announced:
        thread.status = IDLE
    if load.request:
        if client := state.clients.get(load.asker):
            joined(context, client, thread, load.results[load.method])
        _deliver(context, load, appearance.amended(state, load.method, thread.id, _corrected_reply(load)))
    load.errors.clear()
    for client_id in sorted(thread.subscribers, key=lambda client_id: (client_id != load.asker, client_id)):
        _attach_subscriber(context, load, thread, state.clients[client_id])
    if load.method == methods.RESUME:
        # Until the monitor has an answer, it could also yet hear that the thread has closed.
        connections.ask(context, load, "thread/queue/list", {"threadId": thread.id})
    return Step.FINISH


def joined(context: Context, client: Client, thread: Thread, result: Json) -> None:
    """A client's own request has subscribed it."""
    threads.subscribe(client, thread)
    thread.used_at = context.now
    if client.connection:
        thread.attached.add(client.connection)
    source = pools.source(context.state, client, thread.id)
    if source and source.id == client.connection and text(result, "thread", "status", "type") == "active":
        open_turns.begin(source, thread.id, open_turns.JOINED)
    context.review(thread)


def _attach_subscriber(context: Context, load: Load, thread: Thread, client: Client) -> None:
    state = context.state
    if client.connection in thread.attached or client.id in thread.followers:
        return
    connection: Connection
    if client.id == load.asker or (client.connection and len(thread.attached) < state.policy.direct_connections):
        connection = connections.own_of(context, client)
    else:
        connection = pools.of(context, client)
        pools.follow(client, thread, connection)
    if connection.id not in thread.attached:
        thread.attached.add(connection.id)
        connections.ask(context, load, methods.RESUME, _bare_resume(thread.id), str(connection.id), connection.id)


def _corrected_reply(load: Load) -> bytes:
    if "settings" not in load.results:
        return load.reply
    result = envelope.parse(load.reply).result
    fields = envelope.raw_members(result)
    changes = {key: value for key, value in load.settings.items() if key in fields and "Cursor" not in key}
    environments = table(load.settings, "thread").get("environments")
    changes["thread"] = Raw(envelope.amended(fields["thread"], environments=environments))
    return envelope.amended(load.reply, result=Raw(envelope.amended(result, **changes)))


def _finish(context: Context, load: Load) -> Step:
    state, thread = context.state, context.state.threads[load.thread_id]
    for connection_id in thread.attached:
        if error := load.errors.get(str(connection_id)):
            raise _Failure(error)
    if thread.goal_held:
        thread.goal_held = False
        _set_goal(context, load, "active")
        return Step.FINISH
    if thread.pretended and not load.heard_load:
        noise.unmark(state, thread.id, "load")
    if thread.starts_itself and not thread.active:
        thread.turn_expected_until = context.now + threads.TURN_START_SECONDS
    thread.queued = bool(rows(load.results, "thread/queue/list", "data"))
    thread.pretended = thread.set_aside = thread.starts_itself = False
    thread.fault, thread.used_at = "", context.now
    return _release(context, thread, Change.LOADED)


def _release(context: Context, thread: Thread, change: Change) -> Step:
    thread.load = 0
    thread.move(change)
    suspects.progressed(context, thread)
    threads.review_family(context, thread)
    context.touch()
    return Step.DONE


def _deliver(context: Context, load: Load, frame: envelope.Frame) -> None:
    context.actions.append(Send(load.asker, frame))
    if load.reply:
        connections.unpause(context, load.connection)
    load.request, load.reply = None, b""
    context.touch()


def _refuse(context: Context, load: Load, message: str) -> None:
    if load.request:
        _deliver(context, load, envelope.error_reply(load.request.id, RpcError(INTERNAL_ERROR, message)))


def _put_back(client: Client, load: Load) -> None:
    assert load.request
    client.hold_first(load.request)
    client.count_waiting(load.request, +1)
    load.request = None


def abandon(context: Context, load: Load, reason: str) -> None:
    """The backend has gone. A request that had not left yet waits for the next one."""
    client = context.state.clients.get(load.asker)
    if load.request and not load.sent and client:
        _put_back(client, load)
    else:
        _refuse(context, load, f"{reason} before it answered")


# When it goes wrong


def _call_off(context: Context, load: Load) -> Step:
    """A client's own request has come to nothing. The thread is as it was, and others may try."""
    if (thread := _own_thread(context, load)) is None:
        return Step.DONE
    if thread.goal_held and not load.sent:
        thread.goal_held = False
        _set_goal(context, load, "active")
    connections.flush(context, load)
    return Step.CALL_OFF


def _end_calling_off(context: Context, load: Load) -> Step:
    thread = context.state.threads[load.thread_id]
    if not load.heard_load:
        noise.unmark(context.state, thread.id, "load")
    thread.verified &= load.keeps or not (load.sent or load.heard_load)
    if load.was_live and thread.loaded:
        return _release(context, thread, Change.LOADED)
    return _release(context, thread, Change.FAILED if thread.fault else Change.CALLED_OFF)


def _fail(context: Context, load: Load, cause: str) -> Step:
    state, thread = context.state, _own_thread(context, load)
    verb = "fork" if load.method == methods.FORK else "restore"
    fault = f"senpid could not {verb} thread {load.thread_id}: {cause}"
    context.actions.append(Log(fault))
    _refuse(context, load, fault)
    if thread is None:
        return Step.DONE
    if load.keeps and load.was_live and not load.settings:
        return _call_off(context, load)
    if thread.goal_held and not load.sent:
        thread.goal_held = False
        _set_goal(context, load, "active")
    thread.fault, thread.verified = fault, False
    thread.pretended = thread.announced
    threads.detach_all(context, thread)
    refuse_waiting(context, thread)
    if not load.heard_load:
        noise.unmark(state, thread.id, "load")
    return _release(context, thread, Change.FAILED)


def refuse_waiting(context: Context, thread: Thread) -> None:
    """Give a thread's fault to the requests that wanted it loaded."""
    waiting, thread.waiting = thread.waiting, []
    for request in waiting:
        if request.method in methods.READS | methods.WRITES | {methods.UNSUBSCRIBE, methods.FORK}:
            thread.waiting.append(request)
        else:
            context.state.clients[request.client].count_waiting(request, -1)
            context.refuse(request.client, request.id, RpcError(INTERNAL_ERROR, thread.fault))


_STEPS: dict[Step, Callable[[Context, Load], Step]] = {
    Step.COUNT_TERMINALS: _count_terminals,
    Step.DETACH: _detach,
    Step.DESCRIBE: _describe,
    Step.READ_RECORD: _read_record,
    Step.READ_CONFIG: _read_config,
    Step.HOLD_GOAL: _hold_goal,
    Step.SEND: _send,
    Step.CHECK: _check,
    Step.READ_BACK: _read_back,
    Step.CONFIRM: _confirm,
    Step.STORE: _store,
    Step.ATTACH: _attach,
    Step.FINISH: _finish,
    Step.CALL_OFF: _end_calling_off,
}
