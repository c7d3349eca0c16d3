"""What each model API must provide, and what it is given."""

import os
from collections.abc import Sequence
from typing import Protocol

import msgspec

from senpid.agent.history import AssistantEntry, ToolCall, ToolEntry, UserEntry
from senpid.agent.model.reply import Reply
from senpid.protocol.types import Json

EPHEMERAL = {"type": "ephemeral"}


class ToolSpec(msgspec.Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """All that goes to the model, less the history. `Model` fills in the second group."""

    instructions: str
    tools: Sequence[ToolSpec] = ()
    effort: str | None = None
    summary: str | None = None
    output_schema: Json | None = None
    cache_key: str | None = None  # None for a request whose prompt will not come again

    model: str = ""
    max_output_tokens: int | None = None
    temperature: float | None = None
    adjustments: frozenset[str] = frozenset()


class Reader(Protocol):
    """Turns one response into a reply, and sets `Reply.complete` once that is whole."""

    @property
    def ended(self) -> bool:
        """No further event will come. Figures may follow a complete reply."""

    def read(self, events: list[bytes]) -> None: ...

    def read_whole(self, body: bytes) -> None:
        """For a server that answers in one piece, though it was asked to stream."""


class Api(Protocol):
    """Entries come as `exchanges.py` arranges them, so they are in a valid order and hold nothing foreign."""

    path: str

    def headers(self, key: str | None) -> dict[str, str]: ...

    def user(self, entry: UserEntry) -> Json: ...

    def assistant(self, entry: AssistantEntry, adjustments: frozenset[str]) -> list[Json]: ...

    def results(self, results: Sequence[ToolEntry]) -> list[Json]: ...

    def body(self, request: Request, history: Sequence[bytes | bytearray]) -> Json:
        """`history` joins up to the encoded messages, with commas between them."""

    def reader(self, reply: Reply) -> Reader: ...


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def json_array(*pieces: bytes | bytearray) -> msgspec.Raw:
    return msgspec.Raw(b"".join((b"[", *pieces, b"]")))


def arguments_text(arguments: object) -> str:
    """Some servers send the arguments as an object, and not as its text."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else msgspec.json.encode(arguments).decode()


def add_call(reply: Reply, call_id: str | None, name: str | None, arguments: str) -> None:
    """Some servers leave out the id or repeat it, or send no arguments for a call that has none."""
    if not call_id or any(call.id == call_id for call in reply.calls):
        call_id = os.urandom(5).hex()[:9]  # Mistral's models take nine letters or digits only
    reply.calls.append(ToolCall(call_id, name or "", arguments.strip() or "{}"))


def schema_format(schema: Json) -> Json:
    return {"name": "output", "schema": schema, "strict": True}


def stated(**members: object) -> Json:
    return {name: value for name, value in members.items() if value is not None}
