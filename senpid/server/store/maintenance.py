"""Work on the store that can be long. It goes in short transactions, and lets requests in between."""

import asyncio
import logging
import time
from collections.abc import Callable
from itertools import accumulate
from sqlite3 import Connection

from senpid.server.store import threads
from senpid.server.store.database import Database, StoreError
from senpid.server.store.schema import HISTORY

log = logging.getLogger(__name__)

DELAY_SECONDS = 1.0
MAX_UNUSED_THREADS = 1000
MAX_INDEXED_CHARACTERS = 64 * 1024  # of one message, and of one step
STEP_ROWS = 32
HEAVY_STEP_SECONDS = 0.002

_UNUSED = f"""SELECT key FROM threads WHERE NOT listed AND id NOT NULL
    ORDER BY key DESC LIMIT -1 OFFSET {MAX_UNUSED_THREADS}"""
_DELETED = "SELECT key FROM threads WHERE id IS NULL"
_UNINDEXED = f"SELECT key, size FROM messages WHERE NOT indexed AND size <= {MAX_INDEXED_CHARACTERS} LIMIT 200"


def _rows(link: Connection, query: str, *values: object) -> list[tuple[int, ...]]:
    return link.execute(query, values).fetchall()


async def _step(database: Database, statement: str, *values: object) -> None:
    """After a step that wrote much, sync in a worker, so that the log stays short."""
    began = time.monotonic()
    database.write([(statement, values)])
    await (database.checkpoint() if time.monotonic() - began > HEAVY_STEP_SECONDS else asyncio.sleep(0))


class Maintenance:
    """A second after a write: index new messages, drop abandoned threads, sync to the disk.

    Nothing is scheduled while nothing is written.
    """

    def __init__(self, database: Database, is_loaded: Callable[[int], bool]) -> None:
        self._database = database
        self._is_loaded = is_loaded
        self._task: asyncio.Task[None] | None = None
        self._due = False
        database.on_write = self._schedule

    def _schedule(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._run())
        self._due = True

    async def _run(self) -> None:
        try:
            while self._due:
                await asyncio.sleep(DELAY_SECONDS)
                self._due = False  # now, so that a write during this pass gets another
                try:
                    await self._index_messages()
                    await self._drop_abandoned()
                finally:
                    await self._database.checkpoint()
        except StoreError as error:
            log.warning("%s", error)
        finally:
            self._task = None

    async def _index_messages(self) -> None:
        while waiting := await self._database.read(_rows, _UNINDEXED):
            totals = accumulate(size for _, size in waiting)
            keys = [key for (key, _), total in zip(waiting, totals, strict=True) if total <= MAX_INDEXED_CHARACTERS]
            condition, values, _ = threads.one_of("key", keys)
            self._database.write([(f"UPDATE messages SET indexed = 1 WHERE NOT indexed AND {condition}", values)])

    async def _drop_abandoned(self) -> None:
        database = self._database
        for (key,) in await database.read(_rows, _UNUSED):
            if not self._is_loaded(key) and not database.held_elsewhere(key):
                await _step(database, "UPDATE threads SET id = NULL WHERE key = ? AND NOT listed", key)
        for (key,) in await database.read(_rows, _DELETED):
            await erase(database, key)

    def stop(self) -> None:
        self._database.on_write = lambda: None
        if self._task:
            self._task.cancel()


async def erase(database: Database, key: int) -> None:
    """Remove the rows of a thread that is marked as deleted."""
    for table in (*HISTORY, "state"):
        row = "thread, seq" if table == "turns" else "rowid"
        some = f"SELECT {row} FROM {table} WHERE thread = ? LIMIT {STEP_ROWS}"
        while database.read_now(_rows, some, key):
            await _step(database, f"DELETE FROM {table} WHERE ({row}) IN ({some})", key)
    database.write([("DELETE FROM threads WHERE key = ?", (key,))])


async def copy_history(database: Database, source: int, target: int, last_turn: int) -> None:
    for table, columns in HISTORY.items():
        row, turn = ("seq", "seq") if table == "turns" else ("rowid", "turn")
        wanted = f"SELECT {row} FROM {table} WHERE thread = ? AND {turn} <= ? ORDER BY {row}"
        rows = [number for (number,) in await database.read(_rows, wanted, source, last_turn)]
        for at in range(0, len(rows), STEP_ROWS):
            condition, values, _ = threads.one_of(row, rows[at : at + STEP_ROWS])
            copy = f"SELECT ?, {columns} FROM {table} WHERE thread = ? AND {condition} ORDER BY {row}"
            await _step(database, f"INSERT INTO {table} (thread, {columns}) {copy}", target, source, *values)
