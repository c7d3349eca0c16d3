"""A thread's history in memory, with what each request needs of it kept up to date."""

from collections.abc import Iterable

import msgspec

from senpid.agent.history import AssistantEntry, Entry, ToolEntry
from senpid.agent.model import exchanges
from senpid.agent.model.api import Api
from senpid.agent.model.exchanges import Form
from senpid.agent.text import CHARS_PER_TOKEN, count_words

_TOKENS_PER_IMAGE = 1000


class Transcript:
    """Entries are only appended, so a request encodes and counts just the latest, however long the thread grows."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self.form = Form()  # as the server last took it
        self._encoded_as: Form | None = None
        self._encoded = bytearray()
        self._open_exchange = 0  # where the last reply is; it and all after it are not in `_encoded`
        self._scanned = 0
        self._tokens = 0
        self._estimated = 0
        self._counted = 0
        self._words = 0
        self._entries_in_words = 0

    def encoded(self, api: Api, form: Form) -> tuple[bytearray, bytes]:
        """The API's messages as JSON, with commas between them, in two pieces."""

        def up_to(end: int) -> bytes:
            return msgspec.json.encode(exchanges.messages(api, form, self.entries, self._open_exchange, end))[1:-1]

        if form != self._encoded_as:
            self._encoded_as, self._encoded, self._open_exchange, self._scanned = form, bytearray(), 0, 0
        for position in range(self._scanned, len(self.entries)):
            if exchanges.starts_exchange(self.entries[position]):
                self._encoded += up_to(position)
                self._encoded += b","
                self._open_exchange = position
        self._scanned = len(self.entries)
        return self._encoded, up_to(len(self.entries))

    def tokens(self, besides: int = 0) -> int:
        """The model's last count of the context, plus an estimate for what came after.

        `besides` is the size of the instructions and tools, which a count of the model's includes already.
        """
        self._count()
        return self._tokens + (besides if self._tokens == self._estimated else 0)

    def estimate(self) -> int:
        """The tokens of the entries alone."""
        self._count()
        return self._estimated

    def words(self) -> int:
        self._words += sum(count_words(_text(entry)) for entry in self.entries[self._entries_in_words :])
        self._entries_in_words = len(self.entries)
        return self._words

    def _count(self) -> None:
        for entry in self.entries[self._counted :]:
            estimate = _estimate(entry)
            self._estimated += estimate
            counted = isinstance(entry, AssistantEntry) and entry.context_tokens
            self._tokens = counted or self._tokens + estimate
        self._counted = len(self.entries)


def _text(entry: Entry) -> str:
    return entry.output if isinstance(entry, ToolEntry) else entry.text


def _estimate(entry: Entry) -> int:
    tokens = len(_text(entry)) // CHARS_PER_TOKEN
    if isinstance(entry, AssistantEntry):
        tokens += sum(len(call.arguments) for call in entry.calls) // CHARS_PER_TOKEN
    elif not isinstance(entry, ToolEntry):
        tokens += _TOKENS_PER_IMAGE * len(entry.images)
    return tokens
