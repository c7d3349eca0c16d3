"""Replies that describe threads, made to agree with what clients have been told.

To clients a sleeping thread is loaded. And after a failed turn a thread reads `systemError` until its next
one, which the backend forgets when it unloads the thread.
"""

from msgspec import Raw
from msgspec.json import decode

from senpid.protocol.envelope import UNREADABLE, Frame, encode, members, raw_members
from senpid.protocol.types import Json
from senpid.relay import methods
from senpid.relay.fields import text
from senpid.relay.state import State, Thread

METHODS = methods.DESCRIBES_THREAD | methods.LISTS_THREADS


def _differs(thread: Thread) -> bool:
    return thread.pretended or thread.failure_forgotten


def amended(state: State, method: str, thread_id: str, reply: Frame) -> Frame:
    """For a reply to one of METHODS. The turns in it are not decoded."""
    is_list = method in methods.LISTS_THREADS
    candidates = state.threads.values() if is_list else filter(None, [state.threads.get(thread_id)])
    if not any(map(_differs, candidates)):
        return reply

    def amend(payload: Raw | Frame) -> Raw:
        fields = raw_members(payload)
        for key in ("result", "thread"):
            if key in fields:
                fields[key] = amend(fields[key])
        if is_list and "data" in fields:
            fields["data"] = Raw(encode([amend(row) for row in decode(fields["data"], type=list[Raw])]))
        thread = state.threads.get(str(decode(fields["id"]))) if {"id", "status"} <= fields.keys() else None
        if thread and _differs(thread) and text(members(fields["status"]), "type") != "active":
            fields |= {key: Raw(encode(value)) for key, value in _shown(thread, method).items() if key in fields}
        return Raw(encode(fields))

    try:
        return bytes(amend(reply))
    except UNREADABLE:
        return reply


def _shown(thread: Thread, method: str) -> Json:
    shown = thread.live_members | {"status": thread.status}
    if thread.rights and thread.rights.settings.environments is not None:
        shown["environments"] = thread.rights.settings.environments
    if method != "thread/read":
        shown.pop("canAcceptDirectInput", None)
    return shown


def loaded_page(state: State, params: Json) -> Json | None:
    """The result of `thread/loaded/list`; None for params that the backend must judge."""
    limit, cursor = params.get("limit"), params.get("cursor") or ""
    if not isinstance(cursor, str) or not (limit is None or (type(limit) is int and limit >= 0)):
        return None
    ids = sorted(each.id for each in state.threads.values() if each.announced and not each.fault and each.id > cursor)
    page = ids if limit is None else ids[: max(limit, 1)]
    return {"data": page, "nextCursor": page[-1] if len(page) < len(ids) else None}
