"""The backend's requests to clients: approvals, questions and the like.

Each backend counts their ids from zero again, and a late answer to one backend must not be taken for an
answer to the next. So clients see ids that go on from where the last backend stopped.

Those that wait for a person are also kept in one inbox, where any client can read and answer them.
"""

from msgspec import Raw

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, RequestId
from senpid.protocol.errors import INVALID_REQUEST, RpcError
from senpid.protocol.types import Json
from senpid.relay import activity, connections, methods, open_turns, pools, volatile
from senpid.relay.actions import Send
from senpid.relay.context import Context
from senpid.relay.fields import text, thread_id_of
from senpid.relay.state import Approval, Asked, Client, Connection, Phase, State

_KINDS = {
    "item/commandExecution/requestApproval": "command",
    "item/fileChange/requestApproval": "file_change",
    "item/permissions/requestApproval": "permissions",
    "item/tool/requestUserInput": "question",
    "mcpServer/elicitation/request": "question",
}
_REMEMBERED = 256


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
    if message.method in _KINDS and repr(public) not in state.settled_approvals:
        _add_to_inbox(context, connection, repr(public), backend_id, message)
    for client_id in pools.recipients(state, connection, thread_id):
        if client := state.clients.get(client_id):
            client.asked[repr(public)] = Asked(public, backend_id, thread_id, connection.id, message.method or "")
            context.actions.append(Send(client_id, frame))


def _add_to_inbox(context: Context, connection: Connection, key: str, backend_id: RequestId, message: Envelope) -> None:
    state, params, method = context.state, envelope.members(message.params), message.method or ""
    thread = state.threads.get(text(params, "threadId"))
    if thread is None:
        return
    turn = open_turns.find(connection, thread.id, text(params, "turnId"))
    opened = turn.items.get(text(params, "itemId")) if turn else None
    item = open_turns.started_item(opened) if opened else None
    if known := state.approvals.get(key):
        known.connection, known.item = connection.id, known.item or item
        return
    state.approvals_seen += 1
    kind = "mcp_call" if text(params, "_meta", "codex_approval_kind") == "mcp_tool_call" else _KINDS[method]
    approval = state.approvals[key] = Approval(
        *(f"{state.epoch}{state.approvals_seen}", backend_id, connection.id, thread.id, thread.cwd),
        *(kind, round(context.wall, 3), method, bytes(message.params), item),
    )
    activity.publish(context, "needs_input", thread, id=approval.id, kind=kind)
    context.review(thread)


def _settle(context: Context, key: str) -> None:
    state = context.state
    if key not in state.settled_approvals:
        state.settled_approvals = [*state.settled_approvals[-_REMEMBERED:], key]
    if (approval := state.approvals.pop(key, None)) and (thread := state.threads.get(approval.thread_id)):
        context.review(thread)


def settle_all(context: Context, thread_id: str = "", turn_id: str = "") -> None:
    """Those of one thread or one turn, or else all."""
    for key, approval in list(context.state.approvals.items()):
        is_of_turn = not turn_id or text(envelope.members(Raw(approval.params)), "turnId") == turn_id
        if thread_id in ("", approval.thread_id) and is_of_turn:
            _settle(context, key)


def _mark_answered(context: Context, approval: Approval) -> None:
    approval.answered = True
    if thread := context.state.threads.get(approval.thread_id):
        context.review(thread)


def respond(context: Context, inbox_id: str, result: Json) -> None:
    """Raises RpcError."""
    state = context.state
    approval = next((each for each in state.approvals.values() if each.id == inbox_id and not each.answered), None)
    if approval is None or state.phase not in (Phase.SERVING, Phase.SURVEYING):
        raise RpcError(INVALID_REQUEST, f"no open request has the id {inbox_id}")
    _mark_answered(context, approval)
    connection = state.connections.get(approval.connection) or context.monitor
    connections.send(context, connection, envelope.reply(approval.backend_id, result))


def pass_answer(context: Context, client: Client, message: Envelope, frame: Frame) -> None:
    asked = client.asked.get(repr(message.id))
    connection = context.state.connections.get(asked.connection) if asked else None
    if asked is None or asked.answered or connection is None:
        return
    asked.answered = True
    if approval := context.state.approvals.get(repr(message.id)):
        _mark_answered(context, approval)
    if not asked.thread_id:  # nothing will say that it is resolved
        del client.asked[repr(message.id)]
    if asked.method == volatile.TOKEN_REFRESH and not message.failed:
        volatile.tokens_refreshed(context.state.volatile, envelope.members(message.result))
    same_id = asked.backend_id == message.id
    connections.send(context, connection, frame if same_id else envelope.amended(frame, id=asked.backend_id))


def resolved(context: Context, connection: Connection, thread_id: str, message: Envelope, frame: Frame) -> Frame:
    """Take note of `serverRequest/resolved`, and return it as clients must see it."""
    backend_id = envelope.members(message.params).get("requestId")
    if not isinstance(backend_id, int | str):
        return frame
    public = public_id(context.state, backend_id)
    _settle(context, repr(public))
    for client_id in pools.recipients(context.state, connection, thread_id):
        if client := context.state.clients.get(client_id):
            client.asked.pop(repr(public), None)
    return frame if public == backend_id else envelope.with_params(frame, message.params, {"requestId": public})


def turn_ended(context: Context, connection: Connection, thread_id: str) -> None:
    """Some kinds of request are never said to be resolved."""
    for client_id in pools.recipients(context.state, connection, thread_id):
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
