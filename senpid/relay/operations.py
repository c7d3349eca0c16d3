"""Long-running operations, such as a login or a file watch. They live in the backend, so a sleep would end them."""

from typing import NamedTuple

from senpid.protocol.types import Json
from senpid.relay.fields import text
from senpid.relay.state import Client, Operation


class OperationKind(NamedTuple):
    label: str
    key: str  # the member that tells one from another, in the request or else in its result; empty if only one runs
    ended_by: tuple[str, ...]  # requests, and then the notification that a crash owes
    repeatable: bool = False  # free of side effects, so it is started again after a crash


STARTED_BY = {
    "process/spawn": OperationKind("spawned process", "processHandle", ("process/exited",)),
    "fs/watch": OperationKind("file watch", "watchId", ("fs/unwatch",), repeatable=True),
    "fuzzyFileSearch/sessionStart": OperationKind(
        "file search", "sessionId", ("fuzzyFileSearch/sessionStop",), repeatable=True
    ),
    "account/login/start": OperationKind("login", "loginId", ("account/login/cancel", "account/login/completed")),
    "account/gatewayOAuth/login": OperationKind(
        "gateway login", "", ("account/gatewayOAuth/cancel", "account/gatewayOAuth/changed")
    ),
    "externalAgentConfig/import": OperationKind("import", "importId", ("externalAgentConfig/import/completed",)),
    "mcpServer/oauth/login": OperationKind("MCP login", "name", ("mcpServer/oauthLogin/completed",)),
    "mcpServer/event/stream/start": OperationKind(
        "MCP event stream", "subscriptionId", ("mcpServer/event/stream/stop",)
    ),
    "thread/realtime/start": OperationKind(
        "realtime session", "threadId", ("thread/realtime/stop", "thread/realtime/closed")
    ),
}
ENDED_BY = {ender: method for method, kind in STARTED_BY.items() for ender in kind.ended_by}


def _find(client: Client, method: str, members: Json) -> Operation | None:
    key = text(members, STARTED_BY[method].key)
    return next(
        (operation for operation in client.operations if (operation.method, operation.key) == (method, key)), None
    )


def start(client: Client, method: str, params: Json) -> None:
    """As the request leaves, since its end can be announced before its reply. Its key may not be known yet."""
    kind = STARTED_BY[method]
    if not _find(client, method, params):
        client.operations.append(
            Operation(method, text(params, kind.key), text(params, "threadId"), params if kind.repeatable else {})
        )


def answered(client: Client, method: str, params: Json, result: Json | None) -> None:
    operation, key = _find(client, method, params), STARTED_BY[method].key
    if operation is None or operation.started:
        return
    operation.started, operation.key = True, operation.key or text(result, key)
    if result is None or (key and not operation.key):
        client.operations.remove(operation)


def end(client: Client, ender: str, params: Json) -> None:
    method = ENDED_BY[ender]
    # One whose key is not known yet can only be the one that has ended.
    operation = _find(client, method, params) or _find(client, method, {})
    if operation and params.get("status") != "started":  # a gateway login announces its start the same way
        client.operations.remove(operation)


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
    for operation in client.operations:
        if operation.started and operation.method in endings:
            kind = STARTED_BY[operation.method]
            owed.append(
                (kind.ended_by[-1], endings[operation.method] | ({kind.key: operation.key} if kind.key else {}))
            )
    client.operations = [operation for operation in client.operations if operation.started and operation.params]
    return owed
