"""The methods that senpid adds to the protocol. The relay answers them itself, and they wake nothing."""

from collections.abc import Callable

from senpid.protocol import envelope
from senpid.protocol.errors import INVALID_REQUEST, METHOD_NOT_FOUND, RpcError
from senpid.protocol.types import Json
from senpid.relay import activity, approvals
from senpid.relay.actions import Send
from senpid.relay.context import Context
from senpid.relay.fields import text
from senpid.relay.state import Client, Request

PREFIX = "senpid/"


def answer(context: Context, client: Client, request: Request) -> None:
    try:
        if request.method not in _METHODS:
            raise RpcError(METHOD_NOT_FOUND, "Method not found")
        result = _METHODS[request.method](context, client, request.params)
    except RpcError as error:
        context.refuse(client.id, request.id, error)
    else:
        assert request.id is not None
        context.actions.append(Send(client.id, envelope.reply(request.id, result)))


def _thread_ids(params: Json) -> list[str] | None:
    named = params.get("threadIds")
    if named is None or (isinstance(named, list) and all(isinstance(each, str) for each in named)):
        return named
    raise RpcError(INVALID_REQUEST, "Invalid request: `threadIds` must be an array of strings")


def _watch(context: Context, client: Client, params: Json) -> Json:
    named = _thread_ids(params)
    activity.watch(context, client, named or ())
    return activity.overview(context, named or None)


def _respond(context: Context, client: Client, params: Json) -> Json:
    if not isinstance(params.get("result"), dict):
        raise RpcError(INVALID_REQUEST, "Invalid request: `result` must be an object")
    approvals.respond(context, text(params, "id"), params["result"])
    return {}


_METHODS: dict[str, Callable[[Context, Client, Json], Json]] = {
    "senpid/overview": lambda context, client, params: activity.overview(context, _thread_ids(params)),
    "senpid/watch": _watch,
    "senpid/respond": _respond,
}
