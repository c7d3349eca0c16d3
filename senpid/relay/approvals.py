"""The backend's requests to clients: approvals, questions and the like.

Each backend counts their ids from zero again, and a late answer to one backend must not be taken for an
answer to the next. So clients see ids that go on from where the last backend stopped.
"""

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, RequestId
from senpid.relay import connections, memory, methods, pools
from senpid.relay.actions import Send
from senpid.relay.context import Context
from senpid.relay.fields import thread_id_of
from senpid.relay.state import Asked, Client, Connection, State


def public_id(state: State, backend_id: RequestId) -> RequestId:
    state.next_id_base = max(state.next_id_base, state.id_base + 1)
    if isinstance(backend_id, str):
        return f"{state.id_base}/{backend_id}" if state.id_base else backend_id
    state.next_id_base = max(state.next_id_base, state.id_base + backend_id + 1)
    return state.id_base + backend_id


def pass_request(
    context: Context, connection: Connection, backend_id: RequestId, message: Envelope, frame: Frame
) -> None:
    state, thread_id = context.state, thread_id_of(message.params)
    public = public_id(state, backend_id)
    if public != backend_id:
        frame = envelope.amended(frame, id=public)
    for client_id in pools.audience(state, connection, thread_id):
        if client := state.clients.get(client_id):
            client.asked[repr(public)] = Asked(public, backend_id, thread_id, connection.id, message.method or "")
            context.actions.append(Send(client_id, frame))


def pass_answer(context: Context, client: Client, message: Envelope, frame: Frame) -> None:
    asked = client.asked.get(repr(message.id))
    connection = context.state.connections.get(asked.connection) if asked else None
    if asked is None or asked.answered or connection is None:
        return
    asked.answered = True
    if not asked.thread_id:  # nothing will say that it is resolved
        del client.asked[repr(message.id)]
    if asked.method == memory.TOKEN_REFRESH and not message.failed:
        memory.tokens_refreshed(context.state.memory, envelope.members(message.result))
    same_id = asked.backend_id == message.id
    connections.send(context, connection, frame if same_id else envelope.amended(frame, id=asked.backend_id))


def resolved(context: Context, connection: Connection, thread_id: str, message: Envelope, frame: Frame) -> Frame:
    """Take note of `serverRequest/resolved`, and return it as clients must see it."""
    backend_id = envelope.members(message.params).get("requestId")
    if not isinstance(backend_id, int | str):
        return frame
    public = public_id(context.state, backend_id)
    for client_id in pools.audience(context.state, connection, thread_id):
        if client := context.state.clients.get(client_id):
            client.asked.pop(repr(public), None)
    return frame if public == backend_id else envelope.with_params(frame, message.params, {"requestId": public})


def turn_ended(context: Context, connection: Connection, thread_id: str) -> None:
    """Some kinds of request are never said to be resolved."""
    for client_id in pools.audience(context.state, connection, thread_id):
        if (client := context.state.clients.get(client_id)) and client.asked:
            client.asked = {
                key: asked
                for key, asked in client.asked.items()
                if not (asked.answered and asked.thread_id == thread_id)
            }


def withdraw(context: Context, client: Client) -> None:
    """The backend that asked has gone."""
    for asked in client.asked.values():
        if asked.thread_id:
            context.notify(client, methods.RESOLVED, {"threadId": asked.thread_id, "requestId": asked.public_id})
    client.asked.clear()
