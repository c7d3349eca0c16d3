"""What each connection has seen begin and not yet end, and the endings that are owed if the backend goes."""

import msgspec
from msgspec import Raw

from senpid.protocol.envelope import UNREADABLE, members, now_ms
from senpid.protocol.types import Json
from senpid.relay import methods
from senpid.relay.context import Context
from senpid.relay.fields import rows, table, text
from senpid.relay.state import IDLE, Connection, CutTurn, OpenItem, OpenTurn

JOINED = ""  # stands for the id of a turn that was already running when the client subscribed
_REMEMBERED_ENDINGS = 64


class _Ref(msgspec.Struct, gc=False):
    id: str = ""
    status: object = None
    error: object = None


class Progress(msgspec.Struct, rename="camel", gc=False):
    """The members that matter in a notification about a turn, an item or its text."""

    thread_id: str = ""
    turn_id: str = ""
    item_id: str = ""
    delta: str = ""
    turn: _Ref | None = None
    item: _Ref | None = None


_decode_progress = msgspec.json.Decoder(Progress).decode


def read_progress(params: Raw) -> Progress:
    try:
        progress = _decode_progress(params)
    except UNREADABLE:
        return Progress()
    if progress.turn:
        progress.turn_id = progress.turn.id
    return progress


def find(connection: Connection, thread_id: str, turn_id: str) -> OpenTurn | None:
    turns = connection.turns.get(thread_id)
    return turns.get(turn_id) if turns else None


def begin(connection: Connection, thread_id: str, turn_id: str) -> OpenTurn | None:
    """None if that turn has ended already."""
    if turn := find(connection, thread_id, turn_id):
        return None if turn.ended else turn
    if f"{thread_id} {turn_id}" in connection.ended_turns:
        return None
    turns = connection.turns.setdefault(thread_id, {})
    if turn_id == JOINED and any(not turn.ended for turn in turns.values()):
        return None
    turns.pop(JOINED, None)
    turn = turns[turn_id] = OpenTurn(thread_id, turn_id)
    return turn


def follow(connection: Connection, method: str, progress: Progress, params: Raw) -> None:
    thread_id, turn_id = progress.thread_id, progress.turn_id
    if method == "turn/completed":
        _end(connection, thread_id, turn_id)
    elif method == "item/completed":
        if progress.item and (turn := find(connection, thread_id, turn_id)):
            turn.items.pop(progress.item.id, None)
            _tidy(connection, thread_id)
    elif turn := begin(connection, thread_id, turn_id):
        if method == "turn/started":
            turn.announced = True
        elif progress.item:
            turn.items[progress.item.id] = OpenItem(bytes(params))


def _end(connection: Connection, thread_id: str, turn_id: str) -> None:
    connection.ended_turns.append(f"{thread_id} {turn_id}")
    del connection.ended_turns[:-_REMEMBERED_ENDINGS]
    connection.turns.get(thread_id, {}).pop(JOINED, None)
    if turn := find(connection, thread_id, turn_id):
        turn.ended = True
        turn.items = {key: item for key, item in turn.items.items() if started_item(item).get("processId")}
    _tidy(connection, thread_id)


def forget_ended(connection: Connection, thread_id: str) -> None:
    """Once the thread is known to have no background terminal."""
    for turn in connection.turns.get(thread_id, {}).values():
        if turn.ended:
            turn.items.clear()
    _tidy(connection, thread_id)


def _tidy(connection: Connection, thread_id: str) -> None:
    turns = {key: turn for key, turn in connection.turns.pop(thread_id, {}).items() if turn.items or not turn.ended}
    if turns:
        connection.turns[thread_id] = turns


def started_item(item: OpenItem) -> Json:
    return table(members(Raw(item.started)), "item")


def end_cut_turns(context: Context, stored: dict[str, Json]) -> None:
    """Give each client one ending for each turn and item that it saw begin.

    `stored` has each thread's latest turns, since the backend may have finished one that no client saw end.
    """
    state = context.state
    endings: list[tuple[CutTurn, Json]] = []
    known_ids = {cut.turn.thread_id: cut.turn.id for cut in state.cut_turns if cut.turn.id and not cut.turn.ended}
    for cut in state.cut_turns:
        turn = cut.turn
        past = [known for known in rows(stored, turn.thread_id, "data") if text(known, "status") != "inProgress"]
        turn.id = turn.id or known_ids.get(turn.thread_id) or (text(past[0], "id") if past else "")
        record = next((table(known) for known in past if text(known, "id") == turn.id), {})
        for params in _item_endings(turn, record):
            _tell(context, cut, "item/completed", params)
        if turn.id and not turn.ended:
            ended = as_cut(turn.id, record, state.cut_reason)
            endings.append((cut, {"threadId": turn.thread_id, "turn": ended}))
    for thread_id in state.cut_threads:
        context.broadcast(methods.STATUS, {"threadId": thread_id, "status": IDLE})
    for cut, params in endings:
        _tell(context, cut, "turn/completed", params)
    state.cut_turns, state.cut_threads = [], []


def _tell(context: Context, cut: CutTurn, method: str, params: Json) -> None:
    for client_id in cut.clients:
        if client := context.state.clients.get(client_id):
            context.notify(client, method, params)


def _item_endings(turn: OpenTurn, record: Json) -> list[Json]:
    """As stored if they were, and else as far as they got."""
    finished = {text(item, "id"): item for item in rows(record, "items")}
    endings = []
    for item_id, opened in turn.items.items():
        item = finished.get(item_id) or started_item(opened)
        if len(opened.text) > len(text(item, "text").encode()):
            item = item | {"text": opened.text.decode()}
        if item.get("status") == "inProgress":
            item = item | {"status": "failed"}
        endings.append({"threadId": turn.thread_id, "turnId": turn.id, "item": item, "completedAtMs": now_ms()})
    return endings


def as_cut(turn_id: str, record: Json, reason: str) -> Json:
    """A turn that the backend did not see through, unless `record` says that it did."""
    ended = record | {"id": turn_id, "items": [], "itemsView": "notLoaded"}
    if record.get("status") != "completed":
        ended |= {"status": "failed", "error": {"message": reason, "codexErrorInfo": "other"}}
    return ended
