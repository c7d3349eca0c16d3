"""What the two model APIs have in common."""

import os
from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from senpid.agent.history import Entry, ToolCall
from senpid.agent.model.reply import Reply

Json = dict[str, Any]


class ToolSpec(msgspec.Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """All that goes to the model, less the history."""

    model: str
    instructions: str
    tools: Sequence[ToolSpec] = ()
    effort: str | None = None
    summary: str | None = None
    output_schema: Json | None = None


class Reader(Protocol):
    """Turns one stream's events into a reply."""

    @property
    def complete(self) -> bool:
        """The reply is whole, though figures may still follow."""

    @property
    def ended(self) -> bool:
        """No further event will come."""

    def read(self, events: list[bytes]) -> None: ...


class Api(Protocol):
    path: str

    def messages(self, entry: Entry, origin: str) -> list[Json]: ...

    def body(self, request: Request, history: bytes | bytearray) -> Json:
        """`history` is the encoded `messages` of each entry, with a comma before each."""

    def reader(self, reply: Reply, origin: str) -> Reader: ...


def tool_call(call_id: str | None, name: str, arguments: str) -> ToolCall:
    """Some local servers leave out the id, or the arguments of a call that has none."""
    return ToolCall(call_id or "call_" + os.urandom(12).hex(), name, arguments or "{}")


def valid_arguments(call: ToolCall) -> str:
    """Servers that render a chat template refuse a history whose arguments do not parse."""
    try:
        msgspec.json.decode(call.arguments, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return "{}"
    return call.arguments


def schema_format(schema: Json) -> Json:
    return {"name": "output", "schema": schema, "strict": True}
