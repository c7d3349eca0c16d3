"""Things that a client starts with one request, that live in the backend, and that a sleep would end."""

from typing import NamedTuple

from senpid.protocol.types import Json
from senpid.relay.fields import text
from senpid.relay.state import Client, Hold


class HoldKind(NamedTuple):
    label: str
    key: str  # the member that tells one from another, in the request or else in its result; empty if only one runs
    ended_by: tuple[str, ...]  # requests, and then the notification that a crash owes
    repeatable: bool = False  # free of side effects, so it is started again after a crash


STARTED_BY = {
    "process/spawn": HoldKind("spawned process", "processHandle", ("process/exited",)),
    "fs/watch": HoldKind("file watch", "watchId", ("fs/unwatch",), repeatable=True),
    "fuzzyFileSearch/sessionStart": HoldKind(
        "file search", "sessionId", ("fuzzyFileSearch/sessionStop",), repeatable=True
    ),
    "account/login/start": HoldKind("login", "loginId", ("account/login/cancel", "account/login/completed")),
    "account/gatewayOAuth/login": HoldKind(
        "gateway login", "", ("account/gatewayOAuth/cancel", "account/gatewayOAuth/changed")
    ),
    "externalAgentConfig/import": HoldKind("import", "importId", ("externalAgentConfig/import/completed",)),
    "mcpServer/oauth/login": HoldKind("MCP login", "name", ("mcpServer/oauthLogin/completed",)),
    "mcpServer/event/stream/start": HoldKind("MCP event stream", "subscriptionId", ("mcpServer/event/stream/stop",)),
    "thread/realtime/start": HoldKind(
        "realtime session", "threadId", ("thread/realtime/stop", "thread/realtime/closed")
    ),
}
ENDED_BY = {ender: method for method, kind in STARTED_BY.items() for ender in kind.ended_by}


def _find(client: Client, method: str, members: Json) -> Hold | None:
    key = text(members, STARTED_BY[method].key)
    return next((hold for hold in client.holds if (hold.method, hold.key) == (method, key)), None)


def start(client: Client, method: str, params: Json) -> None:
    """As the request leaves, since its end can be announced before its reply. Its key may not be known yet."""
    kind = STARTED_BY[method]
    if not _find(client, method, params):
        client.holds.append(
            Hold(method, text(params, kind.key), text(params, "threadId"), params if kind.repeatable else {})
        )


def answered(client: Client, method: str, params: Json, result: Json | None) -> None:
    hold, key = _find(client, method, params), STARTED_BY[method].key
    if hold is None or hold.started:
        return
    hold.started, hold.key = True, hold.key or text(result, key)
    if result is None or (key and not hold.key):
        client.holds.remove(hold)


def end(client: Client, ender: str, params: Json) -> None:
    method = ENDED_BY[ender]
    # One whose key is not known yet can only be the one that has ended.
    hold = _find(client, method, params) or _find(client, method, {})
    if hold and params.get("status") != "started":  # a gateway login announces its start the same way
        client.holds.remove(hold)


def cut(client: Client, reason: str) -> list[tuple[str, Json]]:
    """Drop those that cannot be started again, and return the notifications that end them."""
    failure = {"success": False, "error": reason}
    output = {"stdout": "", "stdoutCapReached": False, "stderr": reason, "stderrCapReached": False}
    endings: dict[str, Json] = {
        "process/spawn": {"exitCode": -1} | output,
        "account/login/start": failure,
        "account/gatewayOAuth/login": {"providerId": "", "status": "failed", "error": reason},
        "externalAgentConfig/import": {"itemTypeResults": []},
        "mcpServer/oauth/login": failure,
        "thread/realtime/start": {"reason": reason},
    }
    owed = []
    for hold in client.holds:
        if hold.started and hold.method in endings:
            kind = STARTED_BY[hold.method]
            owed.append((kind.ended_by[-1], endings[hold.method] | ({kind.key: hold.key} if kind.key else {})))
    client.holds = [hold for hold in client.holds if hold.started and hold.params]
    return owed
