"""A thread's transcript as it grows, without subscribing to the thread, which would load it.

It has two sources: the store, and the items that the supervisor passes to a watcher. The watch begins before the
store is read, so nothing falls between them, and an item that comes from both is told once. The supervisor can
miss items, as when a turn's only client dies, so the store is read again after each turn and each reconnection.
That waits until the backend is running anyway.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile

from senpid.jobs import inbox, threads
from senpid.jobs.connection import Connection, Disconnected, RequestFailed
from senpid.jobs.transcript import Block, Detail, closing, ending, opening
from senpid.jobs.watch import ITEM, REMOVED, STOPPED, Watch, supervisors
from senpid.protocol.types import Json

Tell = Callable[[list[Block]], object]


def follow(
    first: Connection,
    thread_id: str,
    detail: Detail,
    tell: Tell,
    reader: int | None,
    *,
    latest: int | None = None,
) -> None:
    """Tell the stored turns, or the `latest` of them, and then all that happens. Returns if the thread is deleted."""
    instance, transcript, is_stopped = first.instance, _Transcript(thread_id, detail, latest, tell), False

    def absent(state: str, problem: str | None) -> None:
        nonlocal is_stopped
        if state == STOPPED and not is_stopped:
            is_stopped = True
            tell([Block("note", f"({problem or f'instance {instance.name} has stopped'}; waiting for it)")])

    for connection in chain([first], supervisors(instance, absent, reader, again=True)):
        with connection, suppress(Disconnected):
            watch, is_stopped, is_behind = Watch(connection, [thread_id]), False, True
            while True:
                with suppress(Disconnected):  # what came before the end is still to be heard
                    is_behind = is_behind and not transcript.catch_up(watch)
                transcript.tell_state(watch)
                ended = watch.ending_of(thread_id).get("turn")
                method, params = watch.hear(reader)
                if method == ITEM:
                    transcript.tell_item(params["turn"], params["item"], done=params["done"])
                elif method in REMOVED and params["threadId"] == thread_id:
                    tell([Block("note", f"(the thread was {method.partition('/')[2]})")])
                    return
                is_behind |= watch.ending_of(thread_id).get("turn") != ended


class _Transcript:
    """Knows what has been told, and tells what has not."""

    def __init__(self, thread_id: str, detail: Detail, latest: int | None, tell: Tell) -> None:
        self._thread_id, self._detail, self._latest, self._tell = thread_id, detail, latest, tell
        self._has_begun = False
        self._turn = ""  # the one whose blocks came last
        self._opened = ""  # the item whose blocks came last
        self._items: dict[tuple[str, str], bool] = {}  # by turn and id: whether each is done
        self._ended: set[str] = set()
        self._waits: set[object] = set()

    def catch_up(self, watch: Watch) -> bool:
        """With the store. False if that must be left for later."""
        if self._has_begun and watch.backend != "running":
            return False
        try:
            for turn in self._unread_turns(watch.connection):
                self._tell(list(self._stored(watch.corrected(self._thread_id, turn))))
        except RequestFailed:
            if not self._has_begun:
                raise
        self._has_begun = True
        return True

    def tell_item(self, turn_id: str, item: Json, *, done: bool) -> None:
        self._tell(list(self._item(turn_id, item, done=done)))

    def tell_state(self, watch: Watch) -> None:
        """How its last turn ended, if the store could not be asked, and what it has newly come to wait for."""
        if self._has_begun and (turn := watch.last_turn(self._thread_id)) and turn["id"] not in self._ended:
            self._tell(list(self._stored(turn)))
        for key, blocks in inbox.waits(watch.connection.instance, watch, self._thread_id):
            if key not in self._waits:
                self._waits.add(key)
                self._opened = ""
                self._tell(blocks)

    def _unread_turns(self, connection: Connection) -> Iterable[Json]:
        if not self._has_begun and self._latest is None:
            return threads.turns_of(connection, self._thread_id)
        newest_first = threads.turns_of(connection, self._thread_id, backwards=True)
        unread = takewhile(lambda turn: turn["id"] not in self._ended, newest_first)
        turns = list(islice(unread, self._latest))
        if next(unread, None):
            earlier = f"({connection.instance.command(f'show {self._thread_id}')} has the earlier turns)"
            self._tell([Block("note", earlier), Block("note", "")])
        return reversed(turns)

    def _stored(self, turn: Json) -> Iterator[Block]:
        is_running = turn["status"] == "inProgress"
        for item in turn["items"]:
            is_open = item.get("status") == "inProgress" or item.get("completedAtMs", 0) is None
            yield from self._item(turn["id"], item, done=not (is_running and is_open))
        if not is_running and turn["id"] not in self._ended:
            self._ended.add(turn["id"])
            yield from self._within(turn["id"], ending(turn))

    def _item(self, turn_id: str, item: Json, *, done: bool) -> Iterator[Block]:
        if self._items.get(key := (turn_id, item["id"])) in (True, done):
            return
        self._items[key] = done
        # Commands can run side by side, and an output belongs under its own.
        blocks = [] if self._opened == item["id"] else list(opening(item))
        if blocks := [*blocks, *(closing(item, self._detail) if done else ())]:
            yield from self._within(turn_id, blocks)
            self._opened = item["id"]

    def _within(self, turn_id: str, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            if self._turn not in ("", turn_id):
                yield Block("note", "")
            self._turn = turn_id
            yield block
