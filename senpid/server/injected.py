"""The Responses API items of thread/inject_items, as entries of the model's history."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from senpid.agent.history import AssistantEntry, Entry, NoteEntry, UserEntry
from senpid.server.errors import unsupported


class _Text(Struct):
    type: Literal["input_text", "output_text"]
    text: str


class _Message(Struct, tag_field="type", tag="message"):
    role: Literal["user", "assistant", "developer", "system"]
    content: list[_Text]


class _Nothing(Struct, tag_field="type", tag="other"):
    """Codex's name for an item that the model never sees."""


def entries_of(items: list[Any]) -> list[Entry]:
    try:
        parsed = msgspec.convert(items, list[_Message | _Nothing])
    except msgspec.ValidationError as error:
        raise unsupported(f"items other than text messages: {error}") from None
    return [_entry(item) for item in parsed if isinstance(item, _Message)]


def _entry(message: _Message) -> Entry:
    text = "\n".join(part.text for part in message.content)
    if message.role == "assistant":
        return AssistantEntry(text)
    return UserEntry(text) if message.role == "user" else NoteEntry(text)
