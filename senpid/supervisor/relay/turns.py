"""What one client has seen begin and not yet end, and the endings it is owed if the backend goes."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw

from senpid.protocol.envelope import UNREADABLE, Json
from senpid.relay.fields import rows, table, text

JOINED = ""  # stands for the id of a turn that was already running when the client subscribed
TEXT_DELTAS = ("item/agentMessage/delta", "item/plan/delta")


class _Ref(msgspec.Struct, gc=False):
    id: str = ""


class _Progress(msgspec.Struct, rename="camel", gc=False):
    thread_id: str = ""
    turn_id: str = ""
    item_id: str = ""
    delta: str = ""
    turn: _Ref | None = None
    item: _Ref | None = None


_decode_progress = msgspec.json.Decoder(_Progress).decode


@dataclass
class _OpenItem:
    started: Raw  # the params of its `item/started`
    text: bytearray = field(default_factory=bytearray)


@dataclass
class OpenTurn:
    thread_id: str
    id: str
    announced: bool = False  # by `turn/started`
    announced_by_relay: bool = False
    items: dict[str, _OpenItem] = field(default_factory=dict)

    def item_endings(self, stored: Json, now_ms: int) -> Iterator[Json]:
        """`item/completed` params for its open items: as stored if they were, else as far as they got."""
        finished = {text(item, "id"): item for item in rows(stored, "items")}
        for item_id, opened in self.items.items():
            started = msgspec.json.decode(opened.started)
            item = finished.get(item_id) or table(started, "item")
            if len(opened.text) > len(text(item, "text").encode()):
                item = item | {"text": opened.text.decode()}
            if item.get("status") == "inProgress":
                item = item | {"status": "failed"}
            yield {"threadId": self.thread_id, "turnId": self.id, "item": item, "completedAtMs": now_ms}

    def ending(self, stored: Json, reason: str) -> Json:
        """`turn/completed` params."""
        turn = stored | {"id": self.id, "items": [], "itemsView": "notLoaded"}
        if stored.get("status") != "completed":
            turn |= {"status": "failed", "error": {"message": reason, "codexErrorInfo": "other"}}
        return {"threadId": self.thread_id, "turn": turn}


class OpenTurns:
    def __init__(self) -> None:
        self._turns: dict[tuple[str, str], OpenTurn] = {}
        self._items: dict[str, _OpenItem] = {}
        self._ended: deque[tuple[str, str]] = deque(maxlen=64)  # replies and items can trail their turn

    def __iter__(self) -> Iterator[OpenTurn]:
        return iter(list(self._turns.values()))

    def has_ended(self, thread_id: str, turn_id: str) -> bool:
        return (thread_id, turn_id) in self._ended

    def open(self, thread_id: str, turn_id: str) -> OpenTurn | None:
        key = (thread_id, turn_id)
        if key not in self._turns and key not in self._ended:
            if turn_id != JOINED:
                self._turns.pop((thread_id, JOINED), None)
            elif any(turn.thread_id == thread_id for turn in self._turns.values()):
                return None
            self._turns[key] = OpenTurn(thread_id, turn_id)
        return self._turns.get(key)

    def close(self, thread_id: str, turn_id: str) -> None:
        self._ended.append((thread_id, turn_id))
        self._drop((thread_id, turn_id))
        self._drop((thread_id, JOINED))

    def leave(self, thread_id: str) -> None:
        for key in [key for key in self._turns if key[0] == thread_id]:
            self._drop(key)

    def _drop(self, key: tuple[str, str]) -> None:
        if turn := self._turns.pop(key, None):
            for item_id in turn.items:
                self._items.pop(item_id, None)

    def follow(self, method: str, params: Raw) -> str | None:
        """Take note of a turn or item notification, and return its thread's id; None if it was told already."""
        try:
            progress = _decode_progress(params)
        except UNREADABLE:
            return ""
        thread_id = progress.thread_id
        if progress.delta:
            if item := self._items.get(progress.item_id):
                item.text += progress.delta.encode()
        elif progress.turn and method == "turn/completed":
            self.close(thread_id, progress.turn.id)
        elif progress.turn:
            if turn := self.open(thread_id, progress.turn.id):
                if turn.announced_by_relay:
                    return None
                turn.announced = True
        elif progress.item and method == "item/started":
            if turn := self.open(thread_id, progress.turn_id):
                turn.items[progress.item.id] = self._items[progress.item.id] = _OpenItem(params.copy())
        elif progress.item and (turn := self._turns.get((thread_id, progress.turn_id))):
            turn.items.pop(progress.item.id, None)
            self._items.pop(progress.item.id, None)
        return thread_id
