"""Connections, transactions and the locks that say which process holds a thread.

Writes are short and run on the event loop. In WAL mode with synchronous=NORMAL a commit is a
few write() calls, which a killed process cannot take back; the fsync comes with the checkpoint,
in a worker thread. Reads that can be long run in worker threads too.
"""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from senpid.errors import ConfigError, SenpidError, describe
from senpid.server.ids import new_id
from senpid.server.store import schema
from senpid.server.store.placeholders import Placeholders

T = TypeVar("T")
Write = tuple[str, Sequence[object]]

BUSY_SECONDS = 5.0
MINIMUM_SQLITE = (3, 34)  # for the trigram index
MAX_LOG_PAGES = 8000
_SETUP_LOCK = 0  # thread keys start at 1
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DAMAGE_HINT = "it was left as it is; restore a backup, or move it away to start with no threads"


class StoreError(SenpidError):
    """The store cannot be read or written."""


class Database:
    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < MINIMUM_SQLITE:
            raise ConfigError(
                f"the thread store needs SQLite 3.34 or later, and this Python has {sqlite3.sqlite_version}",
                "install senpid with a Python from uv or conda-forge, which bring their own",
            )
        self.path = path
        self.placeholders = Placeholders(path)
        self.on_write: Callable[[], None] = lambda: None
        self._damage: StoreError | None = None
        self._readers: list[sqlite3.Connection] = []
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite gives its side files the mode of the main one.
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            self._holds = os.open(f"{path}.holds", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.lockf(self._holds, fcntl.LOCK_EX, 1, _SETUP_LOCK)
        except OSError as error:
            raise StoreError(f"cannot open the thread store: {describe(error)}") from None
        with self._explained():
            self._writer = self._connect()
            self._check_format()
            self.identity: str = self._writer.execute("SELECT id FROM installation").fetchone()[0]
        self.release(_SETUP_LOCK)

    def _connect(self) -> sqlite3.Connection:
        link = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        link.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1000; PRAGMA temp_store = MEMORY;"
            # Every checkpoint must be one of ours: see `_checkpoint`.
            "PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 4194304"
        )
        return link

    def _check_format(self) -> None:
        owner, version, tables = self._writer.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if (owner, version, tables) == (0, 0, 0):
            self._writer.executescript("PRAGMA journal_mode = WAL;" + schema.TABLES.format(identity=new_id()))
        elif owner != schema.APPLICATION_ID:
            raise ConfigError(f"{self.path} is not a senpid thread store", _DAMAGE_HINT)
        elif version != schema.VERSION:
            raise ConfigError(
                f"the thread store {self.path} is from a newer senpid: "
                f"it has format {version}, and this version reads format {schema.VERSION}",
                "upgrade senpid",
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _DAMAGE:
                self._damage = StoreError(f"the thread store {self.path} is damaged: {error}", _DAMAGE_HINT)
                raise self._damage from None
            if code == sqlite3.SQLITE_FULL or (code == sqlite3.SQLITE_IOERR and self._disk_is_full()):
                message = f"the disk that holds the thread store {self.path} is full"
                raise StoreError(message, "free some space, then try again") from None
            raise StoreError(f"cannot use the thread store {self.path}: {error}") from None

    def _disk_is_full(self) -> bool:
        return os.fstatvfs(self._holds).f_bavail == 0

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All or nothing. Once damage was seen, nothing more is written."""
        if self._damage:
            raise self._damage.with_traceback(None)
        with self._explained(), self._writer as link:
            link.execute("BEGIN IMMEDIATE")
            yield link
        self.on_write()

    def write(self, writes: Iterable[Write]) -> None:
        with self.transaction() as link:
            for statement, values in writes:
                link.execute(statement, values)

    def read_now(self, reader: Callable[..., T], *arguments: Any) -> T:
        """Run `reader(connection, *arguments)` on the event loop. For reads of a few rows."""
        with self._explained():
            return reader(self._writer, *arguments)

    async def read(self, reader: Callable[..., T], *arguments: Any) -> T:
        """Run `reader(connection, *arguments)` in a worker thread, on one snapshot."""

        def on_snapshot() -> T:
            with self._borrowed() as link, link:
                link.execute("BEGIN")
                return reader(link, *arguments)

        return await asyncio.to_thread(on_snapshot)

    async def checkpoint(self) -> None:
        if not self._damage and await asyncio.to_thread(self._checkpoint) > MAX_LOG_PAGES:
            # The log starts afresh only if no write came during a checkpoint. On the event loop, none can.
            self._checkpoint()

    def _checkpoint(self) -> int:
        """Copy the log into the file, and return the log's length in pages.

        Before SQLite 3.51.3, a write that restarts the log just as a checkpoint begins can corrupt the
        file. An open read rules that out: it either keeps the log from restarting, or, if it needs
        nothing in the log, keeps the checkpoint from copying.
        """
        with self._borrowed() as reader, reader, self._borrowed() as link:
            reader.execute("BEGIN")
            reader.execute("SELECT id FROM installation").fetchall()
            pages: int = link.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()[0][1]
        return pages

    @contextmanager
    def _borrowed(self) -> Iterator[sqlite3.Connection]:
        with self._explained():
            try:
                link = self._readers.pop()
            except IndexError:
                link = self._connect()
            try:
                yield link
            finally:
                self._readers.append(link)

    def hold(self, key: int) -> bool:
        """Claim a thread for this process, until `release` or its death. False if another has it."""
        try:
            fcntl.lockf(self._holds, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, key)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def release(self, key: int) -> None:
        fcntl.lockf(self._holds, fcntl.LOCK_UN, 1, key)

    def held_elsewhere(self, key: int) -> bool:
        """Only for a thread that this process does not hold: asking would release it."""
        if not self.hold(key):
            return True
        self.release(key)
        return False

    def close(self) -> None:
        # The last connection to close copies the log into the file, which must not touch a damaged one.
        if not self._damage:
            with closing(self._writer):
                for link in self._readers:
                    link.close()
