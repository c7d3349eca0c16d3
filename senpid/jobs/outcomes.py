"""Waiting for threads to end their work, and what it came to.

The supervisor says when a thread has no more work. It counts a job that it is going to start again as working or
waiting. The answer is then read from the store. A stop closes the connection straight after the last turn has
ended, so each turn's messages are also gathered as they come.
"""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from senpid.errors import SenpidError
from senpid.instance.paths import Instance
from senpid.jobs import inbox, threads
from senpid.jobs.connection import Connection, Disconnected, RequestFailed, observe
from senpid.jobs.overview import Overview
from senpid.jobs.transcript import Block, error_text
from senpid.jobs.watch import ITEM, REMOVED, THREAD, Watch
from senpid.manage.control import Unreachable
from senpid.protocol.types import Json

_RESTART_SECONDS = 10.0
_POLL_SECONDS = 1.0  # for a turn that another server is running on the same store, which nothing announces


class Outcomes:
    """`found` has what `ask --json` prints, for each thread whose work has ended. It is true at any moment."""

    def __init__(self, tell: Callable[[str, list[Block]], object]) -> None:
        self.found: dict[str, Json] = {}
        self._tell = tell  # what a thread waits for
        self._told: set[object] = set()
        self._answers: dict[str, dict[str, str]] = {}  # by turn and item

    def wait(self, connection: Connection, thread_ids: Sequence[str]) -> None:
        while True:
            pending, watch = [each for each in dict.fromkeys(thread_ids) if each not in self.found], None
            with connection, suppress(Disconnected):
                self._follow(watch := Watch(connection, pending), pending)
            if watch:
                self._conclude_unaided(watch, pending)
            if self.found.keys() >= set(thread_ids):
                return
            connection = _reconnect(connection.instance)

    def _follow(self, watch: Watch, pending: list[str]) -> None:
        for thread_id in pending:
            self._look(watch, thread_id, read_store=True)
        while not self.found.keys() >= set(pending):
            elsewhere = [each for each in pending if each not in self.found and not watch.is_busy(each)]
            method, params = watch.hear(max_silence=_POLL_SECONDS if elsewhere else None)
            if not method:
                for thread_id in elsewhere:
                    self._look(watch, thread_id, read_store=True)
            elif method == ITEM and params["done"]:
                self._gather(params["turn"], [params["item"]])
            elif method == THREAD and params["id"] not in self.found:
                self._look(watch, params["id"], read_store=not watch.is_busy(params["id"]))
            elif method in REMOVED and params["threadId"] in pending and params["threadId"] not in self.found:
                raise SenpidError(f"thread {params['threadId']} was {method.partition('/')[2]}")

    def _look(self, watch: Watch, thread_id: str, *, read_store: bool) -> None:
        for key, blocks in inbox.waits(watch.connection.instance, watch, thread_id):
            if (thread_id, key) not in self._told:
                self._told.add((thread_id, key))
                self._tell(thread_id, blocks)
        if not read_store:
            return
        is_busy = watch.is_busy(thread_id)
        try:
            turn = next(threads.turns_of(watch.connection, thread_id, backwards=True), None)
        except Disconnected:
            return  # what came before the end is still to be heard
        except RequestFailed:
            # A crash fails a request in flight, and an ephemeral thread has no history.
            if not (is_busy or self._conclude_unaided(watch, [thread_id])):
                raise
            return
        if turn:
            gathered = self._answers.pop(turn["id"], {})
            self._gather(turn["id"], turn["items"])
            answers = self._answers[turn["id"]]  # in the store's order
            for item_id, text in gathered.items():  # either may have only the start of a message
                answers[item_id] = max(text, answers.get(item_id, ""), key=len)
            turn = watch.corrected(thread_id, turn)
            if not is_busy and turn["status"] != "inProgress":
                self._conclude(thread_id, turn)
        elif not (is_busy or self._conclude_unaided(watch, [thread_id])):
            raise SenpidError(f"thread {thread_id} has had no turn")

    def _gather(self, turn_id: str, items: list[Json]) -> None:
        messages = {item["id"]: item["text"] for item in items if item["type"] == "agentMessage"}
        self._answers.setdefault(turn_id, {}).update(messages)

    def _conclude_unaided(self, seen: Overview, thread_ids: list[str]) -> bool:
        """Without the store, for each thread whose ending has been seen. True if that is all of them."""
        for thread_id in thread_ids:
            turn = None if thread_id in self.found or seen.is_busy(thread_id) else seen.last_turn(thread_id)
            if turn and (turn["id"] in self._answers or turn["status"] != "completed"):
                self._conclude(thread_id, turn)
        return self.found.keys() >= set(thread_ids)

    def _conclude(self, thread_id: str, turn: Json) -> None:
        answers, error = list(self._answers.get(turn["id"], {}).values()), turn.get("error")
        self.found[thread_id] = {
            "status": turn["status"],
            "thread": thread_id,
            "turn": turn["id"],
            "text": answers[-1] if answers and _is_json_object(answers[-1]) else "\n\n".join(answers),
            "message": error and error_text(error),
        }


def _is_json_object(text: str) -> bool:
    """The store does not say whether a turn had an output schema, which only its last message fits."""
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict)
    return False


def _reconnect(instance: Instance) -> Connection:
    """Raises Unreachable unless the instance is only restarting."""
    deadline = time.monotonic() + _RESTART_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.1)
        with suppress(SenpidError):
            return observe(instance)
    gone = Unreachable(instance)
    gone.message = f"instance {instance.name} stopped before the work had ended"
    raise gone
