"""One reply of the model, shown to the host while it streams."""

from collections import defaultdict
from typing import Any, Literal

from senpid.agent.history import ToolCall
from senpid.agent.host import Listener, TokenUsage
from senpid.agent.items import AgentMessage, Phase, Reasoning
from senpid.agent.model.failures import Transient

Channel = tuple[Literal["message", "summary", "content"], int]
MESSAGE: Channel = ("message", 0)
REASONING: Channel = ("content", 0)

# Why a reply ended: as the model meant to, or else by one of the other causes.
Stop = Literal["done", "length", "context", "paused", "malformed", "other"]

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "eos", "eos_token"), "done"),
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "done"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "context"),
    "pause_turn": "paused",
}
_FAULTS = ("error", "network_error", "insufficient_system_resource", "abort", "schema_enforcement_failed")


class Reply:
    """Collects deltas, and passes on as one those that came between two calls of `flush`."""

    def __init__(self, host: Listener | None) -> None:
        self.shown = False  # once true, a retry would repeat text
        self._host = host
        self._held_from: Listener | None = None
        self._item: AgentMessage | Reasoning | None = None
        self._parts: defaultdict[Channel, list[str]] = defaultdict(list)
        self._channel = MESSAGE
        self._waiting: list[str] = []
        self.forget()

    def forget(self) -> None:
        """Drop what a failed attempt left."""
        self.complete = False
        self.calls: list[ToolCall] = []
        self.native: list[dict[str, Any]] = []  # see AssistantEntry
        self.usage: TokenUsage | None = None
        self.phase: Phase | None = None  # of the latest message
        self.stop: Stop = "done"
        self.stop_reason = ""  # in the server's word
        self._items: list[AgentMessage | Reasoning] = []

    def start_over(self) -> None:
        """For another request, after this one's answer was thrown away."""
        self.forget()
        self.release()
        self.shown = False

    def add(self, channel: Channel, text: str) -> None:
        if channel != self._channel:
            self.flush()
            if MESSAGE in (channel, self._channel):
                self.end_item()
            self._channel = channel
        self._waiting.append(text)

    def stopped(self, reason: str) -> None:
        """Raises Transient if the reason is a fault at the server."""
        if reason.lower() in _FAULTS:
            raise Transient("internalServerError", f"the model server gave up in the middle of its answer: {reason}")
        self.stop_reason = reason
        self.stop = "malformed" if "malformed" in reason.lower() else _STOPS.get(reason.lower(), "other")

    @property
    def in_message(self) -> bool:
        return self._channel == MESSAGE and bool(self._waiting or self._item)

    def flush(self) -> None:
        text = "".join(self._waiting)
        part = self._channel[0]
        if self._item is None and not text.strip():  # many models put blank lines before a call
            return
        self._waiting.clear()
        if not text:
            return
        self._parts[self._channel].append(text)
        if self._item is None:
            self._item = AgentMessage(phase=self.phase) if part == "message" else Reasoning()
            if self._host:
                self.shown = True
                self._host.item_started(self._item)
        if self._host is None:
            return
        if isinstance(self._item, AgentMessage):
            self._host.message_delta(self._item, text)
        elif part != "message":
            index = [channel for channel in self._parts if channel[0] == part].index(self._channel)
            self._host.reasoning_delta(self._item, part, index, text)

    def end_item(self) -> None:
        self.flush()
        self._waiting.clear()
        item, self._item = self._item, None
        if item is None:
            return
        for (part, _), pieces in self._parts.items():
            if isinstance(item, AgentMessage):
                item.text, item.phase = "".join(pieces), self.phase
            else:
                (item.summary if part == "summary" else item.content).append("".join(pieces))
        self._parts.clear()
        self._items.append(item)
        if self._host:
            self._host.item_completed(item)

    def hold(self) -> None:
        """Show nothing until `release`, since the answer may have to be thrown away."""
        self._held_from, self._host = self._held_from or self._host, None

    def release(self) -> None:
        if self._held_from:
            self._host, self._held_from = self._held_from, None
            items, self._items = self._items, []
            for item in items:
                if isinstance(item, AgentMessage):
                    self.phase = item.phase
                    self.add(MESSAGE, item.text)
                else:
                    self.add(REASONING, "\n\n".join((*item.summary, *item.content)))
                self.end_item()

    @property
    def text(self) -> str:
        return "\n\n".join(item.text for item in self._items if isinstance(item, AgentMessage))

    @property
    def reasoning(self) -> str:
        thoughts = [item for item in self._items if isinstance(item, Reasoning)]
        return "\n\n".join(text for item in thoughts for text in (*item.summary, *item.content))
