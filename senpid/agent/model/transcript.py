"""A thread's history in memory, with what each request needs of it kept up to date."""

from collections.abc import Iterable

import msgspec

from senpid.agent.history import AssistantEntry, Entry, ToolEntry, UserEntry
from senpid.agent.model.api import Api
from senpid.agent.text import CHARS_PER_TOKEN

_TOKENS_PER_IMAGE = 1000


class Transcript:
    """Entries are only appended, so each is encoded and counted once however long the thread grows."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self._origin = ""
        self._encoded = bytearray()
        self._encoded_entries = 0
        self._tokens = 0
        self._counted_entries = 0

    def encoded(self, api: Api, origin: str) -> bytearray:
        """The API's messages as JSON, with a comma before each."""
        if origin != self._origin:
            self._origin, self._encoded, self._encoded_entries = origin, bytearray(), 0
        fresh = self.entries[self._encoded_entries :]
        if messages := [message for entry in fresh for message in api.messages(entry, origin)]:
            self._encoded += b"," + msgspec.json.encode(messages)[1:-1]
        self._encoded_entries = len(self.entries)
        return self._encoded

    def tokens(self) -> int:
        """The model's last count of the context, plus an estimate for what came after."""
        for entry in self.entries[self._counted_entries :]:
            if isinstance(entry, AssistantEntry) and entry.context_tokens:
                self._tokens = entry.context_tokens
            else:
                self._tokens += _estimate(entry)
        self._counted_entries = len(self.entries)
        return self._tokens


def _estimate(entry: Entry) -> int:
    if isinstance(entry, ToolEntry):
        return len(entry.output) // CHARS_PER_TOKEN
    tokens = len(entry.text) // CHARS_PER_TOKEN
    if isinstance(entry, UserEntry):
        tokens += _TOKENS_PER_IMAGE * len(entry.images)
    elif isinstance(entry, AssistantEntry):
        tokens += sum(len(call.arguments) for call in entry.calls) // CHARS_PER_TOKEN
    return tokens
