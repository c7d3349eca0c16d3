"""Codex's own habits, and those of its clients."""

import re
from contextlib import suppress

from senpid.protocol.types import Json
from senpid.relay import connections
from senpid.relay.context import Context
from senpid.relay.fields import table, text
from senpid.relay.permissions import APPROVAL, SANDBOX, Rights
from senpid.relay.state import Client, Discard, Phase, Task, Thread

_TERMINAL_UI = "codex-tui"
_SIGNS_OF_USE = {"thread/turns/list": "data", "thread/queue/list": "data", "thread/goal/get": "goal"}
_REMEMBERED_DISCARDS = 256
_MAX_BLANKS = 4096


def store_blank(context: Context, thread: Thread, task: Task) -> None:
    """An item that the model never sees makes Codex store a thread now, and not at its first turn."""
    thread.blank = True
    connections.ask(context, task, "thread/inject_items", {"threadId": thread.id, "items": [{"type": "other"}]})


def discard_if_blank(context: Context, thread: Thread) -> None:
    """For a thread that has been closed. With no backend, it waits for the next."""
    if thread.blank:
        context.state.blanks = [*context.state.blanks[-_MAX_BLANKS:], thread.id]
        discard_blanks(context)


def discard_blanks(context: Context) -> None:
    while context.state.blanks and context.state.phase is Phase.SERVING:
        context.begin(Discard(context.state.blanks.pop()))


def discard(context: Context, task: Discard) -> None:
    """Delete a thread that plain Codex would never have stored, unless another Codex has used it since."""
    state, about = context.state, {"threadId": task.thread_id}
    task.step += 1
    if task.step == 1:
        for method in ("thread/read", *_SIGNS_OF_USE):
            connections.ask(context, task, method, about)
    elif task.step == 2 and not task.errors and task.thread_id not in state.threads and _is_empty(task.results):
        state.discarded = [*state.discarded[-_REMEMBERED_DISCARDS:], task.thread_id]
        connections.ask(context, task, "thread/delete", about)


def _is_empty(results: dict[str, Json]) -> bool:
    described = table(results, "thread/read", "thread")
    return (
        bool(described)
        and not (described.get("name") or described.get("preview"))
        and all(key in results[method] and not results[method][key] for method, key in _SIGNS_OF_USE.items())
    )


def asks_for_title(params: Json) -> bool:
    """Whether a `turn/start` is how a client has an ephemeral thread make up another thread's title."""
    return list(table(params, "outputSchema", "properties")) == ["title"]


def restates_config(client: Client) -> bool:
    return client.name == _TERMINAL_UI


def with_restated_defaults(rights: Rights, params: Json, config: Json) -> Rights:
    """The terminal UI states the config's own defaults, which is no choice of the person's."""
    same = {SANDBOX: "sandbox_mode", APPROVAL: "approval_policy"}
    for name, key in same.items():
        if text(params, name) and params[name] == config.get(key):
            rights = rights.following_default(name)
    return rights


def reset_time_in(message: str, now: float) -> float | None:
    """Where the provider sends no figures, only the error's text has the time: local, and to the minute."""
    found = re.search(r"try again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)", message, re.IGNORECASE)
    if found is None:
        return None
    from datetime import datetime

    day = f"{found[1]} {found[2]}" if found[1] else datetime.fromtimestamp(now).strftime("%b %d %Y")
    with suppress(ValueError):
        return datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p").timestamp() + 60
    return None
