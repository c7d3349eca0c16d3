"""The requests that the relay amends on their way in, or learns from on their way back."""

from collections.abc import Callable

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, Json
from senpid.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, RpcError
from senpid.relay.fields import table, text
from senpid.supervisor.relay import holds, loading
from senpid.supervisor.relay.hub import Hub
from senpid.supervisor.relay.session import Session
from senpid.supervisor.relay.threads import TURN_START_SECONDS
from senpid.supervisor.relay.upstream import Call

STARTS_TURN = frozenset(
    {"turn/start", "review/start", "thread/compact/start", "thread/shellCommand", "thread/queue/start"}
)
CHANGES_RIGHTS = frozenset({"turn/start", "thread/settings/update"})
TOUCHES_RIGHTS = CHANGES_RIGHTS | {"thread/resume"}
CHANGES_THREADS = STARTS_TURN | TOUCHES_RIGHTS | {"thread/start", "thread/fork"}
ACCOUNT_POLLS = ("account/rateLimits/read", "account/usage/read")
POLLS = frozenset({*ACCOUNT_POLLS, "initialize", "thread/loaded/list", "thread/unsubscribe"})
# These run nothing, so a thread that could not be restored can still be read, tried again or removed.
_HARMLESS = frozenset(
    {"thread/read", "thread/turns/list", "thread/items/list", "thread/queue/list", "thread/unsubscribe"}
)
_REMEDIES = frozenset({"thread/resume", "thread/archive", "thread/delete", "thread/queue/delete", "turn/interrupt"})
_ALLOWED_WHEN_FAULTY = _HARMLESS | _REMEDIES
_PROCESS_SETTINGS = ("skills/extraRoots/set", "experimentalFeature/enablement/set", "environment/add")
_MAX_PROCESS_SETTINGS = 64

# Each returns the params to send instead, if they differ, and may set `call.on_reply`.
Handler = Callable[[Hub, Session, Call], Json | None]


def prepare(hub: Hub, session: Session, call: Call) -> Json | None:
    """Get a request ready to be forwarded. Raises the RpcError that refuses it."""
    if hub.refusal and call.method in STARTS_TURN:
        raise RpcError(INVALID_REQUEST, hub.refusal)
    if thread := hub.book.get(call.thread_id):
        if thread.fault and call.method not in _ALLOWED_WHEN_FAULTY:
            raise RpcError(INTERNAL_ERROR, f"{thread.fault}. Resume it to try again, or start a new thread.")
        thread.queued |= call.method == "thread/queue/add"
        if call.method not in _HARMLESS and call.method != "thread/resume":
            thread.untouched = False
    if call.method in holds.ENDED_BY:
        session.holds.end(call.method, call.params)
    handler = HANDLERS.get(call.method)
    return handler(hub, session, call) if handler else None


def rights_in_flux(hub: Hub, thread_id: str, asker: Session) -> bool:
    """Whether another client is changing or reading this thread's rights, or any client is resuming it.

    Replies on two connections can reach us in either order, and the later one is what gets recorded.
    So such requests take turns. And what a resume gives may have to be corrected before it is used.
    """
    return any(
        call.thread_id == thread_id and call.method in TOUCHES_RIGHTS
        for session in (*hub.sessions, *hub.departed)
        if session.upstream
        for call in session.upstream.calls.values()
        if session is not asker or call.method == "thread/resume"
    )


def _after_success(session: Session, call: Call, learn: Callable[[], object]) -> None:
    def on_reply(call: Call, reply: Envelope, frame: Frame) -> None:
        if not reply.failed:
            learn()
        session.wire.send(frame)

    call.on_reply = on_reply


def _initialize(hub: Hub, session: Session, call: Call) -> Json | None:
    if session.hello is not None:
        return None
    hello = session.take_over_muting(call.params)

    def learn() -> None:
        session.hello = hello
        hub.greeting.met(hello)

    _after_success(session, call, learn)
    return None if hello is call.params else hello


def _unsubscribe(hub: Hub, session: Session, call: Call) -> None:
    _after_success(session, call, lambda: hub.unsubscribe(session, call.thread_id))


def _act_on_thread(hub: Hub, session: Session, call: Call) -> None:
    """A request that starts a turn, changes a thread's rights, or both."""
    thread = hub.book.get(call.thread_id)
    if thread is None:
        return
    thread.corrected = False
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

    def learn() -> None:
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
    "thread/start": loading.start,
    "thread/fork": loading.fork,
    "thread/resume": loading.resume,
    "thread/unsubscribe": _unsubscribe,
    **dict.fromkeys(STARTS_TURN | CHANGES_RIGHTS, _act_on_thread),
    **dict.fromkeys(holds.STARTED_BY, _start_hold),
    **dict.fromkeys(_PROCESS_SETTINGS, _set_for_process),
    **dict.fromkeys(ACCOUNT_POLLS, _poll_account),
}
