"""The requests that wait for a person, whichever client started their turns."""

import time
from collections.abc import Iterator

from senpid.errors import SenpidError, UsageError
from senpid.instance.paths import Instance
from senpid.jobs import overview
from senpid.jobs.connection import Connection, RequestFailed, observe
from senpid.jobs.overview import Overview
from senpid.jobs.server_requests import ServerRequest
from senpid.jobs.threads import title_of
from senpid.jobs.transcript import Block, plain
from senpid.jobs.watch import waits_on_socket
from senpid.protocol.types import Json

_CANDIDATES = 20


def waiting(instance: Instance) -> list[Json]:
    """The oldest first. This starts neither the backend nor a supervisor."""
    if waits_on_socket(instance):
        return []
    with observe(instance) as connection:
        return list(overview.read(connection, ()).approvals.values())


def request_of(approval: Json) -> ServerRequest:
    return ServerRequest(approval["method"], approval["params"], approval["item"])


def find(instance: Instance, word: str | None) -> Json:
    """Only a whole id will do. A part of one could come to mean another request than the one that was read."""
    approvals, typed = waiting(instance), (word or "").strip().lower()
    for approval in approvals:
        if approval["id"] == typed:
            return approval
    similar = [each for each in approvals if typed and (typed in each["id"] or each["thread"].endswith(typed))]
    if not typed:
        error: SenpidError = UsageError("give the ID of a request")
    elif similar:
        error = SenpidError(f"{word!r} is not the whole ID of a request that waits")
    else:
        error = SenpidError(f"no request with the ID {word!r} waits: it may have been answered, or its turn has ended")
    rows = [f"  {each['id']}  {each['cwd']}  {request_of(each).summary}" for each in similar or approvals]
    listing = ["these wait:", *rows[:_CANDIDATES], f"{instance.command('approvals')} shows each in full"]
    error.hint = "\n".join(listing) if rows else "nothing waits for an answer"
    raise error


def respond(connection: Connection, approval: Json, result: Json) -> None:
    try:
        connection.call("senpid/respond", {"id": approval["id"], "result": result})
    except RequestFailed:
        message = f"request {approval['id']} no longer waits: it has been answered, or its turn has ended"
        raise SenpidError(message, f"{connection.instance.command('approvals')} lists what does") from None


def blocks(approval: Json) -> list[Block]:
    """Which request it is, and then all of it."""
    where = [
        approval["id"],
        f"thread {approval['thread'][-8:]}",
        approval["cwd"],
        title_of({"name": approval["title"]}),
    ]
    return [Block("heading", " ".join("  ".join(filter(None, where)).splitlines())), *request_of(approval).describe()]


def as_json(approval: Json) -> Json:
    request = request_of(approval)
    questions = [
        {"name": each.name, "text": each.text, "choices": [value for value, _ in each.choices], "secret": each.secret}
        for each in request.questions
    ]
    return approval | {"text": "\n".join(map(plain, request.describe())), "questions": questions}


def advice(instance: Instance, approval: Json) -> str:
    """The commands that settle it."""
    request, deny = request_of(approval), instance.command(f"deny {approval['id']}")
    if request.obstacle:
        return f"{deny}, or use the client that started the turn: {request.obstacle}"
    words = f"answer {approval['id']}{' TEXT' * len(request.questions)}" if request.questions else None
    return f"{instance.command(words or 'approve ' + approval['id'])} or {deny}"


def waits(instance: Instance, seen: Overview, thread_id: str) -> Iterator[tuple[object, list[Block]]]:
    """What a thread waits for, in words. Each comes with a key, by which to tell it only once."""
    for approval in seen.approvals_of(thread_id):
        yield approval["id"], [*request_of(approval).describe(), Block("note", f"({advice(instance, approval)})")]
    if until := seen.threads.get(thread_id, {}).get("until"):
        yield until, [Block("note", f"(waiting until {clock_time(until)} for the usage limit to be reset)")]


def clock_time(moment: float) -> str:
    return time.strftime("%H:%M", time.localtime(moment))
