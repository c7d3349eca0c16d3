"""The requests that the relay can answer truthfully by itself, so that they wake nothing."""

from msgspec import Raw

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Json
from senpid.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, RpcError, error_from_wire
from senpid.relay.fields import text
from senpid.supervisor.relay.hub import Hub
from senpid.supervisor.relay.requests import ACCOUNT_POLLS, POLLS
from senpid.supervisor.relay.session import Session


def answer(hub: Hub, session: Session, message: Envelope) -> bool:
    """Deal with a client's message while there is no backend. False if it needs one."""
    if message.id is None:
        session.said_initialized |= message.method == "initialized"
        return message.method == "initialized"
    params = envelope.members(message.params) if message.method in POLLS else {}
    try:
        if message.method == "initialize":
            return _greet(hub, session, message.id, params)
        result = _result_of(hub, session, message.method or "", params)
    except RpcError as error:
        session.refuse(message.id, error)
        return True
    if result is not None:
        session.wire.send(envelope.reply(message.id, result))
    return result is not None


def _greet(hub: Hub, session: Session, request_id: envelope.RequestId, hello: Json) -> bool:
    if session.hello is not None:
        raise RpcError(INVALID_REQUEST, "Already initialized")
    reply = hub.greeting.reply_to(hello)
    if reply is None:
        return False
    session.hello = session.take_over_muting(hello)
    session.wire.send(envelope.reply(request_id, reply))
    for method, params in hub.greeting.notifications:
        session.greeted_with.add((method, params))
        session.notify(method, Raw(params) if params else None)
    return True


def _result_of(hub: Hub, session: Session, method: str, params: Json) -> Json | None:
    if session.hello is None:
        raise RpcError(INVALID_REQUEST, "Not initialized")
    if method in ACCOUNT_POLLS:
        # An error stays true, but figures would be stale.
        if last_error := hub.poll_errors.get(method):
            raise error_from_wire(last_error)
        raise RpcError(INTERNAL_ERROR, "the backend is asleep, and senpid does not wake it for account figures")
    loaded = [thread.id for thread in hub.book if hub.would_be_loaded(thread)]
    if method == "thread/loaded/list" and params.get("cursor") is None:
        limit = params.get("limit")
        if limit is None or (isinstance(limit, int) and limit >= max(len(loaded), 1)):
            return {"data": sorted(loaded), "nextCursor": None}
    if method == "thread/unsubscribe" and (thread_id := text(params, "threadId")):
        subscribed = thread_id in session.subscriptions
        hub.unsubscribe(session, thread_id)
        return {"status": "unsubscribed" if subscribed else "notSubscribed" if thread_id in loaded else "notLoaded"}
    return None
