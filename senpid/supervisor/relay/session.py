"""One client: what it has been told, and what it is still owed."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, Json, RequestId
from senpid.protocol.errors import RpcError
from senpid.relay.fields import dig, rows, table, text
from senpid.supervisor.relay import holds
from senpid.supervisor.relay.greeting import GREETING_NOTIFICATIONS
from senpid.supervisor.relay.turns import OpenTurns
from senpid.supervisor.relay.upstream import Upstream, Wire

TURN_PROGRESS = ("turn/started", "turn/completed", "item/started", "item/completed")
# The relay must hear these, so it mutes them itself instead of letting the backend do it.
_NEEDED = frozenset({*TURN_PROGRESS, *holds.ENDED_BY, "serverRequest/resolved", "thread/settings/updated"})
GOAL_SNAPSHOTS = ("thread/goal/cleared", "thread/goal/updated")
_RESUME_ECHOES = (*GOAL_SNAPSHOTS, "thread/tokenUsage/updated")
MCP_STARTUP = "mcpServer/startupStatus/updated"
MAYBE_NOISE = frozenset({*GREETING_NOTIFICATIONS, *_RESUME_ECHOES, MCP_STARTUP})


@dataclass
class Question:
    """A request from the backend that this client has been sent."""

    backend_id: RequestId
    thread_id: str
    answered: bool = False


class Session:
    def __init__(self, wire: Wire, origin: Json, peer_cwd: Callable[[], str | None]) -> None:
        self.wire = wire
        self.origin = origin
        self.peer_cwd = peer_cwd
        self.upstream: Upstream | None = None
        self.hello: Json | None = None  # its `initialize`, as the backend accepted it
        self.said_initialized = False
        self.muted: frozenset[str] = frozenset()
        self.held: deque[tuple[Envelope, Frame]] = deque()
        self.held_bytes = 0
        self.subscriptions: set[str] = set()
        self.turns = OpenTurns()
        self.holds = holds.Holds()
        self.questions: dict[RequestId, Question] = {}
        self.replaying = False
        self.greeted_with: set[tuple[str, bytes]] = set()
        self.goal_echoes: set[str] = set()  # threads for which the relay has caused one goal snapshot
        self.restarted_mcp: dict[str, set[str]] = {}  # by thread, the servers that are up again

    @property
    def experimental(self) -> bool:
        return dig(self.hello, "capabilities", "experimentalApi") is True

    def take_over_muting(self, hello: Json) -> Json:
        """The `initialize` params to send to the backend."""
        muted = rows(hello, "capabilities", "optOutNotificationMethods")
        if not all(isinstance(method, str) for method in muted):
            return hello
        self.muted = frozenset(muted)
        if not self.muted & _NEEDED:
            return hello
        rest = [method for method in muted if method not in _NEEDED]
        return hello | {"capabilities": table(hello, "capabilities") | {"optOutNotificationMethods": rest}}

    def notify(self, method: str, params: object) -> None:
        if self.hello is not None and method not in self.muted:
            self.wire.send(envelope.notification(method, params))

    def refuse(self, request_id: RequestId | None, error: RpcError) -> None:
        self.wire.send(envelope.error_reply(request_id, error))

    def hold(self, message: Envelope, frame: Frame) -> None:
        self.held.append((message, frame))
        self.held_bytes += len(frame)

    def take_held(self) -> tuple[Envelope, Frame]:
        message, frame = self.held.popleft()
        self.held_bytes -= len(frame)
        return message, frame

    def unsubscribe(self, thread_id: str) -> None:
        self.subscriptions.discard(thread_id)
        self.turns.leave(thread_id)
        self.goal_echoes.discard(thread_id)
        self.restarted_mcp.pop(thread_id, None)
        self.forget_questions(thread_id, answered_only=False)

    def forget_questions(self, thread_id: str, *, answered_only: bool) -> None:
        self.questions = {
            public_id: question
            for public_id, question in self.questions.items()
            if question.thread_id != thread_id or (answered_only and not question.answered)
        }

    def is_noise(self, method: str, message: Envelope) -> bool:
        """Whether a notification in MAYBE_NOISE only came because of something that the relay did."""
        if method in GREETING_NOTIFICATIONS:
            told = (method, bytes(message.params))
            if self.replaying and told in self.greeted_with:
                return True
            if len(self.greeted_with) < 64:
                self.greeted_with.add(told)
            return False
        if not (self.replaying or self.goal_echoes or self.restarted_mcp):
            return False
        params = envelope.members(message.params)
        thread_id = text(params, "threadId")
        if method == MCP_STARTUP:
            restarted, name = self.restarted_mcp.get(thread_id), text(params, "name")
            if restarted is None or name in restarted:
                return False
            if params.get("status") != "starting":
                restarted.add(name)
            return params.get("status") in ("starting", "ready")
        if method in GOAL_SNAPSHOTS and thread_id in self.goal_echoes:
            self.goal_echoes.remove(thread_id)
            return True
        turn_is_running = any(turn.thread_id == thread_id for turn in self.turns)
        return self.replaying and not turn_is_running
