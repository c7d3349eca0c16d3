"""Pages of a short list that is in memory."""

from collections.abc import Sequence

from senpid.protocol.types import Json
from senpid.server import params
from senpid.server.errors import bad_cursor


def page(entries: Sequence[object], request: params.Paged) -> Json:
    cursor = request.cursor or "0"
    if not (cursor.isascii() and cursor.isdigit()) or int(cursor) > len(entries):
        raise bad_cursor(cursor)
    end = len(entries) if request.limit is None else int(cursor) + max(request.limit, 1)
    return {"data": entries[int(cursor) : end], "nextCursor": str(end) if end < len(entries) else None}
