"""File search: at once, or as a session whose results come as notifications."""

from dataclasses import dataclass

from senpid.protocol.envelope import Json
from senpid.protocol.errors import RpcError
from senpid.server import params
from senpid.server.connection import Call, Connection, notify
from senpid.server.errors import refusal

MAX_SESSIONS = 1024


@dataclass
class Session:
    owner: Connection
    roots: list[str]
    query: str = ""
    searching: bool = False


async def search(call: Call, request: params.FileSearch) -> Json:
    return {"files": await call.app.file_search.search(request.query, request.roots)}


async def _report(call: Call, session_id: str, session: Session) -> None:
    """Queries that were overtaken while a search ran are skipped."""
    app, searched = call.app, None
    try:
        while session.query != searched and app.search_sessions.get(session_id) is session:
            searched = session.query
            try:
                files = await app.file_search.search(searched, session.roots)
            except RpcError as error:
                notify([session.owner], "warning", {"threadId": None, "message": error.message})
                files = []
            if session.query == searched and app.search_sessions.get(session_id) is session:
                found = {"sessionId": session_id, "query": searched, "files": files}
                notify(app.clients, "fuzzyFileSearch/sessionUpdated", found)
                notify(app.clients, "fuzzyFileSearch/sessionCompleted", {"sessionId": session_id})
    finally:
        session.searching = False


def _refresh(call: Call, session_id: str, session: Session) -> Json:
    if not session.searching:
        session.searching = True
        call.app.spawn(_report(call, session_id, session))
    return {}


def start_session(call: Call, request: params.SessionStart) -> Json:
    sessions = call.app.search_sessions
    if not request.session_id:
        raise refusal("sessionId must not be empty")
    if len(sessions) >= MAX_SESSIONS and request.session_id not in sessions:
        raise refusal(f"{MAX_SESSIONS} file search sessions are open; stop one first")
    session = sessions[request.session_id] = Session(call.client, request.roots)
    return _refresh(call, request.session_id, session)


def update_session(call: Call, request: params.SessionUpdate) -> Json:
    session = call.app.search_sessions.get(request.session_id)
    if session is None:
        raise refusal(f"fuzzy file search session not found: {request.session_id}")
    session.query = request.query
    return _refresh(call, request.session_id, session)


def stop_session(call: Call, request: params.OfSession) -> Json:
    call.app.search_sessions.pop(request.session_id, None)
    return {}
