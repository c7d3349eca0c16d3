"""The requests that the relay amends on their way in, or learns from on their way back."""

from collections.abc import Callable

from msgspec import Raw

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, Json
from senpid.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, RpcError
from senpid.supervisor.relay import holds, restore
from senpid.supervisor.relay.fields import skim, table, text
from senpid.supervisor.relay.hub import Hub
from senpid.supervisor.relay.rights import Rights, UnreadableRights, states_overrides, states_sandbox
from senpid.supervisor.relay.session import Session
from senpid.supervisor.relay.threads import TURN_START_SECONDS, Thread
from senpid.supervisor.relay.turns import JOINED
from senpid.supervisor.relay.upstream import BackendGone, Call

STARTS_TURN = frozenset(
    {"turn/start", "review/start", "thread/compact/start", "thread/shellCommand", "thread/queue/start"}
)
CHANGES_RIGHTS = frozenset({"turn/start", "thread/settings/update"})
TOUCHES_RIGHTS = CHANGES_RIGHTS | {"thread/resume"}
CHANGES_THREADS = STARTS_TURN | TOUCHES_RIGHTS | {"thread/start", "thread/fork"}
ACCOUNT_POLLS = ("account/rateLimits/read", "account/usage/read")
POLLS = frozenset({*ACCOUNT_POLLS, "initialize", "thread/loaded/list", "thread/unsubscribe"})
# These run nothing, so a thread that could not be restored can still be read, tried again or removed.
_HARMLESS = frozenset({"thread/read", "thread/turns/list", "thread/items/list", "thread/unsubscribe"})
_ALLOWED_WHEN_FAULTY = _HARMLESS | {"thread/resume", "thread/archive", "thread/delete", "turn/interrupt"}
_PROCESS_SETTINGS = ("skills/extraRoots/set", "experimentalFeature/enablement/set", "environment/add")
_MAX_PROCESS_SETTINGS = 64
_UNLOAD_MARGIN_SECONDS = 5.0
_BULKY_RESULTS = ("turns", "initialTurnsPage")

# Each returns the params to send instead, if they differ, and may set `call.on_reply`.
Handler = Callable[[Hub, Session, Call], Json | None]


def prepare(hub: Hub, session: Session, call: Call) -> Json | None:
    """Get a request ready to be forwarded. Raises the RpcError that refuses it."""
    if hub.refusal and call.method in STARTS_TURN:
        raise RpcError(INVALID_REQUEST, hub.refusal)
    if thread := hub.book.get(call.thread_id):
        if thread.fault and call.method not in _ALLOWED_WHEN_FAULTY:
            raise RpcError(INTERNAL_ERROR, f"{thread.fault}. Resume it to try again, or start a new thread.")
        if call.method not in _HARMLESS and call.method != "thread/resume":
            thread.untouched = False
    if call.method in holds.ENDED_BY:
        session.holds.end(call.method, call.params)
    handler = HANDLERS.get(call.method)
    return handler(hub, session, call) if handler else None


def rights_in_flux(hub: Hub, thread_id: str, asker: Session) -> bool:
    """Whether another client is changing or reading this thread's rights.

    Replies on two connections can reach us in either order, and the later one is what gets recorded.
    So such requests take turns.
    """
    return any(
        call.thread_id == thread_id and call.method in TOUCHES_RIGHTS
        for session in (*hub.sessions, *hub.departed)
        if session is not asker and session.upstream
        for call in session.upstream.calls.values()
    )


def _after_success(session: Session, call: Call, learn: Callable[[Json], object]) -> None:
    def on_reply(call: Call, reply: Envelope, frame: Frame) -> None:
        if not reply.failed:
            learn(skim(reply.result, *_BULKY_RESULTS))
        session.wire.send(frame)

    call.on_reply = on_reply


def _initialize(hub: Hub, session: Session, call: Call) -> Json | None:
    if session.hello is not None:
        return None
    hello = session.take_over_muting(call.params)

    def learn(result: Json) -> None:
        session.hello = hello
        hub.greeting.met(hello)

    _after_success(session, call, learn)
    return None if hello is call.params else hello


