"""Hiding the notifications that only the relay's own requests cause.

Connections are read in no fixed order, so nothing here goes by time. When the relay sends a request that
will echo, it marks each connection that will hear the echo. The echo then takes the mark away.
"""

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope
from senpid.relay import methods
from senpid.relay.fields import text
from senpid.relay.state import Connection, Load, Noise, PendingRequest, Role, State

MAYBE_NOISE = methods.GOAL_SNAPSHOTS | {methods.STATUS, methods.CLOSED, methods.TOKEN_USAGE, methods.MCP_STARTUP}
ECHOING = frozenset({methods.RESUME, "thread/goal/set"})
_SILENCE = Noise()


def of(connection: Connection, thread_id: str) -> Noise:
    return connection.noise.get(thread_id) or connection.noise.setdefault(thread_id, Noise())


def recipients(state: State) -> list[Connection]:
    return [each for each in state.connections.values() if each.ready and each.role is not Role.MONITOR]


def expect(state: State, sender: Connection, pending: PendingRequest) -> None:
    """As a request in ECHOING leaves."""
    thread, load = state.threads.get(pending.thread_id), state.tasks.get(pending.task)
    is_resume, is_own = pending.method == methods.RESUME, pending.request is None
    if is_resume and thread and thread.pretended and isinstance(load, Load) and not load.settings:
        for connection in recipients(state):
            of(connection, thread.id).load = True
    if is_own and state.kind.echoes_resume and pending.task:
        pending.marked = [connection.id for connection in recipients(state)]
        for connection_id in pending.marked:
            of(state.connections[connection_id], pending.thread_id).goals += 1
    if is_resume and sender.role is not Role.MONITOR and (is_own or pending.thread_id in sender.noise):
        noise = of(sender, pending.thread_id)
        noise.usage = noise.late = is_own
        if is_own:
            noise.mcp_restarted = []


def take_back(state: State, pending: PendingRequest) -> None:
    """A request that has failed has no echo."""
    for connection_id in pending.marked:
        if (connection := state.connections.get(connection_id)) and pending.thread_id in connection.noise:
            noise = connection.noise[pending.thread_id]
            noise.goals = max(noise.goals - 1, 0)
            tidy(connection, pending.thread_id)
    pending.marked = []


def unmark(state: State, thread_id: str, mark: str) -> None:
    for connection in state.connections.values():
        if thread_id in connection.noise:
            setattr(connection.noise[thread_id], mark, False)
            tidy(connection, thread_id)


def tidy(connection: Connection, thread_id: str) -> None:
    if connection.noise.get(thread_id) == _SILENCE:
        del connection.noise[thread_id]


def is_noise(state: State, connection: Connection, thread_id: str, message: Envelope) -> bool:
    """For a notification in MAYBE_NOISE."""
    noise = connection.noise.get(thread_id) or _SILENCE
    if message.method in (methods.STATUS, methods.CLOSED):
        status = text(envelope.members(message.params), "status", "type") or "notLoaded"
        if status == "notLoaded":
            thread = state.threads.get(thread_id)
            return noise.load or noise.removal or bool(thread and thread.pretended)
        hidden = noise.load and status == "idle"
        if noise.load:
            noise.load = False
    elif message.method == methods.MCP_STARTUP:
        params = envelope.members(message.params)
        if noise.mcp_restarted is None or text(params, "name") in noise.mcp_restarted:
            return False
        if params.get("status") != "starting":
            noise.mcp_restarted.append(text(params, "name"))
        hidden = params.get("status") in ("starting", "ready")
    elif message.method == methods.TOKEN_USAGE:
        if hidden := noise.usage:
            noise.usage = False
    elif hidden := noise.goals > 0:
        noise.goals -= 1
    tidy(connection, thread_id)
    return hidden


def turn_began(connection: Connection, thread_id: str) -> bool:
    """The echoes of a subscription are over. True if this connection may have missed the turn's start."""
    noise = connection.noise.get(thread_id)
    if noise is None:
        return False
    late, noise.usage, noise.late = noise.late, False, False
    tidy(connection, thread_id)
    return late


def subscription_settled(connection: Connection, thread_id: str) -> None:
    """After a whole turn, or once the connection is no longer subscribed."""
    if noise := connection.noise.get(thread_id):
        noise.usage, noise.late, noise.mcp_restarted = False, False, None
        tidy(connection, thread_id)
