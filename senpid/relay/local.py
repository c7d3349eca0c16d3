"""The requests that the relay can answer truthfully by itself, so that they wake nothing."""

from msgspec import Raw

from senpid.protocol import envelope
from senpid.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, RpcError, error_from_wire
from senpid.protocol.types import Json
from senpid.relay import appearance, connections, greeting, methods, threads
from senpid.relay.actions import Send
from senpid.relay.context import Context
from senpid.relay.state import Client, Request, Thread, is_observer


def answer_without_backend(context: Context, client: Client, request: Request) -> bool:
    """False if it needs one. Raises the RpcError that answers it."""
    state, method = context.state, request.method
    if request.id is None:
        client.said_initialized |= method == "initialized"
        return method == "initialized"
    if method == "initialize":
        return _greet(context, client, request)
    if client.hello is None:
        raise RpcError(INVALID_REQUEST, "Not initialized")
    if method in methods.ACCOUNT_POLLS:
        # An error stays true, but figures would be stale.
        if last_error := state.volatile.poll_errors.get(method):
            raise error_from_wire(last_error)
        raise RpcError(INTERNAL_ERROR, "the backend is asleep, and senpid does not wake it for account figures")
    if method == methods.LOADED_LIST:
        return _reply(context, request, appearance.loaded_page(state, request.params))
    if thread := state.threads.get(request.thread_id):
        return not thread.waiting and answer_about(context, client, request, thread)
    return (
        method == methods.UNSUBSCRIBE and bool(request.thread_id) and _reply(context, request, {"status": "notLoaded"})
    )


def greet_observer(context: Context, client: Client, request: Request) -> bool:
    """So that the inbox can be read while the backend is frozen. False for any other request."""
    if (
        request.method != "initialize"
        or client.hello is not None
        or client.connection
        or not is_observer(request.params)
    ):
        return False
    if is_greeted := _greet(context, client, request):
        connections.own_of(context, client)
    return is_greeted


def answer_about(context: Context, client: Client, request: Request, thread: Thread) -> bool:
    """False unless the backend would know less than the relay does."""
    if request.method == methods.TERMINALS and thread.pretended and client.experimental:
        return _reply(context, request, {"data": [], "nextCursor": None})
    if request.method != methods.UNSUBSCRIBE or client.connection in thread.attached:
        return False
    if client.id in thread.subscribers:
        threads.unsubscribe(context, client, thread)
        return _reply(context, request, {"status": "unsubscribed"})
    is_loaded = thread.announced and not thread.fault
    # A subscription of its own may be on its way.
    is_certain = client.connection == 0 or thread.pretended
    return is_certain and _reply(context, request, {"status": "notSubscribed" if is_loaded else "notLoaded"})


def _reply(context: Context, request: Request, result: Json | None) -> bool:
    if result is not None and request.id is not None:
        context.actions.append(Send(request.client, envelope.reply(request.id, result)))
    return result is not None


def _greet(context: Context, client: Client, request: Request) -> bool:
    if client.hello is not None:
        raise RpcError(INVALID_REQUEST, "Already initialized")
    if not _reply(context, request, greeting.reply_to(context.state.greeting, request.params)):
        return False
    client.hello = greeting.take_over_muting(client, request.params)
    for method, params in context.state.greeting.notifications:
        greeting.is_news(client, method, params)
        context.notify(client, method, Raw(params) if params else None)
    return True
