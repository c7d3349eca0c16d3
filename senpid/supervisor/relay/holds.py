"""Things that a client starts with one request, that live in the backend, and that a sleep would end."""

from typing import NamedTuple

from senpid.protocol.envelope import Json
from senpid.relay.fields import text


class HoldKind(NamedTuple):
    label: str
    key: str  # the member that tells one from another, in the request or else in its result
    ended_by: tuple[str, ...]  # requests and notifications
    repeatable: bool = False  # free of side effects, so it is started again after a crash


STARTED_BY = {
    "process/spawn": HoldKind("spawned process", "processHandle", ("process/exited",)),
    "fs/watch": HoldKind("file watch", "watchId", ("fs/unwatch",), repeatable=True),
    "fuzzyFileSearch/sessionStart": HoldKind(
        "file search", "sessionId", ("fuzzyFileSearch/sessionStop",), repeatable=True
    ),
    "account/login/start": HoldKind("login", "loginId", ("account/login/completed", "account/login/cancel")),
    "mcpServer/oauth/login": HoldKind("MCP login", "name", ("mcpServer/oauthLogin/completed",)),
    "mcpServer/event/stream/start": HoldKind("MCP event stream", "subscriptionId", ("mcpServer/event/stream/stop",)),
    "thread/realtime/start": HoldKind(
        "realtime session", "threadId", ("thread/realtime/stop", "thread/realtime/closed")
    ),
}
ENDED_BY = {ender: method for method, kind in STARTED_BY.items() for ender in kind.ended_by}


class Holds:
    """One client's, as `{(starting method, key): its params}`."""

    def __init__(self) -> None:
        self.open: dict[tuple[str, str], Json] = {}

    def start(self, method: str, members: Json) -> bool:
        """Note one, if `members` names it and it is new."""
        key = (method, text(members, STARTED_BY[method].key))
        if not key[1] or key in self.open:
            return False
        self.open[key] = members if STARTED_BY[method].repeatable else {}
        return True

    def cancel(self, method: str, members: Json) -> None:
        self.open.pop((method, text(members, STARTED_BY[method].key)), None)

    def end(self, ender: str, params: Json) -> None:
        self.cancel(ENDED_BY[ender], params)

    def labels(self) -> list[str]:
        return [STARTED_BY[method].label for method, _ in self.open]

    def cut(self, reason: str) -> list[tuple[str, Json]]:
        """Drop those that cannot be started again, and return the notifications that end them."""
        failure = {"success": False, "error": reason}
        output = {"stdout": "", "stdoutCapReached": False, "stderr": reason, "stderrCapReached": False}
        endings: dict[str, tuple[str, Json]] = {
            "process/spawn": ("process/exited", {"exitCode": -1} | output),
            "account/login/start": ("account/login/completed", failure),
            "mcpServer/oauth/login": ("mcpServer/oauthLogin/completed", failure),
            "thread/realtime/start": ("thread/realtime/closed", {"reason": reason}),
        }
        lost = [(method, key) for method, key in self.open if method in endings]
        self.open = {key: params for key, params in self.open.items() if STARTED_BY[key[0]].repeatable}
        return [(endings[method][0], endings[method][1] | {STARTED_BY[method].key: key}) for method, key in lost]
