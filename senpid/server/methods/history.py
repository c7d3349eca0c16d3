"""Reading, listing and searching, none of which loads a thread."""

import os

from senpid.protocol.types import Json
from senpid.server import params, wire
from senpid.server.connection import Call, Outcome
from senpid.server.errors import refusal
from senpid.server.loaded import Threads
from senpid.server.replies import ThreadReply
from senpid.server.settings import PROVIDER
from senpid.server.store import history, search, threads
from senpid.server.store.database import Database
from senpid.server.store.paging import Position, Window
from senpid.server.store.threads import Record, SortColumn

_NOTHING: Json = {"data": [], "nextCursor": None, "backwardsCursor": None}


class HistoryMethods:
    def __init__(self, threads: Threads, database: Database) -> None:
        self._threads, self._database = threads, database

    def _record(self, thread_id: str, needs_history: str | None) -> Record:
        record = self._threads.find(thread_id)
        if record is None:
            raise refusal(f"thread not loaded: {thread_id}")
        if needs_history and not record.key:
            raise refusal(f"ephemeral threads do not support {needs_history}")
        return record

    def read(self, call: Call, request: params.ThreadRead) -> Outcome:
        record = self._record(request.thread_id, "includeTurns" if request.include_turns else None)
        loaded = self._threads.loaded.get(record.id)
        thread = loaded.to_wire() if loaded else self._threads.describe(record)

        async def with_turns() -> bytearray:
            reply = ThreadReply(call.id)
            await self._database.read(reply.add_turns, self._threads.history(record))
            return reply.finish(thread, {})

        return with_turns() if request.include_turns else {"thread": thread}

    def list_loaded(self, call: Call, request: params.Paged) -> Json:
        ids = sorted(thread_id for thread_id in self._threads.loaded if thread_id > (request.cursor or ""))
        size = len(ids) if request.limit is None else max(request.limit, 1)
        return {"data": ids[:size], "nextCursor": ids[size - 1] if len(ids) > size else None}

    async def list_turns(self, call: Call, request: params.TurnsList) -> Json:
        reader = self._threads.history(self._record(request.thread_id, call.method))
        return await self._database.read(reader.turns_page, turns_window(request), request.items_view or "summary")

    async def list_items(self, call: Call, request: params.ItemsList) -> Json:
        database, cursor = self._database, request.cursor
        record = self._record(request.thread_id, call.method)
        reader = self._threads.history(record)
        opaque = cursor if isinstance(cursor, str) else None
        window = Window.parse("items", opaque, request.limit, request.sort_direction or "asc")
        turn = await database.read(history.find_turn, record.key, request.turn_id) if request.turn_id else None
        if isinstance(cursor, params.ItemAnchor):
            window.start = database.read_now(history.find_item, record.key, turn.seq, cursor.item_id) if turn else None
            if window.start is None:
                raise refusal("an item cursor must name an item of the turn in `turnId`")
        if request.turn_id and turn is None:
            return _NOTHING
        return await database.read(reader.items_page, window, turn.seq if turn else None)

    def list_threads(self, call: Call, request: params.ThreadList) -> Outcome:
        window, column = _order(request)
        # No thread here has a section, a project, a parent or another provider.
        related = (request.parent_thread_id, request.ancestor_thread_id, request.attached_to_thread_id)
        other_providers = request.model_providers and PROVIDER not in request.model_providers
        if request.section_id or request.project_id or any(related) or other_providers or _other_sources(request):
            return _NOTHING
        query = (window, column, bool(request.archived), _filters(request))

        def page(records: list[Record]) -> Json:
            return window.page(records, lambda record: _position(record, column), self._threads.describe)

        async def scanned() -> Json:
            return page(await self._database.read(threads.select, *query))

        return scanned() if query[-1] else page(self._database.read_now(threads.select, *query))

    async def search_threads(self, call: Call, request: params.ThreadSearch) -> Json:
        term = _term(call, request.search_term).strip()
        window, column = _order(request)
        if _other_sources(request):
            return _NOTHING
        found = await self._database.read(search.find_threads, window, column, bool(request.archived), term)
        return window.page(
            found,
            lambda hit: _position(hit[0], column),
            lambda hit: {"thread": self._threads.describe(hit[0]), "snippet": hit[1]},
        )

    async def search_occurrences(self, call: Call, request: params.SearchOccurrences) -> Json:
        term = _term(call, request.search_term)
        record = self._record(request.thread_id, call.method)
        window = Window.parse("occurrences", request.cursor, request.limit, "asc")
        return await self._database.read(search.find_occurrences, record.key, window, term)


def turns_window(page: params.TurnsPage) -> Window:
    return Window.parse("turns", page.cursor, page.limit, page.sort_direction or "desc")


def _order(request: params.ThreadsPage) -> tuple[Window, SortColumn]:
    column: SortColumn = "updated" if request.sort_key in ("updated_at", "recency_at") else "created"
    return Window.parse(column, request.cursor, request.limit, request.sort_direction or "desc"), column


def _position(record: Record, column: SortColumn) -> Position:
    return getattr(record, column), record.key


def _other_sources(request: params.ThreadsPage) -> bool:
    return bool(request.source_kinds) and wire.SOURCE not in (request.source_kinds or ())


def _filters(request: params.ThreadList) -> list[threads.Filter]:
    filters = []
    if request.cwd is not None:
        folders = [request.cwd] if isinstance(request.cwd, str) else request.cwd
        filters.append(threads.one_of("cwd", [os.path.abspath(folder) for folder in folders]))
    if request.included_thread_ids is not None:
        filters.append(threads.among(request.included_thread_ids))
    if request.excluded_thread_ids:
        filters.append(threads.apart_from(request.excluded_thread_ids))
    if request.search_term:
        filters.append(threads.titled(request.search_term))
    return filters


def _term(call: Call, term: str) -> str:
    if not term.strip():
        raise refusal(f"{call.method} requires a non-empty searchTerm")
    return term
