"""What `top` knows. Threads fill it in, and the screen reads it.

Each instance has a `Feed`, whose thread watches its supervisor. The supervisor knows the threads that have lately
worked. Older ones are in the backend's store, of which only the latest are listed, so that 50,000 cost no more
than 100. That is done when the backend is running anyway, or when the person asks.

The screen only ever reads a feed's attributes, and copies its dictionaries in one step, so there are no locks.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from senpid.errors import SenpidError
from senpid.instance.paths import Instance
from senpid.jobs import overview
from senpid.jobs.connection import Disconnected, observe
from senpid.jobs.watch import EVENT, REMOVED, STOPPED, THREAD, Watch, pause, supervisors
from senpid.manage.status import status
from senpid.protocol.types import Json
from senpid_cli.top import rows
from senpid_cli.top.rows import Row

CONNECTING = "connecting"
_OLDER = 100  # threads that one listing adds
_ACTION_SECONDS = 5.0
_SAMPLE_SECONDS = 3.0
_FIRST_SAMPLE_SECONDS = 0.5  # not while the first screen is being drawn


class Background:
    """Threads that end when `close` is called, if they pass `reader` to whatever they wait in."""

    def __init__(self, on_fault: Callable[[Exception], object]) -> None:
        self._on_fault = on_fault
        self._open_end, self._reader = os.pipe()

    def start(self, work: Callable[[int], object]) -> threading.Thread:
        def run() -> None:
            try:
                work(self._reader)
            except BrokenPipeError:
                pass
            except Exception as error:
                self._on_fault(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def close(self) -> None:
        os.close(self._open_end)

    def __del__(self) -> None:
        os.close(self._reader)


class Feed:
    def __init__(self, instance: Instance, background: Background, changed: Callable[[], object]) -> None:
        self.instance, self._background, self._changed = instance, background, changed
        self.state = CONNECTING  # the backend's, or STOPPED
        self.problem: str | None = None
        self.backend = ""  # its kind and version
        self.memory = Counter[str]()
        self.approvals: dict[str, Json] = {}
        self.has_older = True  # the store may have threads that are not listed
        self.has_listed = False
        self._pid: int | None = None
        self._live: dict[str, Row] = {}
        self._stored: dict[str, Row] = {}
        self._limit = 0
        background.start(self._watch)

    def rows(self) -> list[Row]:
        return list((self._stored | self._live).values())

    def row(self, thread_id: str) -> Row | None:
        return self._live.get(thread_id) or self._stored.get(thread_id)

    def list_older(self, search: str | None = None) -> None:
        """List more of the store, or what it has with that in its title. This wakes the backend, and blocks."""
        limit = _OLDER if search else self._limit + _OLDER
        with observe(self.instance) as connection:
            found = list(overview.listed(connection, limit=limit, search=search))
        self._stored = self._stored | {thread["id"]: rows.of_stored(self.instance.name, thread) for thread in found}
        if not search:
            self._limit, self.has_older, self.has_listed = limit, len(found) == limit, True
        self._changed()

    def sample_memory(self) -> None:
        from senpid_cli.top.memory import measure

        self.memory = measure(self._pid, list(self._live.values())) if self._pid else Counter()

    def _watch(self, reader: int) -> None:
        for connection in supervisors(self.instance, self._absent, reader):
            with connection, suppress(Disconnected):
                self._follow(Watch(connection), reader)
            self._pid, self.approvals = None, {}
            self._stored = self._stored | {key: row for key, row in self._live.items() if not row.is_busy}
            self._live = {}

    def _absent(self, state: str, problem: str | None) -> None:
        self.state, self.problem, self.memory = state, problem, Counter()
        if state == STOPPED:
            self._stored, self.has_listed, self.has_older = {}, False, True
        self._changed()

    def _follow(self, watch: Watch, reader: int) -> None:
        for thread_id in watch.threads:
            self._update(watch, thread_id)
        self._limit = 0
        self._backend_changed(watch.backend)
        while True:
            method, params = watch.hear(reader)
            if method == THREAD:
                self._update(watch, params["id"])
            elif method == EVENT and params["event"] == "backend":
                self._backend_changed(params["state"])
            elif method in REMOVED:
                self._live.pop(params["threadId"], None)
                self._stored.pop(params["threadId"], None)
            elif method == "thread/name/updated" and params.get("threadName"):
                for known in (self._live, self._stored):
                    if row := known.get(params["threadId"]):
                        known[row.id] = row._replace(title=rows.one_line(params["threadName"]))
            else:
                continue
            self._changed()

    def _update(self, watch: Watch, thread_id: str) -> None:
        """A sub-agent's request shows in its parent's row. A thread that is only open has no row of its own."""
        thread, self.approvals = watch.threads[thread_id], watch.approvals
        is_kept = thread["ending"] and not thread["ephemeral"]
        if not thread["parent"] and (watch.is_busy(thread_id) or is_kept):
            self._live[thread_id] = rows.of_live(self.instance.name, thread, watch.approvals_of(thread_id))
        else:
            self._live.pop(thread_id, None)

    def _backend_changed(self, state: str) -> None:
        self.state, self.problem = state, None
        self._changed()
        self._background.start(lambda _: self._describe())

    def _describe(self) -> None:
        found = status(self.instance)
        backend, self._pid = found["backend"], found["pid"]
        self.backend = " ".join(filter(None, (backend["kind"], backend["version"])))
        self.problem = backend.get("error") if self.state == "failed" else found.get("notify_error")
        self._changed()
        if self.state == backend["state"] == "running" and not self._limit:
            with suppress(SenpidError):  # the person can ask again
                self.list_older()
            self.has_listed = True


class Board:
    """`with Board(…) as board:`. `on_change` is called from its threads. A `fault` is a bug, and ends `top`."""

    def __init__(self, instance: Instance, *, alone: bool) -> None:
        self.instance, self._is_alone = instance, alone
        self.feeds: dict[str, Feed] = {}
        self.fault: Exception | None = None
        self.on_change: Callable[[], object] = lambda: None
        self._background = Background(self._fail)
        self._actions: list[threading.Thread] = []

    def __enter__(self) -> Self:
        self._find_instances()
        self._background.start(self._sample)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._background.close()
        for action in self._actions:  # as when `y` and `q` are typed in one go
            action.join(_ACTION_SECONDS)

    def carry_out(self, action: Callable[[], object]) -> None:
        self._actions = [*filter(threading.Thread.is_alive, self._actions), self._background.start(lambda _: action())]

    def still_waits(self, instance: str, approval: Json) -> bool:
        return approval["id"] in self.feeds[instance].approvals

    def running(self) -> list[Feed]:
        return [feed for feed in self.feeds.values() if feed.state != STOPPED or feed.problem]

    def rows(self) -> list[Row]:
        return sorted((row for feed in self.feeds.values() for row in feed.rows()), key=lambda row: row.rank)

    def _fail(self, error: Exception) -> None:
        self.fault = error
        self.on_change()

    def _find_instances(self) -> None:
        for each in [self.instance, *(() if self._is_alone else self.instance.siblings())]:
            if each.name not in self.feeds:
                self.feeds = self.feeds | {each.name: Feed(each, self._background, lambda: self.on_change())}

    def _sample(self, reader: int) -> None:
        pause(_FIRST_SAMPLE_SECONDS, reader)
        while True:
            self._find_instances()
            for feed in self.feeds.values():
                feed.sample_memory()
            pause(_SAMPLE_SECONDS, reader)
