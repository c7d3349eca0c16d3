"""Starting a turn and following it to its end.

One loop waits on the connection, the keyboard and signals. Three things make it more than a read loop:

- The supervisor holds `turn/start` while the thread has another turn. That turn's requests are shown, since
  ours waits on them, and a person may answer them. They are never declined for want of a person.
- The turn's id is only known from the reply, and its first notifications can overtake that. So the latest
  turn's notifications are kept until the reply says whose they are.
- While a question is on the screen, all other output waits, so that none can pass for a part of it.
"""

import os
import select
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from senpid.errors import SenpidError
from senpid.jobs import server_requests
from senpid.jobs.connection import Connection, RequestFailed, is_reply, result_of
from senpid.jobs.job import Opened
from senpid.jobs.keyboard import Keyboard
from senpid.jobs.listener import TurnListener, TurnReport, tell_warning, turn_id_of
from senpid.jobs.server_requests import ServerRequest
from senpid.jobs.transcript import Block
from senpid.protocol.types import Json

# What to do with a request of our own turn: put it to the person, leave it to another client, or refuse it.
OnApproval = Keyboard | Literal["wait", "decline"]


def run_turn(
    connection: Connection,
    opened: Opened,
    listener: TurnListener,
    on_approval: OnApproval,
    *,
    detach: bool = False,
    owns_turn: bool = False,
) -> TurnReport:
    """Returns when the turn has ended or, with `detach`, as soon as other commands can find it.

    Ctrl-C interrupts the turn, and a second one stops waiting for it. Any other end of this process leaves
    the turn running, unless it `owns_turn`.
    """
    runner = _Runner(connection, opened, listener, on_approval)
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if owns_turn else (signal.SIGINT,)
    with _first_signal(stop_signals) as signalled:
        try:
            return runner.run(signalled, detach)
        except BaseException as error:
            if owns_turn:
                runner.interrupt()
            if isinstance(error, SenpidError):
                with suppress(SenpidError, OSError):  # the listener may be what failed
                    listener.lost(error.message)
            raise
        finally:
            runner.stop_asking()


@contextmanager
def _first_signal(numbers: Sequence[signal.Signals]) -> Iterator[int]:
    """A descriptor that turns readable at the first of these signals. Later ones have their usual effect."""
    read_end, write_end = os.pipe()
    usual = {number: handler for number in numbers if (handler := signal.getsignal(number)) is not signal.SIG_IGN}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def on_signal(*_: object) -> None:
        restore()
        os.write(write_end, b"!")

    for number in usual:
        signal.signal(number, on_signal)
    try:
        yield read_end
    finally:
        restore()
        os.close(read_end)
        os.close(write_end)


