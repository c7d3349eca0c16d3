"""Serving a crowd of clients from one connection.

Each client normally has its own connection to the backend, so the backend decides who hears what. But
to give a thousand clients theirs again at a wake would take seconds, and each of their resumes would echo to
all the others. So only the first few get one at once. The rest are members of a pool: one connection for
all clients with the same capabilities, whose broadcasts the relay copies to them. A member gets its own
connection at its first request.

In the same way, only the first few subscribers of a waking thread are subscribed again themselves. The rest
follow it through their pool until it next sleeps. They get every frame once and in order, but a reply on
their own connection can overtake one.
"""

from collections.abc import Iterable

from senpid.protocol.types import Json
from senpid.relay import connections, methods
from senpid.relay.context import Context
from senpid.relay.fields import table
from senpid.relay.greeting import MUTED
from senpid.relay.state import Client, Connection, LeavePool, Role, State, Task, Thread


def of(context: Context, client: Client, task: Task | None = None) -> Connection:
    """The pool for this client's capabilities, which is made if need be."""
    capabilities: Json = {key: value for key, value in table(client.hello, "capabilities").items() if key != MUTED}
    for connection in context.state.connections.values():
        if connection.role is Role.POOL and connection.capabilities == capabilities and connection.open:
            return connection
    pool = connections.add(context, Role.POOL)
    pool.capabilities = capabilities
    connections.replay_hello(context, pool, (client.hello or {}) | {"capabilities": capabilities}, task)
    return pool


def recipients(state: State, connection: Connection, thread_id: str, method: str = "") -> Iterable[int]:
    """The clients that a frame on this connection is for."""
    thread = state.threads.get(thread_id)
    if connection.role is Role.CLIENT:
        return () if thread and connection.client in thread.followers else (connection.client,)
    followers = thread.followers if thread else {}
    ours = [client_id for client_id, pool in followers.items() if pool == connection.id]
    if thread_id and method not in methods.BROADCASTS:
        return ours
    return [*ours, *(client_id for client_id in connection.members if client_id not in followers)]


def source(state: State, client: Client, thread_id: str) -> Connection | None:
    """The connection from which a subscriber gets a thread's frames."""
    thread = state.threads.get(thread_id)
    return state.connections.get((thread and thread.followers.get(client.id)) or client.connection)


def follow(client: Client, thread: Thread, pool: Connection) -> None:
    thread.followers[client.id], client.has_followed = pool.id, True


def users(state: State, connection: Connection) -> list[int]:
    """All the clients that depend on a connection."""
    followers = {
        client for each in state.threads.values() for client, pool in each.followers.items() if pool == connection.id
    }
    return sorted(({connection.client} | connection.members | followers) & state.clients.keys())


def _with_member(state: State, client_id: int) -> Connection | None:
    return next((each for each in state.connections.values() if client_id in each.members), None)


def begin_leaving(context: Context, own: Connection) -> None:
    """A member's own connection is ready. It is read once the pool has caught up, so no broadcast is missed."""
    if pool := _with_member(context.state, own.client):
        connections.pause(own)
        connections.flush(context, context.begin(LeavePool(own.id)), on=pool.id)


def finish_leaving(context: Context, task: LeavePool) -> None:
    if own := context.state.connections.get(task.connection):
        leave(context.state, own.client)
        connections.unpause(context, own.id)


def leave(state: State, client_id: int) -> None:
    if pool := _with_member(state, client_id):
        pool.members.remove(client_id)
