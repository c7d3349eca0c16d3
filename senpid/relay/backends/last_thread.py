"""`codex resume --last`, which asks for a list of one thread.

By itself Codex's terminal UI means the latest conversation in the current folder. With a server it names no
folder, and the server cannot tell a script's thread from a person's. So the relay finds the right one, and
lets the request ask for exactly that.
"""

from senpid.protocol import envelope
from senpid.relay import connections
from senpid.relay.backends.codex import restates_config
from senpid.relay.context import Context
from senpid.relay.fields import rows, text
from senpid.relay.state import Client, LastThread, Request

_PAGE = 25
_MAX_PAGES = 40
_SCRIPTED = "exec"


def is_asked_by(client: Client, request: Request) -> bool:
    params = request.params
    is_for_people = _SCRIPTED not in rows(params, "sourceKinds") and params.get("cursor") is None
    return request.method == "thread/list" and params.get("limit") == 1 and is_for_people and restates_config(client)


def advance(context: Context, task: LastThread) -> None:
    """The client's later requests are held meanwhile."""
    client = context.state.clients.get(task.client)
    if client is None or not client.inspecting:
        return
    request = client.held[0]
    folder = {"cwd": client.cwd} if client.cwd and not (request.params.get("cwd") or client.lists_all) else {}
    page = rows(task.results, "thread/list", "data")
    unread = [text(row, "id") for row in page if text(row, "id") not in task.results | task.errors]
    if unread:
        for thread_id in unread:  # a list leaves out who started a thread
            connections.ask(context, task, "thread/read", {"threadId": thread_id}, thread_id)
        return
    people = [row for row in page if text(task.results, text(row, "id"), "thread", "threadSource") != _SCRIPTED]
    cursor = text(task.results, "thread/list", "nextCursor")
    if not people and (task.step == 0 or (cursor and task.step < _MAX_PAGES)):
        task.step += 1
        # One at first, since that is usually it.
        paging = {"limit": _PAGE if task.step > 1 else 1, "cursor": cursor or None}
        connections.ask(context, task, "thread/list", request.params | folder | paging)
        return
    client.inspecting = False
    context.clients[client.id] = None
    if "thread/list" in task.results:
        client.count_waiting(client.held.pop(0), -1)
        assert request.id is not None
        result = task.results["thread/list"] | {"data": people[:1], "nextCursor": None}
        context.reply(client.id, envelope.reply(request.id, result))
