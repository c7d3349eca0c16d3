"""Sorting what comes from the backend: replies, requests to clients, and notifications."""

from senpid.protocol import envelope
from senpid.protocol.envelope import Frame
from senpid.protocol.errors import RpcError
from senpid.relay import approvals, notifications, replies
from senpid.relay.context import Context
from senpid.relay.state import Connection, Role


def receive(context: Context, connection: Connection, frame: Frame) -> None:
    if connection.pauses or connection.unread:
        connection.unread.append(bytes(frame))
    else:
        _sort(context, connection, frame)


def read_unread(context: Context, connection: Connection) -> None:
    """Until it is paused again."""
    taken, connections = 0, context.state.connections
    while taken < len(connection.unread) and not connection.pauses and connection.id in connections:
        taken += 1
        _sort(context, connection, connection.unread[taken - 1])
    del connection.unread[:taken]
    if (
        connection.role is Role.CLIENT
        and connection.id in connections
        and connection.client not in context.state.clients
    ):
        replies.close_if_unneeded(context, connection)


def _sort(context: Context, connection: Connection, frame: Frame) -> None:
    try:
        message = envelope.parse(frame)
    except RpcError:
        return
    if message.id is None:
        notifications.receive(context, connection, message.method or "", message, frame)
    elif message.method is None:
        replies.receive(context, connection, message, frame)
    else:
        approvals.pass_request(context, connection, message.id, message, frame)
