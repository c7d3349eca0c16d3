"""In plan mode, the part of an answer between two tags becomes a plan item, which clients offer to carry out."""

from typing import Literal

from senpid.agent.host import Listener
from senpid.agent.items import AgentMessage, Item, Plan, Reasoning

OPEN, CLOSE = "<proposed_plan>", "</proposed_plan>"


class PlanSplitter:
    """Stands between a reply and its listener. The model's own history keeps the text as it came."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._in_plan = False
        self._held = ""  # may turn out to be the start of a tag
        self._item: AgentMessage | Plan | None = None
        self._pieces: list[str] = []

    def item_started(self, item: Item) -> None:
        if not isinstance(item, AgentMessage):
            self._listener.item_started(item)

    def item_completed(self, item: Item) -> None:
        if isinstance(item, AgentMessage):
            self._show(self._held)
            self._end_item()
            self._held, self._in_plan = "", False
        else:
            self._listener.item_completed(item)

    def reasoning_delta(self, item: Reasoning, part: Literal["summary", "content"], index: int, text: str) -> None:
        self._listener.reasoning_delta(item, part, index, text)

    def message_delta(self, item: AgentMessage | Plan, text: str) -> None:
        text = self._held + text
        while (tag := CLOSE if self._in_plan else OPEN) in text:
            before, _, text = text.partition(tag)
            self._show(before)
            self._end_item()
            self._in_plan = not self._in_plan
        held = next((size for size in range(len(tag) - 1, 0, -1) if text.endswith(tag[:size])), 0)
        self._show(text[: len(text) - held])
        self._held = text[len(text) - held :]

    def _show(self, text: str) -> None:
        if self._item is None:
            if not (text := text.lstrip()):
                return
            self._item = Plan() if self._in_plan else AgentMessage()
            self._listener.item_started(self._item)
        if text:
            self._pieces.append(text)
            self._listener.message_delta(self._item, text)

    def _end_item(self) -> None:
        if self._item:
            self._item.text = "".join(self._pieces)
            self._listener.item_completed(self._item)
        self._item, self._pieces = None, []