def _joined(hub: Hub, session: Session, result: Json) -> Thread | None:
    """Note the subscription that a start, resume or fork has made."""
    description = table(result, "thread")
    if not text(description, "id"):
        return None
    thread = hub.book.describe(description)
    thread.adopted, thread.fault = True, ""
    thread.used_at = hub.outside.now()
    if not thread.loaded:
        thread.status = {"type": "idle"}
    session.subscriptions.add(thread.id)
    if text(description, "status", "type") == "active":
        session.turns.open(thread.id, JOINED)
    return thread


def _start_or_fork(hub: Hub, session: Session, call: Call) -> Json | None:
    params, is_start = call.params, call.method == "thread/start"

    def on_reply(call: Call, reply: Envelope, frame: Frame) -> None:
        result = {} if reply.failed else skim(reply.result, *_BULKY_RESULTS)
        thread = _joined(hub, session, result)
        if thread and hub.kind.forgets_rights:
            hub.book.set_rights(thread, Rights().yielding_to(params).reported(result))
        if thread and is_start and hub.kind.stores_threads_late and not thread.ephemeral:
            hub.in_background(_store_then_reply(hub, session, call, thread, frame), thread)
        else:
            session.wire.send(frame)

    call.on_reply = on_reply
    if is_start and params.get("cwd") is None and (cwd := session.peer_cwd()):
        return params | {"cwd": cwd}
    return None


async def _store_then_reply(hub: Hub, session: Session, call: Call, thread: Thread, frame: Frame) -> None:
    """An item that the model never sees makes Codex store a thread now, and not at its first turn."""
    upstream, monitor = session.upstream, hub.monitor
    assert upstream and monitor
    thread.untouched = True
    upstream.pause()
    try:
        await monitor.try_ask("thread/inject_items", {"threadId": thread.id, "items": [{"type": "other"}]})
        session.wire.send(frame)
    except BackendGone:
        session.unsubscribe(thread.id)
        hub.book.forget(thread.id)
        session.refuse(call.id, RpcError(INTERNAL_ERROR, "the backend went away before it answered"))
    upstream.resume()


def _resume(hub: Hub, session: Session, call: Call) -> Json | None:
    params, thread = call.params, hub.book.get(call.thread_id)
    rights = _recorded_rights(hub, call) if hub.kind.forgets_rights else None
    # Codex keeps a loaded thread as it is, unless it is idle, unwatched, and given overrides.
    stays_loaded = thread is not None and thread.loaded and not thread.fault
    if thread and stays_loaded and not (thread.active or hub.subscribers(thread.id)):
        stays_loaded = not (states_overrides(params) or hub.is_abandoned(thread, _UNLOAD_MARGIN_SECONDS))
    wanted = (rights or Rights()).yielding_to(params)
    recorded = rights if rights and stays_loaded else wanted

    def accept(result: Json) -> None:
        if (resumed := _joined(hub, session, result)) and hub.kind.forgets_rights:
            hub.book.set_rights(resumed, recorded.reported(result))

    async def correct(thread: Thread, reply: Envelope, frame: Frame, result: Json) -> None:
        try:
            if not (hub.monitor and session.upstream):
                raise BackendGone
            upstream = session.upstream
            try:
                settings = await restore.confirm(hub, hub.monitor, thread, wanted, result)
            except RpcError as error:
                restore.mark_faulty(hub, thread, error.message)
                await upstream.try_ask("thread/unsubscribe", {"threadId": thread.id})
                hint = "State the sandbox and approval policy in thread/resume to choose them anew."
                session.refuse(call.id, RpcError(INTERNAL_ERROR, f"{thread.fault}. {hint}"))
                return
        except BackendGone:
            session.refuse(call.id, RpcError(INTERNAL_ERROR, "the backend went away before it answered"))
            return
        corrected = {key: value for key, value in settings.items() if key in result and "Cursor" not in key}
        environments = table(settings, "thread").get("environments")
        accept(result | corrected)
        description = envelope.amended(envelope.raw_members(reply.result)["thread"], environments=environments)
        corrected["thread"] = Raw(description)
        session.wire.send(envelope.amended(frame, result=Raw(envelope.amended(reply.result, **corrected))))

    def on_reply(call: Call, reply: Envelope, frame: Frame) -> None:
        result = {} if reply.failed else skim(reply.result, *_BULKY_RESULTS)
        in_doubt = rights and (states_overrides(params) or not stays_loaded)
        if result and in_doubt and (wanted.corrections(result) or wanted.exceeded_by(result)):
            loaded = hub.book.note(call.thread_id)
            loaded.adopted, loaded.rights = True, rights
            hub.in_background(correct(loaded, reply, frame, result), loaded)
        else:
            accept(result)
            session.wire.send(frame)

    call.on_reply = on_reply
    if rights is None or (stays_loaded and not states_overrides(params)):
        return None
    return rights.resume_params(params, experimental=session.experimental)


