"""What a thread has to store and to tell, in that order."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from senpid.protocol.types import Json
from senpid.server.connection import Connection, notify
from senpid.server.store.database import Database, StoreError, Write


class Outbox:
    """Gathers what happens in one pass of the event loop, then commits it and sends it.

    So writes share a transaction, deltas that arrived together share a frame, nothing is held
    back to wait for more, and no client is told that an item is complete before it is stored.
    """

    def __init__(self, database: Database | None, on_failure: Callable[[StoreError], None]) -> None:
        self._database = database  # None for an ephemeral thread
        self._on_failure = on_failure
        self._writes: list[Write] = []
        self._notices: list[tuple[Iterable[Connection], str, Json]] = []
        self._last_delta: Json | None = None
        self._pieces: list[str] = []
        self._scheduled = False

    def store(self, *writes: Write) -> None:
        self._writes += writes
        self._schedule()

    def tell(self, recipients: Iterable[Connection], method: str, params: Json) -> None:
        self._notices.append((recipients, method, params))
        self._last_delta = None
        self._schedule()

    def tell_first(self, recipients: Iterable[Connection], method: str, params: Json, before: str) -> None:
        """Like `tell`, but ahead of the last notification, if that is a `before` not yet sent."""
        self.tell(recipients, method, params)
        if len(self._notices) > 1 and self._notices[-2][1] == before:
            self._notices[-2:] = self._notices[:-3:-1]

    def tell_delta(self, recipients: Iterable[Connection], method: str, params: Json, text: str) -> None:
        """Pass the same `params` object for each delta of one stream."""
        if params is not self._last_delta:
            self._pieces = []
            self.tell(recipients, method, params | {"delta": self._pieces})
            self._last_delta = params
        self._pieces.append(text)

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self.flush)

    def commit(self, *more: Write) -> None:
        """Store what is waiting, and `more`, now. On StoreError none of it is stored."""
        waiting, self._writes = self._writes, []
        if self._database and (waiting or more):
            try:
                self._database.write([*waiting, *more])
            except StoreError as error:
                if waiting:
                    self._notices = [notice for notice in self._notices if notice[1] != "item/completed"]
                    self._on_failure(error)
                raise

    def flush(self) -> None:
        self._scheduled = False
        with suppress(StoreError):  # `on_failure` has been told
            self.commit()
        notices, self._notices, self._last_delta = self._notices, [], None
        for recipients, method, params in notices:
            if "delta" in params:
                params["delta"] = "".join(params["delta"])
            notify(recipients, method, params)
