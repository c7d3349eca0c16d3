"""Turns, items and the model's input. Finished items go from the file to the wire undecoded."""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from senpid.protocol.envelope import encode
from senpid.protocol.types import Json
from senpid.server.params import ItemsView
from senpid.server.store.database import Write
from senpid.server.store.paging import Position, Window
from senpid.server.store.schema import HISTORY
from senpid.server.store.text import fold, message_text

RUNNING = "inProgress"
LAST = 2**62

_TURNS = "SELECT seq, id, status, error, started, completed FROM turns WHERE thread = ?"
_ITEMS = "SELECT turn, seq, started, completed, body FROM items WHERE thread = ?"
# A turn's summary is its first question and its last answer.
_SUMMARY = f"""{_ITEMS} AND turn = ?2 AND seq IN (
    (SELECT min(seq) FROM items WHERE thread = ?1 AND turn = ?2 AND type = 'userMessage'),
    (SELECT max(seq) FROM items WHERE thread = ?1 AND turn = ?2 AND type = 'agentMessage')) ORDER BY seq"""
_NO_METADATA: Json = {"metadata": {"data": [], "nextCursor": None}}  # records that Codex extracts from a turn


class TurnRow(NamedTuple):
    seq: int
    id: str
    status: str
    error: bytes | None
    started: int | None
    completed: int | None

    def to_wire(self, items: Sequence[object] = (), view: ItemsView = "notLoaded") -> Json:
        started, completed = self.started, self.completed
        return {
            "id": self.id,
            "rootTurnId": self.id,
            "items": items,
            "itemsView": view,
            "status": self.status,
            "error": Raw(self.error) if self.error else None,
            "startedAt": started and started // 1000,
            "completedAt": completed and completed // 1000,
            "durationMs": max(completed - started, 0) if started and completed else None,
        }


class ItemKey(NamedTuple):
    thread: int
    turn: int
    seq: int


def save_turn(thread: int, turn: TurnRow) -> Write:
    return "REPLACE INTO turns VALUES (?, ?, ?, ?, ?, ?, ?)", (thread, *turn)