def _recorded_rights(hub: Hub, call: Call) -> Rights | None:
    try:
        return hub.book.rights_of(call.thread_id) if call.thread_id else None
    except UnreadableRights as error:
        if states_sandbox(call.params):
            return None
        raise RpcError(
            INTERNAL_ERROR,
            f"senpid cannot confirm the rights of thread {call.thread_id}: {error}. "
            "State the sandbox in thread/resume to choose them anew.",
        ) from None


def _unsubscribe(hub: Hub, session: Session, call: Call) -> None:
    _after_success(session, call, lambda _: hub.unsubscribe(session, call.thread_id))


def _act_on_thread(hub: Hub, session: Session, call: Call) -> None:
    """A request that starts a turn, changes a thread's rights, or both."""
    thread = hub.book.get(call.thread_id)
    if thread is None:
        return
    if call.method in STARTS_TURN:
        thread.turn_expected_until = float("inf")

    def on_reply(call: Call, reply: Envelope, frame: Frame) -> None:
        if thread.turn_expected_until and call.method in STARTS_TURN:
            thread.turn_expected_until = 0.0 if reply.failed else hub.outside.now() + TURN_START_SECONDS
        if not reply.failed:
            if thread.rights and call.method in CHANGES_RIGHTS:
                hub.book.set_rights(thread, thread.rights.changed_by(call.params))
            turn_id = text(envelope.members(reply.result), "turn", "id")
            if turn_id and call.method == "turn/start":
                thread.turn_id = turn_id
                if thread.id in session.subscriptions:
                    session.turns.open(thread.id, turn_id)
        session.wire.send(frame)

    call.on_reply = on_reply


def _start_hold(hub: Hub, session: Session, call: Call) -> None:
    # Noted before the request leaves, since its end can be announced before its reply.
    noted = session.holds.start(call.method, call.params)

    def on_reply(call: Call, reply: Envelope, frame: Frame) -> None:
        if reply.failed and noted:
            session.holds.cancel(call.method, call.params)
        elif not (reply.failed or noted):
            session.holds.start(call.method, envelope.members(reply.result))
        session.wire.send(frame)

    call.on_reply = on_reply


def _set_for_process(hub: Hub, session: Session, call: Call) -> None:
    """A setting that lives only in the backend's memory, and that can be made twice without harm."""
    key = (call.method, text(call.params, "environmentId") or " ".join(table(call.params, "enablement")))

    def learn(result: Json) -> None:
        hub.process_settings.pop(key, None)
        hub.process_settings[key] = call.params
        if len(hub.process_settings) > _MAX_PROCESS_SETTINGS:
            del hub.process_settings[next(iter(hub.process_settings))]

    _after_success(session, call, learn)


def _poll_account(hub: Hub, session: Session, call: Call) -> None:
    def on_reply(call: Call, reply: Envelope, frame: Frame) -> None:
        hub.poll_errors[call.method] = envelope.members(reply.error)
        session.wire.send(frame)

    call.on_reply = on_reply


HANDLERS: dict[str, Handler] = {
    "initialize": _initialize,
    "thread/start": _start_or_fork,
    "thread/fork": _start_or_fork,
    "thread/resume": _resume,
    "thread/unsubscribe": _unsubscribe,
    **dict.fromkeys(STARTS_TURN | CHANGES_RIGHTS, _act_on_thread),
    **dict.fromkeys(holds.STARTED_BY, _start_hold),
    **dict.fromkeys(_PROCESS_SETTINGS, _set_for_process),
    **dict.fromkeys(ACCOUNT_POLLS, _poll_account),
}
