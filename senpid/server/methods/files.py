"""File search: at once, or as a session whose results come as notifications."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from senpid.protocol.errors import RpcError
from senpid.protocol.types import Json
from senpid.server import params
from senpid.server.connection import Call, Clients, Connection, notify
from senpid.server.errors import refusal
from senpid.server.tasks import Tasks

if TYPE_CHECKING:
    from senpid.server.file_search import FileSearch

MAX_SESSIONS = 1024


@dataclass
class _Session:
    owner: Connection
    roots: list[str]
    query: str = ""
    searching: bool = False


class FileMethods:
    def __init__(self, clients: Clients, tasks: Tasks) -> None:
        self._clients, self._tasks = clients, tasks
        self._sessions: dict[str, _Session] = {}

    @functools.cached_property
    def _search(self) -> "FileSearch":
        from senpid.server.file_search import FileSearch

        return FileSearch()

    def forget(self, client: Connection) -> None:
        self._sessions = {key: each for key, each in self._sessions.items() if each.owner is not client}

    def close(self) -> None:
        if "_search" in vars(self):
            self._search.close()

    async def search(self, call: Call, request: params.FileSearch) -> Json:
        return {"files": await self._search.search(request.query, request.roots)}

    async def _report(self, session_id: str, session: _Session) -> None:
        """Queries that were overtaken while a search ran are skipped."""
        searched = None
        try:
            while session.query != searched and self._sessions.get(session_id) is session:
                searched = session.query
                try:
                    files = await self._search.search(searched, session.roots)
                except RpcError as error:
                    notify([session.owner], "warning", {"threadId": None, "message": error.message})
                    files = []
                if session.query == searched and self._sessions.get(session_id) is session:
                    found = {"sessionId": session_id, "query": searched, "files": files}
                    notify(self._clients, "fuzzyFileSearch/sessionUpdated", found)
                    notify(self._clients, "fuzzyFileSearch/sessionCompleted", {"sessionId": session_id})
                if not session.query:
                    await self._search.prepare(session.roots)
        finally:
            session.searching = False

    def _refresh(self, session_id: str, session: _Session) -> Json:
        if not session.searching:
            session.searching = True
            self._tasks.spawn(self._report(session_id, session))
        return {}

    def start_session(self, call: Call, request: params.SessionStart) -> Json:
        sessions = self._sessions
        if not request.session_id:
            raise refusal("sessionId must not be empty")
        if len(sessions) >= MAX_SESSIONS and request.session_id not in sessions:
            raise refusal(f"{MAX_SESSIONS} file search sessions are open; stop one first")
        session = sessions[request.session_id] = _Session(call.client, request.roots)
        return self._refresh(request.session_id, session)

    def update_session(self, call: Call, request: params.SessionUpdate) -> Json:
        session = self._sessions.get(request.session_id)
        if session is None:
            raise refusal(f"fuzzy file search session not found: {request.session_id}")
        session.query = request.query
        return self._refresh(request.session_id, session)

    def stop_session(self, call: Call, request: params.OfSession) -> Json:
        self._sessions.pop(request.session_id, None)
        return {}