def save_item(key: ItemKey, item: Json, body: bytes) -> list[Write]:
    """Store an item, whose encoding is `body`, in place of any earlier state of it."""
    row = (*key, item["id"], item["type"], item["startedAtMs"], item["completedAtMs"], body)
    writes: list[Write] = [("REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)]
    if item["completedAtMs"] and (text := message_text(item)):
        writes.append(("INSERT INTO messages VALUES (NULL, ?, ?, ?, 0, ?, ?)", (*key, len(text), fold(text))))
    return writes


def add_fragment(key: ItemKey, field: str, text: str) -> Write:
    return "INSERT INTO fragments VALUES (?, ?, ?, ?, ?)", (*key, field, text)


def drop_fragments(key: ItemKey) -> Write:
    return "DELETE FROM fragments WHERE thread = ? AND turn = ? AND seq = ?", key


def add_context(thread: int, turn: int, entries: Sequence[object], restart: bool) -> Write:
    return "INSERT INTO context VALUES (?, ?, ?, ?)", (thread, turn, restart, encode(entries))


def load_context(link: Connection, thread: int, last_turn: int) -> list[bytes]:
    """The JSON arrays that make up the model's input, since the last compaction."""
    arrays = []
    query = "SELECT restart, entries FROM context WHERE thread = ? AND turn <= ? ORDER BY rowid DESC"
    rows = link.execute(query, (thread, last_turn))
    for restart, entries in rows:
        arrays.append(entries)
        if restart:
            break
    rows.close()
    return arrays[::-1]


def last_turn(link: Connection, thread: int) -> TurnRow | None:
    row = link.execute(f"{_TURNS} ORDER BY seq DESC LIMIT 1", (thread,)).fetchone()
    return TurnRow(*row) if row else None


def find_turn(link: Connection, thread: int, turn_id: str) -> TurnRow | None:
    row = link.execute(f"{_TURNS} AND id = ?", (thread, turn_id)).fetchone()
    return TurnRow(*row) if row else None


def id_of_turn(link: Connection, thread: int, seq: int) -> str | None:
    row = link.execute(f"{_TURNS} AND seq = ?", (thread, seq)).fetchone()
    return TurnRow(*row).id if row else None


def drop_turns_after(thread: int, last: int) -> list[Write]:
    where = {table: f"thread = ? AND {'seq' if table == 'turns' else 'turn'} > ?" for table in HISTORY}
    return [(f"DELETE FROM {table} WHERE {condition}", (thread, last)) for table, condition in where.items()]


def find_item(link: Connection, thread: int, turn: int, item_id: str) -> Position | None:
    query = "SELECT turn, seq FROM items WHERE thread = ? AND turn = ? AND id = ?"
    position: Position | None = link.execute(query, (thread, turn, item_id)).fetchone()
    return position


def last_item(link: Connection, thread: int) -> Position | None:
    query = "SELECT turn, seq FROM items WHERE thread = ? ORDER BY turn DESC, seq DESC LIMIT 1"
    position: Position | None = link.execute(query, (thread,)).fetchone()
    return position


def _with_streamed_text(item: Json, streamed: dict[str, str]) -> Json:
    """An unfinished item, with what was streamed into each of its fields."""
    return item | {field: [text] if item[field] == [] else text for field, text in streamed.items()}


def _as_cut(item: Json) -> Json:
    return item | {"status": "failed"} if item.get("status") == RUNNING else item


def _rebuilt(link: Connection, key: ItemKey, body: bytes) -> Json:
    pieces: dict[str, list[str]] = {}
    query = "SELECT field, text FROM fragments WHERE thread = ? AND turn = ? AND seq = ? ORDER BY rowid"
    for field, text in link.execute(query, key):
        pieces.setdefault(field, []).append(text)
    return _with_streamed_text(msgspec.json.decode(body), {f: "".join(texts) for f, texts in pieces.items()})


def settle(link: Connection, thread: int, turn: TurnRow) -> list[Write]:
    """The writes that close a turn which its process never finished."""
    writes = [save_turn(thread, turn._replace(status="interrupted"))]
    for _, seq, started, _, body in link.execute(f"{_ITEMS} AND turn = ? AND completed IS NULL", (thread, turn.seq)):
        key = ItemKey(thread, turn.seq, seq)
        item = _as_cut(_rebuilt(link, key, body)) | {"completedAtMs": started}
        writes += [*save_item(key, item, encode(item)), drop_fragments(key)]
    return writes


class History(NamedTuple):
    """Reads one thread. A turn stored as running was cut, unless it is `live_from` or later."""

    thread: int
    live_from: int
    in_background: frozenset[str] = frozenset()  # the items that go on after their turn

    def _item(self, link: Connection, row: Sequence[Any]) -> Raw | Json:
        turn, seq, _, completed, body = row
        if completed:
            return Raw(body)
        item = _rebuilt(link, ItemKey(self.thread, turn, seq), body)
        return item if turn >= self.live_from or item["id"] in self.in_background else _as_cut(item)

    def _turn(self, link: Connection, row: Sequence[Any], view: ItemsView) -> Json:
        turn = TurnRow(*row)
        if turn.status == RUNNING and turn.seq < self.live_from:
            turn = turn._replace(status="interrupted")
        return turn.to_wire(() if view == "notLoaded" else list(self._items(link, turn.seq, view)), view)

    def _items(self, link: Connection, turn: int, view: ItemsView) -> Iterator[Raw | Json]:
        query = _SUMMARY if view == "summary" else f"{_ITEMS} AND turn = ? ORDER BY seq"
        return (self._item(link, row) for row in link.execute(query, (self.thread, turn)))

    def turns(self, link: Connection, first: int, last: int) -> Iterator[tuple[Json, Iterator[Raw | Json]]]:
        """Each turn without its items, and those one at a time: together they can be very large."""
        rows = link.execute(f"{_TURNS} AND seq BETWEEN ? AND ? ORDER BY seq", (self.thread, first, last))
        for row in rows.fetchall():
            yield self._turn(link, row, "notLoaded"), self._items(link, row[0], "full")

    def turns_page(self, link: Connection, window: Window, view: ItemsView) -> Json:
        rows = link.execute(_TURNS + window.clause("thread", "seq"), (self.thread,)).fetchall()
        more = _NO_METADATA if view == "summary" else {}
        return window.page(rows, lambda row: (self.thread, row[0]), lambda row: self._turn(link, row, view) | more)

    def items_page(self, link: Connection, window: Window, turn: int | None) -> Json:
        def entry(row: Sequence[Any]) -> Json:
            turn_id, item = id_of_turn(link, self.thread, row[0]), self._item(link, row)
            return {"turnId": turn_id, "item": item, "startedAtMs": row[2], "completedAtMs": row[3]}

        within = "" if turn is None else f" AND turn = {turn}"
        rows = link.execute(_ITEMS + within + window.clause("turn", "seq"), (self.thread,)).fetchall()
        return window.page(rows, lambda row: (row[0], row[1]), entry)
