"""Thread records, and the small values that belong to each."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from senpid.protocol.envelope import encode
from senpid.server.store.database import Write
from senpid.server.store.paging import Window
from senpid.server.store.text import fold

StateName = Literal["settings", "usage", "goal", "queue", "engine"]
SortColumn = Literal["created", "updated"]


class Facts(Struct, omit_defaults=True):
    originator: str
    version: str
    model: str | None = None
    effort: str | None = None
    preview: str = ""
    name: str | None = None
    forked_from: str | None = None
    thread_source: str | None = None
    git_info: dict[str, str | None] | None = None


class Record(Struct):
    """A row of `threads`. An ephemeral thread has one too, with key 0."""

    key: int
    id: str
    listed: bool
    archived: bool
    created: int
    updated: int
    cwd: str
    facts: Facts


_SELECT = "SELECT key, id, listed, archived, created, updated, cwd, facts FROM threads"
_decode_facts = msgspec.json.Decoder(Facts).decode


def _record(row: Sequence[Any]) -> Record:
    key, thread_id, listed, archived, created, updated, cwd, facts = row
    return Record(key, thread_id, bool(listed), bool(archived), created, updated, cwd, _decode_facts(facts))


def find(link: Connection, thread_id: str) -> Record | None:
    row = link.execute(f"{_SELECT} WHERE id = ?", (thread_id,)).fetchone()
    return _record(row) if row else None


class Filter(NamedTuple):
    condition: str
    values: Sequence[object]
    # It names a few keys. Looking those up beats walking an index in order, which SQLite would prefer.
    by_key: bool = False


def select(
    link: Connection, window: Window, column: SortColumn, archived: bool, filters: Sequence[Filter]
) -> list[Record]:
    """A page of listed threads."""
    plan = " NOT INDEXED" if any(each.by_key for each in filters) else ""
    conditions = "".join(f" AND {each.condition}" for each in filters)
    query = f"{_SELECT}{plan} WHERE listed AND archived = ?{conditions}{window.clause(column, 'key')}"
    values = [archived, *(value for each in filters for value in each.values)]
    return [_record(row) for row in link.execute(query, values)]


def one_of(column: str, values: Sequence[object]) -> Filter:
    return Filter(f"{column} IN ({', '.join('?' * len(values))})", values)


def among(ids: Sequence[str]) -> Filter:
    return Filter(f"key IN (SELECT key FROM threads WHERE {one_of('id', ids).condition})", ids, by_key=True)


def apart_from(ids: Sequence[str]) -> Filter:
    return Filter(f"NOT {one_of('id', ids).condition}", ids)


def titled(term: str) -> Filter:
    return Filter("instr(title, ?)", [fold(term)])


def insert(link: Connection, record: Record) -> int:
    """Add a thread that is not listed yet, and return its key."""
    added = link.execute(
        "INSERT INTO threads VALUES (NULL, ?, 0, 0, ?, ?, ?, '', ?)",
        (record.id, record.created, record.updated, record.cwd, encode(record.facts)),
    )
    return added.lastrowid or 0


def save(record: Record) -> Write:
    title = fold(f"{record.facts.name or ''}\n{record.facts.preview}")
    return (
        "UPDATE threads SET listed = ?, archived = ?, updated = ?, cwd = ?, title = ?, facts = ? WHERE key = ?",
        (record.listed, record.archived, record.updated, record.cwd, title, encode(record.facts), record.key),
    )


def mark_deleted(key: int) -> Write:
    return "UPDATE threads SET id = NULL, listed = 0 WHERE key = ?", (key,)


def load_state(link: Connection, key: int, name: StateName) -> bytes:
    row = link.execute("SELECT value FROM state WHERE thread = ? AND name = ?", (key, name)).fetchone()
    return row[0] if row else b"null"


def save_state(key: int, name: StateName, value: object) -> Write:
    return (
        "INSERT INTO state VALUES (?, ?, ?) ON CONFLICT (thread, name) DO UPDATE SET value = excluded.value",
        (key, name, encode(value)),
    )
