"""Keyset paging: a cursor names a position, so a page costs the same wherever it starts."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from senpid.protocol.types import Json
from senpid.server.errors import bad_cursor

T = TypeVar("T")
Position = tuple[int, int]

DEFAULT_PAGE = 25
MAX_PAGE = 100

_CURSOR = re.compile(r"([a-z]+):(at|past):(\d{1,18}):(\d{1,18})")


def cursor_at(scope: str, position: Position) -> str:
    return f"{scope}:at:{position[0]}:{position[1]}"


def cursor_past(scope: str, position: Position) -> str:
    return f"{scope}:past:{position[0]}:{position[1]}"


class Window(Struct):
    """Which rows of an ordered list were asked for."""

    scope: str
    size: int
    descending: bool
    start: Position | None = None
    inclusive: bool = False

    @classmethod
    def parse(cls, scope: str, cursor: str | None, limit: int | None, direction: str) -> "Window":
        size = DEFAULT_PAGE if limit is None else min(max(limit, 1), MAX_PAGE)
        if cursor is None:
            return cls(scope, size, direction == "desc")
        parts = _CURSOR.fullmatch(cursor)
        if not parts or parts[1] != scope:
            raise bad_cursor(cursor)
        return cls(scope, size, direction == "desc", (int(parts[3]), int(parts[4])), parts[2] == "at")

    def clause(self, first: str, second: str) -> str:
        """The SQL that follows a WHERE. It asks for one row too many, to learn if there are more."""
        order, beyond = ("DESC", "<") if self.descending else ("ASC", ">")
        start = f"AND ({first}, {second}) {beyond}{'=' * self.inclusive} {self.start}" if self.start else ""
        return f" {start} ORDER BY {first} {order}, {second} {order} LIMIT {self.size + 1}"

    def page(self, rows: Sequence[T], position: Callable[[T], Position], show: Callable[[T], Any]) -> Json:
        shown = rows[: self.size]
        return {
            "data": [show(row) for row in shown],
            "nextCursor": cursor_past(self.scope, position(shown[-1])) if len(rows) > self.size else None,
            "backwardsCursor": cursor_at(self.scope, position(shown[0])) if shown else None,
        }