class _Runner:
    def __init__(self, connection: Connection, opened: Opened, listener: TurnListener, on_approval: OnApproval) -> None:
        self._connection, self._opened, self._listener, self._on_approval = connection, opened, listener, on_approval
        self._report: TurnReport | None = None  # from the reply on
        self._early: list[Json] = []
        running = opened.running_turn or {"id": None, "items": []}
        self._other_turn: str | None = running["id"]  # the one that runs while our request has no reply
        self._own_turn: str | None = None  # set by the reply, unless that joins us to another client's turn
        self._open_items = {(opened.thread_id, item["id"]): item for item in running["items"]}
        self._asking: tuple[Json, Keyboard] | None = None  # the request on the screen
        self._put_off: list[Json] = []
        self._is_stopping = False

    def run(self, signalled: int, detach: bool) -> TurnReport:
        connection, params = self._connection, self._opened.turn_params
        if self._other_turn and "wait" in params["senpid"]:
            self._listener.aside(Block("note", "waiting for the thread's running turn to end"))
        request_id = connection.request("turn/start", params)
        while True:
            while connection.messages:
                message = connection.messages.popleft()
                if is_reply(message, request_id):
                    self._begin(result_of(message)["turn"]["id"])
                elif "method" in message:
                    self._hear(message)
                report = self._report
                # Codex lists a new thread only once it has recorded the first message.
                if report and (report.ending or (detach and (report.has_input or not self._own_turn))):
                    return report
            self._wait(signalled)

    def _wait(self, signalled: int) -> None:
        self._listener.flush()
        connection, keyboards = self._connection.fileno(), [self._asking[1].fileno()] if self._asking else []
        ready = select.select([signalled, connection, *keyboards], [], [])[0]
        if signalled in ready:
            os.read(signalled, 1)
            if self._report is None and self._other_turn:
                raise KeyboardInterrupt  # the supervisor drops a request that it holds when its client leaves
            self._is_stopping = True
            self.interrupt()
        elif connection in ready:
            self._connection.read()
        elif self._asking and (result := self._asking[1].read()) is not None:
            self._connection.respond(self._asking[0]["id"], result)
            self._go_on()

    def interrupt(self) -> None:
        if self._report:
            self._connection.request(
                "turn/interrupt", {"threadId": self._report.thread_id, "turnId": self._report.turn_id}
            )

    def _begin(self, turn_id: str) -> None:
        self._report = TurnReport(self._listener, self._opened.thread_id, turn_id)
        may_steer = "wait" not in self._opened.turn_params["senpid"]
        joined = self._other_turn if may_steer else (self._opened.running_turn or {}).get("id")
        self._own_turn = None if turn_id == joined else turn_id
        self._put_off[:0] = [message for message in self._early if turn_id_of(message["params"]) == turn_id]
        self._early = []
        if not self._asking:
            self._go_on()
        if self._is_stopping:
            self.interrupt()

    def _hear(self, message: Json) -> None:
        method, params = message["method"], message.get("params") or {}
        thread_id, turn_id = params.get("threadId"), turn_id_of(params)
        if self._asking:
            self._put_off.append(message)
            if _settles(method, params, self._asking[0]):
                self.stop_asking()
                if not self._is_stopping:
                    self._listener.aside(Block("note", "(that no longer needs an answer)"))
        elif "id" in message:
            self._handle_request(message, params)
        elif thread_id not in (None, self._opened.thread_id):
            self._note_item(method, params)  # a sub-agent's, which may be about to ask
        elif turn_id is None:
            tell_warning(self._listener, method, params)
        else:
            self._note_item(method, params)
            self._hear_of_turn(message, turn_id)

    def _hear_of_turn(self, message: Json, turn_id: str) -> None:
        method = message["method"]
        if self._report is None:
            if method == "turn/started":
                self._early, self._other_turn = [], turn_id
            elif method == "turn/completed":
                self._other_turn = None
            self._early.append(message)
        elif turn_id == self._report.turn_id:
            self._report.hear(method, message["params"])
            if method == "turn/started" and self._is_stopping:
                self.interrupt()  # again, as Codex has nothing to interrupt before this

    def _note_item(self, method: str, params: Json) -> None:
        if method == "item/started":
            self._open_items[params["threadId"], params["item"]["id"]] = params["item"]
        elif method == "item/completed":
            self._open_items.pop((params["threadId"], params["item"]["id"]), None)
        elif method == "item/fileChange/patchUpdated" and (item := self._open_items.get(_item_key(params))):
            item["changes"] = params["changes"]

    def _handle_request(self, message: Json, params: Json) -> None:
        if not self._is_in_family(params.get("threadId")):
            return
        is_sub_agents = params["threadId"] != self._opened.thread_id
        is_ours = self._own_turn and (is_sub_agents or params.get("turnId") in (None, self._own_turn))
        if message["method"] not in server_requests.METHODS:
            if is_ours:
                self._connection.refuse(message["id"])
            return
        request = ServerRequest(message["method"], params, self._open_items.get(_item_key(params)))
        self._listener.aside(*request.describe())
        if isinstance(self._on_approval, Keyboard) and not request.obstacle:
            self._asking = message, self._on_approval
            self._on_approval.ask(request)
        elif self._on_approval == "decline" and is_ours:
            self._connection.respond(message["id"], request.denial())
            self._listener.aside(Block("note", "declined without asking; `--on-approval` chooses who answers"))
        else:
            inbox = self._connection.instance.command("approvals")
            cause = f": {request.obstacle}" if request.obstacle else f"; see {inbox}"
            self._listener.aside(Block("note", f"waiting for another client to answer{cause}"))

    def _is_in_family(self, thread_id: str | None) -> bool:
        """Whether it is our thread or a sub-agent of it. Codex sends every sub-agent's requests to every client."""
        while thread_id not in (None, self._opened.thread_id):
            try:
                thread_id = self._connection.call("thread/read", {"threadId": thread_id})["thread"].get(
                    "parentThreadId"
                )
            except RequestFailed:
                return False
        return thread_id is not None

    def stop_asking(self) -> None:
        if self._asking:
            self._asking[1].withdraw()
            self._go_on()

    def _go_on(self) -> None:
        self._connection.messages.extendleft(reversed(self._put_off))
        self._asking, self._put_off = None, []


def _item_key(params: Json) -> tuple[str, str]:
    return params["threadId"], params.get("itemId", "")


def _settles(method: str, params: Json, request: Json) -> bool:
    """Whether a notification says that a request has been answered elsewhere, or has lapsed."""
    if method == "serverRequest/resolved":
        return bool(params["requestId"] == request["id"])
    return method == "turn/completed" and params["threadId"] == request["params"]["threadId"]
