"""An instance's events, as one stream that goes on across its stops and restarts."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NoReturn

from senpid.instance.paths import Instance
from senpid.jobs.connection import Disconnected
from senpid.jobs.overview import BUSY, Overview
from senpid.jobs.watch import EVENT, Watch, supervisors
from senpid.progress import Progress
from senpid.protocol.types import Json


def stream(instance: Instance, tell: Callable[[Json], object], warn: Progress, reader: int | None) -> NoReturn:
    """It begins with the backend's state and all that waits, so that a reader who comes late misses no request."""
    backend, deaf_since, open_requests = None, time.time(), set[str]()

    def emit(event: Json) -> None:
        nonlocal backend
        if event["event"] == "backend":
            if backend == event["state"]:
                return
            backend = event["state"]
        tell(event | {"instance": instance.name})

    def absent(state: str, problem: str | None) -> None:
        if problem:
            warn(f"warning: {problem}")
        emit(_event("backend", time.time(), state=state))

    for connection in supervisors(instance, absent, reader):
        with connection, suppress(Disconnected):
            watch = Watch(connection)
            for event in _missed(watch, deaf_since):
                if event.get("id") not in open_requests:
                    emit(event)
            try:
                while True:
                    method, params = watch.hear(reader)
                    if method == EVENT:
                        emit(params)
            finally:
                deaf_since, open_requests = time.time(), set(watch.approvals)
    raise AssertionError("there is always another supervisor to wait for")


def _missed(overview: Overview, since: float) -> Iterator[Json]:
    """What an overview shows to have happened while nobody listened."""
    yield _event("backend", time.time(), state=overview.backend)
    for thread in overview.threads.values():
        about, ending = {"thread": thread["id"], "cwd": thread["cwd"], "job": thread["job"]}, thread["ending"]
        is_told_of = not (thread["ephemeral"] or thread["parent"])
        if thread["until"]:
            yield _event("waiting", thread["since"], **about, turn=thread["turn"], until=thread["until"])
        elif ending and is_told_of and thread["since"] > since and thread["state"] not in BUSY:
            yield _event(ending["status"], thread["since"], **about, turn=ending["turn"])
        for approval in overview.approvals_of(thread["id"]):
            if approval["thread"] == thread["id"]:
                yield _event("needs_input", approval["since"], **about, id=approval["id"], kind=approval["kind"])


def _event(name: str, moment: float, **members: object) -> Json:
    return {"event": name, "time": round(moment, 3), **members}
