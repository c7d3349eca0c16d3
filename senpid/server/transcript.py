"""A running turn's items, as they are told to subscribers and stored."""

import asyncio

import msgspec
from msgspec import Raw

from senpid.protocol.envelope import encode, now_ms
from senpid.protocol.types import Json
from senpid.server.store import history
from senpid.server.store.database import Write
from senpid.server.store.history import ItemKey
from senpid.server.thread_state import ThreadState

SAVE_SECONDS = 0.8  # so that a crash loses less than a second of streamed text

# By the field of the item that the text belongs to: its notification, and the name of its index.
_STREAMS = {
    "text": ("item/agentMessage/delta", None),
    "aggregatedOutput": ("item/commandExecution/outputDelta", None),
    "summary": ("item/reasoning/summaryTextDelta", "summaryIndex"),
    "content": ("item/reasoning/textDelta", "contentIndex"),
}
# These start empty, so there is nothing to store until they have text.
_STORED_LATE = ("agentMessage", "plan", "reasoning")


class _Stream:
    def __init__(self, method: str, params: Json) -> None:
        self.method = method
        self.params = params
        self.unsaved: list[str] = []


class _OpenItem:
    def __init__(self, key: ItemKey, wire: Json) -> None:
        self.key = key
        self.wire = wire
        self.stored = False
        self.cut = False
        self.streams: dict[tuple[str, int], _Stream] = {}


class Transcript:
    def __init__(self, thread: ThreadState, turn_seq: int, turn_id: str) -> None:
        self.last_answer: Raw | None = None
        self.last_text = ""
        self.count = 0
        # Codex says no more of an item that an interrupt cuts. It is stored all the same.
        self.announce_completion = True
        self._thread = thread
        self._turn_seq = turn_seq
        self._turn_id = turn_id
        self._open: dict[str, _OpenItem] = {}
        self._timer: asyncio.TimerHandle | None = None

    def _next_key(self) -> ItemKey:
        self.count += 1
        return ItemKey(self._thread.record.key, self._turn_seq, self.count)

    def prepare_message(self, item: Json) -> tuple[Json, list[Write]]:
        """A user's message is complete at once. Store the writes, then `announce_message`."""
        now = now_ms()
        item = msgspec.to_builtins(item) | {"startedAtMs": now, "completedAtMs": now}
        return item, history.save_item(self._next_key(), item, encode(item))

    def announce_message(self, item: Json) -> None:
        now = item["startedAtMs"]
        self._thread.tell("item/started", turnId=self._turn_id, item=item | {"completedAtMs": None}, startedAtMs=now)
        self._thread.tell("item/completed", turnId=self._turn_id, item=item, completedAtMs=now)

    def start(self, item: object) -> None:
        now = now_ms()
        wire = msgspec.to_builtins(item) | {"startedAtMs": now, "completedAtMs": None}
        opened = self._open[wire["id"]] = _OpenItem(self._next_key(), wire)
        if wire["type"] not in _STORED_LATE:
            self._store_open(opened)
        self._thread.tell("item/started", turnId=self._turn_id, item=wire, startedAtMs=now)

    def complete(self, item: object) -> None:
        now = now_ms()
        wire = msgspec.to_builtins(item)
        opened = self._open.pop(wire["id"])
        wire |= {"startedAtMs": opened.wire["startedAtMs"], "completedAtMs": now}
        body = encode(wire)
        self._thread.outbox.store(*history.save_item(opened.key, wire, body))
        if opened.stored:
            self._thread.outbox.store(history.drop_fragments(opened.key))
        if wire["type"] == "agentMessage" and not opened.cut:
            self.last_answer, self.last_text = Raw(body), wire["text"]
        in_background = self._thread.background_items.pop(wire["id"], None)
        if in_background or (self.announce_completion and not opened.cut):
            self._thread.tell("item/completed", turnId=self._turn_id, item=Raw(body), completedAtMs=now)

    def move_to_background(self, item_id: str) -> None:
        """The item stays open, and this transcript goes on serving it after the turn."""
        self._thread.background_items[item_id] = self.save_progress

    def cut_answer(self) -> None:
        """What the model was saying is stored, but its completion is not announced."""
        for opened in self._open.values():
            opened.cut = opened.wire["type"] in _STORED_LATE

    def stream(self, item_id: str, field: str, index: int, text: str) -> None:
        streams = self._open[item_id].streams
        stream = streams.get((field, index))
        if stream is None:
            stream = streams[field, index] = self._open_stream(item_id, field, index)
        stream.unsaved.append(text)
        self._thread.outbox.tell_delta(self._thread.subscribers, stream.method, stream.params, text)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(SAVE_SECONDS, self.save_progress)

    def _open_stream(self, item_id: str, field: str, index: int) -> _Stream:
        method, index_name = _STREAMS[field]
        method = "item/plan/delta" if self._open[item_id].wire["type"] == "plan" else method
        where: Json = {"turnId": self._turn_id, "itemId": item_id} | ({index_name: index} if index_name else {})
        if field == "summary":
            self._thread.tell("item/reasoning/summaryPartAdded", **where)
        return _Stream(method, {"threadId": self._thread.id} | where)

    def _store_open(self, opened: _OpenItem) -> None:
        opened.stored = True
        self._thread.outbox.store(*history.save_item(opened.key, opened.wire, encode(opened.wire)))

    def save_progress(self) -> None:
        """Append what was streamed since the last call; earlier text is never written again."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for opened in self._open.values():
            if not opened.stored:
                self._store_open(opened)
            for (field, _), stream in opened.streams.items():
                if stream.unsaved:
                    self._thread.outbox.store(history.add_fragment(opened.key, field, "".join(stream.unsaved)))
                    stream.unsaved.clear()
