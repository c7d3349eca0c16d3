"""What the threads are doing: the supervisor's overview, and the store for the threads that it does not know."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from senpid.instance import failed_turns
from senpid.instance.paths import Instance
from senpid.jobs import threads
from senpid.jobs.connection import Connection
from senpid.protocol.types import Json

STATES = ("working", "waiting", "failed", "idle")
BUSY = STATES[:2]
_STORED_STATES = {"failed": "failed", "inProgress": "working"}
_CUT = "the backend crashed or hung during this turn"


class Overview:
    """A result of `senpid/overview` or `senpid/watch`, by id. docs/protocol.md describes the members."""

    def __init__(self, instance: Instance, result: Json) -> None:
        self._instance = instance
        self.threads: dict[str, Json] = {thread["id"]: thread for thread in result["threads"]}
        self.approvals: dict[str, Json] = {approval["id"]: approval for approval in result["approvals"]}
        self.backend: str = result["backend"]

    def is_busy(self, thread_id: str) -> bool:
        return self.threads.get(thread_id, {}).get("state") in BUSY

    def ending_of(self, thread_id: str) -> Json:
        return self.threads.get(thread_id, {}).get("ending") or {}

    def approvals_of(self, thread_id: str) -> list[Json]:
        """Its own, and those of its sub-agents."""
        waits_for = self.threads.get(thread_id, {}).get("approvals", ())
        return [approval for each in waits_for if (approval := self.approvals.get(each))]

    def last_turn(self, thread_id: str) -> Json | None:
        """The last that the supervisor saw end, without its items."""
        if not (ending := self.ending_of(thread_id)):
            return None
        error = {"message": ending["message"]} if ending["status"] == "failed" and ending["message"] else None
        return {"id": ending["turn"], "status": ending["status"], "error": error, "items": []}

    def corrected(self, thread_id: str, turn: Json) -> Json:
        """A stored turn, with the ending that the supervisor saw. The store calls a crash an interruption."""
        seen = self.last_turn(thread_id)
        if seen and seen["id"] == turn["id"] and seen["status"] != turn["status"]:
            return turn | {"status": seen["status"], "error": seen["error"]}
        if turn["status"] == "interrupted" and turn["id"] in self._failed_earlier:
            return turn | {"status": "failed", "error": {"message": _CUT}}
        return turn

    @cached_property
    def _failed_earlier(self) -> set[str]:
        return failed_turns.read(self._instance)


def read(connection: Connection, thread_ids: Sequence[str] | None = None) -> Overview:
    """Of those threads, or else of all. It wakes nothing."""
    return Overview(connection.instance, connection.call("senpid/overview", {"threadIds": thread_ids}))


def listed(
    connection: Connection, *, states: Sequence[str] = (), limit: int, folder: str | None = None, search: str | None
) -> Iterator[Json]:
    """Like `threads.listed`, with each thread's `state`. If `states` are given, only the threads in one of them."""
    among = None
    if states and set(states) <= set(BUSY):  # the supervisor knows all of these, so the store need not be searched
        among = [each["id"] for each in read(connection).threads.values() if each["state"] in states]
    found = threads.listed(connection, folder=folder, search=search, limit=None if states else limit, among=among)
    return islice((each for each in _with_states(connection, found) if not states or each["state"] in states), limit)


def _with_states(connection: Connection, found: Iterable[Json]) -> Iterator[Json]:
    while page := list(islice(found, threads.MAX_PAGE)):
        overview = read(connection, [thread["id"] for thread in page])
        unsure = [thread["id"] for thread in page if not _is_current(overview, thread)]
        last_turns = dict(zip(unsure, threads.last_turns(connection, unsure), strict=True))
        for thread in page:
            thread_id = thread["id"]
            if turn := last_turns.get(thread_id):
                state = _STORED_STATES.get(overview.corrected(thread_id, turn)["status"], "idle")
            else:
                state = overview.threads.get(thread_id, {}).get("state", "idle")
            yield thread | {"state": state}


def _is_current(overview: Overview, thread: Json) -> bool:
    """False if the thread has not worked under this supervisor, or another program may have used it since."""
    if overview.is_busy(thread["id"]):
        return True
    return bool(overview.ending_of(thread["id"]) and thread["updatedAt"] <= overview.threads[thread["id"]]["since"])
