"""Turning a turn's notifications into calls of a listener. Nothing here does I/O."""

from senpid.jobs.connection import TEXT_DELTA
from senpid.jobs.transcript import Block, error_text, with_details
from senpid.protocol.types import Json


class TurnListener:
    """Override what matters. The text that these get is as it came, and not yet safe to print."""

    def thread(self, thread_id: str) -> None:
        """The thread is known. This comes first."""

    def started(self) -> None: ...

    def text(self, piece: str) -> None:
        """Some more of an agent's message. All of it has come by the time that its item is done."""

    def item(self, item: Json, *, done: bool) -> None: ...

    def plan(self, steps: list[Json]) -> None: ...

    def warning(self, text: str) -> None: ...

    def error(self, text: str, *, will_retry: bool) -> None: ...

    def ended(self, turn: Json, usage: Json) -> None:
        """`usage` is the thread's total."""

    def lost(self, cause: str) -> None:
        """The turn was refused, or its end will not be heard."""

    def aside(self, *blocks: Block) -> None:
        """Something for the person that is not an event of the turn: a wait, a request, or trouble with a tool."""

    def flush(self) -> None:
        """Nothing more has arrived for now."""


def tell_warning(listener: TurnListener, method: str, params: Json) -> None:
    """Pass on a notification that belongs to no turn, if it is a warning."""
    if method in ("warning", "guardianWarning"):
        listener.warning(params["message"])
    elif method in ("configWarning", "deprecationNotice"):
        listener.warning(with_details(params["summary"], params.get("details")))
    elif method == "mcpServer/startupStatus/updated" and params["status"] == "failed":
        listener.aside(Block("warning", params.get("error") or f"the MCP server {params['name']} failed to start"))


def turn_id_of(params: Json) -> str | None:
    return params.get("turnId") or (params.get("turn") or {}).get("id")


class TurnReport:
    """Takes the notifications of one turn, tells the listener, and keeps what the turn came to."""

    def __init__(self, listener: TurnListener, thread_id: str, turn_id: str) -> None:
        self.thread_id, self.turn_id = thread_id, turn_id
        self.answers: list[str] = []
        self.has_input = False  # whether the backend has recorded the user's message
        self.ending: Json | None = None
        self._listener = listener
        self._streamed: set[str] = set()  # the items whose text has come in pieces
        self._usage: Json = {}

    @property
    def outcome(self) -> Json:
        """What `--json` prints."""
        ids = {"thread": self.thread_id, "turn": self.turn_id}
        if self.ending is None:
            return {"status": "started"} | ids
        error = self.ending.get("error")
        text, message = "\n\n".join(self.answers), error and error_text(error)
        return {"status": self.ending["status"]} | ids | {"text": text, "message": message}

    def hear(self, method: str, params: Json) -> None:
        listener = self._listener
        if method == TEXT_DELTA:
            self._streamed.add(params["itemId"])
            listener.text(params["delta"])
        elif method == "turn/started":
            listener.started()
        elif method == "item/started":
            listener.item(params["item"], done=False)
        elif method == "item/completed":
            self._item_completed(params["item"])
        elif method == "turn/plan/updated":
            listener.plan(params["plan"])
        elif method == "thread/tokenUsage/updated":
            self._usage = params["tokenUsage"]["total"]
        elif method == "model/rerouted":
            reason = params["reason"][:1].upper() + params["reason"][1:]
            listener.warning(f"model rerouted: {params['fromModel']} -> {params['toModel']} ({reason})")
        elif method == "error":
            listener.error(error_text(params["error"]), will_retry=bool(params.get("willRetry")))
        elif method == "turn/completed":
            self.ending = params["turn"]
            listener.ended(params["turn"], self._usage)

    def _item_completed(self, item: Json) -> None:
        self.has_input |= item["type"] == "userMessage"
        if item["type"] == "agentMessage":
            self.answers.append(item["text"])
            if item["id"] not in self._streamed:
                self._listener.text(item["text"])
            self._streamed.discard(item["id"])
        self._listener.item(item, done=True)
