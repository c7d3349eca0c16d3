"""One reply of the model, shown to the host while it streams."""

from collections import defaultdict
from typing import Literal

from senpid.agent.history import AssistantEntry, SealedReasoning, ToolCall
from senpid.agent.host import Listener, TokenUsage
from senpid.agent.items import AgentMessage, Reasoning

Channel = tuple[Literal["message", "summary", "content"], int]
MESSAGE: Channel = ("message", 0)


class Reply:
    """Collects deltas, and passes on as one those that came between two calls of `flush`."""

    def __init__(self, host: Listener | None) -> None:
        self.calls: list[ToolCall] = []
        self.sealed: list[SealedReasoning] = []
        self.usage: TokenUsage | None = None
        self.stopped_early: str | None = None
        self.shown = False  # once true, a retry would repeat text
        self._host = host
        self._messages: list[str] = []
        self._item: AgentMessage | Reasoning | None = None
        self._parts: defaultdict[Channel, list[str]] = defaultdict(list)
        self._channel = MESSAGE
        self._waiting: list[str] = []

    def add(self, channel: Channel, text: str) -> None:
        if channel != self._channel:
            self.flush()
            if MESSAGE in (channel, self._channel):
                self.end_item()
            self._channel = channel
        self._waiting.append(text)

    @property
    def in_message(self) -> bool:
        return self._channel == MESSAGE and bool(self._waiting or self._item)

    def flush(self) -> None:
        text = "".join(self._waiting)
        self._waiting.clear()
        if not text:
            return
        self._parts[self._channel].append(text)
        part = self._channel[0]
        if self._item is None:
            self._item = AgentMessage() if part == "message" else Reasoning()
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
        item, self._item = self._item, None
        if item is None:
            return
        for (part, _), pieces in self._parts.items():
            if isinstance(item, AgentMessage):
                item.text = "".join(pieces)
                self._messages.append(item.text)
            else:
                (item.summary if part == "summary" else item.content).append("".join(pieces))
        self._parts.clear()
        if self._host:
            self._host.item_completed(item)

    def forget(self) -> None:
        """Drop what a failed attempt left."""
        self.calls, self.sealed, self._messages = [], [], []
        self.usage = self.stopped_early = None

    @property
    def text(self) -> str:
        return "\n\n".join(self._messages)

    def entry(self) -> AssistantEntry:
        tokens = self.usage.total_tokens if self.usage else 0
        return AssistantEntry(self.text, tuple(self.calls), tuple(self.sealed), tokens)
