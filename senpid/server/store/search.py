"""Literal, case-blind search of messages.

The trigram index only narrows down the candidates; `instr` decides. So a message that is not
indexed, because it is new or very long, is still found.
"""

from collections.abc import Iterator
from itertools import islice
from sqlite3 import Connection

import msgspec

from senpid.protocol.types import Json
from senpid.server.store import threads
from senpid.server.store.paging import Position, Window, cursor_at
from senpid.server.store.text import fold, message_text

# A term with more candidates than this is common, and a walk in list order soon fills a page.
MAX_CANDIDATES = 2000
MAX_TRIGRAMS = 32
SNIPPET_BEFORE, SNIPPET_AFTER = 48, 96
_TURN_SHIFT = 24  # a cursor packs a turn and an item into one number

_MATCHES = """
SELECT turn, messages.seq, turns.id, items.id, body
FROM messages JOIN items USING (thread, turn, seq)
JOIN turns ON turns.thread = messages.thread AND turns.seq = messages.turn
WHERE messages.thread = ? AND (turn, messages.seq) >= (?, ?) AND instr(folded, ?)
ORDER BY turn, messages.seq"""


def _mentioning(link: Connection, term: str) -> threads.Filter:
    trigrams = [term[at : at + 3] for at in range(len(term) - 2)][:MAX_TRIGRAMS]
    query = " ".join('"' + trigram.replace('"', '""') + '"' for trigram in trigrams)
    candidates = f"SELECT rowid FROM trigrams WHERE trigrams MATCH ? LIMIT {MAX_CANDIDATES}"
    if not query or link.execute(f"SELECT count(*) FROM ({candidates})", (query,)).fetchone()[0] == MAX_CANDIDATES:
        mentions = "EXISTS (SELECT 1 FROM messages WHERE thread = threads.key AND instr(folded, ?))"
        return threads.Filter(mentions, [term])
    found = "SELECT thread FROM messages WHERE instr(folded, ?) AND"
    keys = f"{found} key IN ({candidates}) UNION ALL {found} NOT indexed"
    return threads.Filter(f"key IN ({keys})", [term, query, term], by_key=True)


def _occurrences(link: Connection, thread: int, term: str, start: Position) -> Iterator[tuple[Position, Json]]:
    first = divmod(start[0], 1 << _TURN_SHIFT)
    for turn, seq, turn_id, item_id, body in link.execute(_MATCHES, (thread, *first, term)):
        text = message_text(msgspec.json.decode(body))
        folded = fold(text)
        at = folded.find(term, start[1] if (turn, seq) == first else 0)
        while at >= 0:
            where = {"turnId": turn_id, "itemId": item_id, "turnCursor": cursor_at("turns", (thread, turn))}
            yield ((turn << _TURN_SHIFT) + seq, at), where | _snippet(text, at, at + len(term))
            at = folded.find(term, at + len(term))


def _snippet(text: str, start: int, end: int) -> Json:
    left, right = max(start - SNIPPET_BEFORE, 0), end + SNIPPET_AFTER
    before = ("... " if left else "") + text[left:start]
    after = text[end:right] + (" ..." if right < len(text) else "")
    offset = _utf16_length(before)
    return {
        "snippet": before + text[start:end] + after,
        "snippetMatchRange": {"start": offset, "end": offset + _utf16_length(text[start:end])},
    }


def _utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def find_threads(
    link: Connection, window: Window, column: threads.SortColumn, archived: bool, term: str
) -> list[tuple[threads.Record, str]]:
    """A page of the threads that mention `term`, each with a snippet."""
    term = fold(term)
    records = threads.select(link, window, column, archived, [_mentioning(link, term)])
    return [(record, next(_occurrences(link, record.key, term, (0, 0)))[1]["snippet"]) for record in records]


def find_occurrences(link: Connection, thread: int, window: Window, term: str) -> Json:
    found = list(islice(_occurrences(link, thread, fold(term), window.start or (0, 0)), window.size + 1))
    return {
        "data": [occurrence for _, occurrence in found[: window.size]],
        "nextCursor": cursor_at(window.scope, found[-1][0]) if len(found) > window.size else None,
    }
