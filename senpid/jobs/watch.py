"""Watching an instance, for as long as it takes, without keeping anything running.

A `Watch` keeps an overview up to date through one connection. `supervisors` gives a new connection whenever the
last has ended and a supervisor is there again. It finds that out from the instance's lock, and never by
connecting: under socket activation, a connection would start one.
"""

import select
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from senpid.errors import SenpidError
from senpid.instance.lock import is_locked
from senpid.instance.paths import Instance
from senpid.jobs import overview
from senpid.jobs.connection import Connection, Disconnected, observe
from senpid.manage import control
from senpid.manage.control import Unreachable
from senpid.manage.status import TIMEOUT_SECONDS, service_of, status
from senpid.protocol.types import Json

THREAD, EVENT, ITEM = "senpid/thread", "senpid/event", "senpid/item"
REMOVED = ("thread/archived", "thread/deleted")
STOPPED, SLEEPING = "stopped", "sleeping"
_LOCK_SECONDS = 0.1  # a supervisor takes longer than this to start, so its first turn is not missed
_MAX_RECHECK_SECONDS = 30.0


class Watch(overview.Overview):
    """Of the named threads, with their items; or else of all threads."""

    def __init__(self, connection: Connection, thread_ids: Sequence[str] = ()) -> None:
        super().__init__(connection.instance, connection.call("senpid/watch", {"threadIds": thread_ids}))
        self.connection = connection
        self._removed: set[str] = set()  # the supervisor can hear of that later than we do, and tell of them again

    def hear(self, reader: int | None = None, *, max_silence: float | None = None) -> tuple[str, Json]:
        """Wait for the next notification, and apply it. Raises Disconnected, or what `pause` does.

        After `max_silence` seconds of silence, the method that it returns is empty.
        """
        connection = self.connection
        while True:
            while not connection.messages:
                if not pause(max_silence, reader, connection.fileno()):
                    return "", {}
                connection.read()
            message = connection.messages.popleft()
            if "id" not in message:
                method, params = message["method"], message.get("params") or {}
                if self._apply(method, params):
                    return method, params

    def _apply(self, method: str, params: Json) -> bool:
        """False if it is out of date."""
        if method == THREAD and params["id"] in self._removed:
            return False
        if method == THREAD:
            if params["approvals"] != self.threads.get(params["id"], {}).get("approvals", []):
                with suppress(Disconnected):  # what came before the end is still to be heard
                    self.approvals = overview.read(self.connection, ()).approvals
            self.threads[params["id"]] = params
        elif method == EVENT and params["event"] == "backend":
            self.backend = params["state"]
        elif method in REMOVED:
            self.threads.pop(params["threadId"], None)
            self._removed.add(params["threadId"])
        elif method == "thread/unarchived":
            self._removed.discard(params["threadId"])
        elif method == "turn/started":
            # Codex subscribes every client to a new sub-agent, which then stays loaded.
            self.connection.request("thread/unsubscribe", {"threadId": params["threadId"]})
        return True


def pause(seconds: float | None, reader: int | None, readable: int | None = None) -> bool:
    """Wait that long, or for input, and say whether there is some.

    `reader` is an end of a pipe. Once the other end is closed, this raises BrokenPipeError.
    """
    poll = select.poll()
    for descriptor, events in ((reader, select.POLLHUP), (readable, select.POLLIN)):
        if descriptor is not None:
            poll.register(descriptor, events)
    ready = dict(poll.poll(None if seconds is None else seconds * 1000))
    if reader in ready:
        raise BrokenPipeError
    return bool(ready)


def supervisors(
    instance: Instance, absent: Callable[[str, str | None], object], reader: int | None = None, *, again: bool = False
) -> Iterator[Connection]:
    """A connection to each supervisor in turn, for ever. `again` says that one has just ended.

    While there is none, `absent` is told each change: STOPPED, or SLEEPING if systemd holds the socket, with the
    error if there is a supervisor that cannot be used.
    """
    told, recheck_at, delay = None, 0.0, _LOCK_SECONDS
    while True:
        problem = None
        try:
            if is_locked(instance) and not (again and _is_leaving(instance)):
                connection = observe(instance)
                told, recheck_at, delay, again = None, 0.0, _LOCK_SECONDS, True
                yield connection
                continue
        except Unreachable:
            pass
        except SenpidError as error:
            problem = error.message
        if time.monotonic() >= recheck_at:  # this asks the service manager, so it is done ever more seldom
            found = SLEEPING if waits_on_socket(instance) else STOPPED, problem
            if found != told:
                absent(*(told := found))
            recheck_at, delay = time.monotonic() + delay, min(2 * delay, _MAX_RECHECK_SECONDS)
        pause(1.0 if problem else _LOCK_SECONDS, reader)


def _is_leaving(instance: Instance) -> bool:
    return bool(control.send(instance, "status", max_silence=TIMEOUT_SECONDS).get("stopping"))


def waits_on_socket(instance: Instance) -> bool:
    """Whether it runs with no process. Then nothing works or waits in it."""
    if is_locked(instance) or service_of(instance) is None:
        return False
    return bool(status(instance).get("waiting_on_socket"))
