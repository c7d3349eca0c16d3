"""What the model remembers of a thread, in a form that suits every model API."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct


class _Entry(Struct, frozen=True, omit_defaults=True, tag_field="type", gc=False):
    pass


class UserEntry(_Entry, frozen=True, tag="user"):
    text: str
    images: tuple[str, ...] = ()  # URLs, often data: URLs


class NoteEntry(_Entry, frozen=True, tag="note"):
    """Words of ours for the model: a skill's text, a summary, news of an interruption, a tool's image."""

    text: str
    images: tuple[str, ...] = ()


class ToolCall(Struct, frozen=True, gc=False):
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, so possibly invalid


class SealedReasoning(Struct, frozen=True, gc=False):
    """How 0.1.0 stored encrypted reasoning from the Responses API. Newer entries have it in `native`."""

    origin: str
    id: str
    content: str
    summary: tuple[str, ...] = ()

    def as_item(self) -> dict[str, Any]:
        summary = [{"type": "summary_text", "text": text} for text in self.summary]
        return {"type": "reasoning", "id": self.id, "summary": summary, "encrypted_content": self.content}


class AssistantEntry(_Entry, frozen=True, tag="assistant"):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: tuple[SealedReasoning, ...] = ()
    context_tokens: int = 0  # the size of the context up to and with this entry, if the model said
    origin: str = ""  # the endpoint and the model that made it
    native: tuple[dict[str, Any], ...] = ()  # what only `origin` can take back, such as reasoning, in its API's form
    table: str | None = None  # the config's `[models.NAME]` that it came by


class ToolEntry(_Entry, frozen=True, tag="tool"):
    call_id: str
    output: str


Entry = UserEntry | NoteEntry | AssistantEntry | ToolEntry


def unanswered_from(entries: Sequence[Entry]) -> int:
    """Where the user's message that still awaits the model starts; the end, if there is none."""
    for index in reversed(range(len(entries))):
        if isinstance(entries[index], UserEntry):
            return index
        if not isinstance(entries[index], NoteEntry):
            break
    return len(entries)


def missing_results(history: Sequence[Entry]) -> list[Entry]:
    """Results for the calls that a cut turn left open. Model APIs refuse a history without them."""
    answered = set()
    for entry in reversed(history):
        if isinstance(entry, ToolEntry):
            answered.add(entry.call_id)
        elif isinstance(entry, AssistantEntry):
            cut = "The turn was cut before this call returned. It may have run in part, or not at all."
            return [ToolEntry(call.id, cut) for call in entry.calls if call.id not in answered]
        else:
            break
    return []
