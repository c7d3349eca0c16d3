"""Listing threads, finding the one that a word means, and reading its history. None of this loads a thread."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from senpid import worktrees
from senpid.errors import SenpidError, UsageError
from senpid.jobs.connection import Connection, RequestFailed
from senpid.protocol.types import Json

LAST = "last"
_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_END_OF_ID = re.compile(r"[0-9a-f-]+", re.IGNORECASE)
_RANDOM_ENOUGH = 8  # two of 50,000 threads share a given end this long once in 85,000 times
MAX_PAGE = 100  # the backends' limit, for a page and for the folders in a filter
_FIRST_TURNS = 5
_CANDIDATES = 8
_LISTING = {
    "sortKey": "updated_at",
    "sourceKinds": ["cli", "vscode", "exec", "appServer"],  # Codex's default leaves out the threads of scripts
    "modelProviders": [],  # all
    "useStateDbOnly": True,  # or Codex reads every thread's file
}


def working_folder(stated: str | None = None) -> str:
    """A folder, by default the current one, as a thread has it: absolute, with no links."""
    try:
        folder = os.path.realpath(
            stated if stated and os.path.isabs(stated) else os.path.join(os.getcwd(), stated or "")
        )
    except FileNotFoundError:
        raise UsageError("the current folder has been deleted", "change to one that exists") from None
    if not os.path.isdir(folder):
        raise UsageError(f"{stated} is not a folder")
    return checked_path(folder)


def checked_path(path: str) -> str:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise UsageError(f"the path {path} is not UTF-8, which the protocol needs", "rename it") from None
    return path


def title_of(thread: Json) -> str:
    return " ".join((thread.get("name") or thread.get("preview") or "")[:1000].split())[:60]


def listed(
    connection: Connection,
    *,
    folder: str | None = None,
    search: str | None = None,
    limit: int | None = None,
    among: Sequence[str] | None = None,
) -> Iterator[Json]:
    """Threads, the latest first. Those of a folder include the jobs that were given a worktree from it.

    `among` has ids. It only spares the backend a search, and others can still be listed.
    """
    if among is not None and not among:
        return iter(())
    params = _LISTING | {"searchTerm": search, "limit": min(limit or MAX_PAGE, MAX_PAGE)}
    if folder:
        params["cwd"] = [folder, *worktrees.folders_like(connection.instance, folder)][:MAX_PAGE]
    if among and len(among) <= MAX_PAGE:
        params["includedThreadIds"] = among
    return islice(_pages(connection, "thread/list", params, MAX_PAGE), limit)


def last_turns(connection: Connection, thread_ids: Sequence[str]) -> list[Json | None]:
    """The last turn of each, without its items; None if it has none, or the backend cannot say."""
    latest = {"limit": 1, "sortDirection": "desc", "itemsView": "notLoaded"}
    replies = connection.call_each("thread/turns/list", [latest | {"threadId": each} for each in thread_ids])
    return [next(iter((reply.get("result") or {}).get("data", ())), None) for reply in replies]


def turns_of(connection: Connection, thread_id: str, *, backwards: bool = False) -> Iterator[Json]:
    """Each turn with its items, by default the oldest first. The first page is small, so that it comes at once."""
    order = {"sortDirection": "desc", "limit": 1} if backwards else {"sortDirection": "asc", "limit": _FIRST_TURNS}
    params = {"threadId": thread_id, "itemsView": "full"} | order
    try:
        yield from _pages(connection, "thread/turns/list", params, _FIRST_TURNS if backwards else MAX_PAGE)
    except RequestFailed as failure:
        if "before first user message" not in failure.message:  # Codex's answer for a thread with no turn
            raise


def _pages(connection: Connection, method: str, params: Json, later_limit: int) -> Iterator[Json]:
    while True:
        page = connection.query(method, params)
        yield from page["data"]
        if not page.get("nextCursor"):
            return
        params = params | {"cursor": page["nextCursor"], "limit": later_limit}


def is_id(word: str) -> bool:
    return bool(_ID.fullmatch(word))


def find(connection: Connection, word: str, folder: str | None = None) -> Json:
    """The thread that a THREAD argument means: an id, `last` for the latest of `folder`, a name, or the end of an id.

    Raises an error that lists the candidates. `folder` is the current one by default.
    """
    if word == LAST:
        return latest(connection, folder or working_folder())
    found = _with_id(connection, word.lower()) if is_id(word) else _with_name_or_end(connection, word)
    if len(found) > 1:
        raise _listing_error(connection, f"{len(found)} threads match {word!r}", "give the id of one", found)
    if not word.strip():
        raise _listing_error(connection, "THREAD is missing", "the latest are", [], UsageError)
    if not found:
        similar = list(listed(connection, search=word, limit=_CANDIDATES))
        advice = "these have it in their title" if similar else "the latest are"
        raise _listing_error(connection, f"no thread has the id, end of an id or name {word!r}", advice, similar)
    return found[0]


def latest(connection: Connection, folder: str | None) -> Json:
    for thread in listed(connection, folder=folder, limit=1):
        return thread
    raise _listing_error(connection, f"there is no thread in {folder or 'any folder'}", "the latest elsewhere are", [])


def _with_id(connection: Connection, thread_id: str) -> list[Json]:
    try:
        return [connection.query("thread/read", {"threadId": thread_id})["thread"]]
    except RequestFailed as failure:
        if not failure.message.startswith("thread not loaded"):  # the backends' words for an unknown id
            raise
    return []


def _with_name_or_end(connection: Connection, word: str) -> list[Json]:
    if not word.strip():
        return []
    if not _END_OF_ID.fullmatch(word):
        return [thread for thread in listed(connection, search=word) if thread.get("name") == word]
    end, named, ending = word.lower(), [], {}
    for thread in listed(connection):
        if thread.get("name") == word:
            named.append(thread)
        elif thread["id"].endswith(end):
            ending[thread["id"]] = thread
            if len(end) >= _RANDOM_ENOUGH:
                return named or [thread]
    if named:
        return named
    # Sub-agents, and threads with no turn yet, are loaded without being listed.
    loaded = connection.query("thread/loaded/list", {})["data"]
    others = [thread_id for thread_id in loaded if thread_id.endswith(end) and thread_id not in ending]
    return [*ending.values(), *(thread for thread_id in others for thread in _with_id(connection, thread_id))]


def _listing_error(
    connection: Connection, message: str, advice: str, candidates: list[Json], kind: type[SenpidError] = SenpidError
) -> SenpidError:
    candidates = candidates or list(listed(connection, limit=_CANDIDATES))
    if not candidates:
        return kind(message, f"{connection.instance.command('threads')} lists none at all")
    rows = [f"  {thread['id']}  {thread['cwd']}  {title_of(thread)}" for thread in candidates[:_CANDIDATES]]
    return kind(message, "\n".join([f"{advice}:", *rows, f"{connection.instance.command('threads')} lists more"]))
