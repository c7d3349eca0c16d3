"""Arranging any history so that the strictest server takes it.

History is stored as things happened. Chat templates, Mistral's above all, want a fixed rhythm: the user first,
then user and assistant in turn, each call followed by its result, and the assistant next after a result.

So history is cut into exchanges, each from one reply of the model up to the next. Within one, all that is ours or
the user's becomes one message, and a few words fill each place where a side had to speak and did not.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from senpid.agent.history import AssistantEntry, Entry, NoteEntry, ToolCall, ToolEntry, UserEntry
from senpid.agent.model import adjustments as adjust
from senpid.agent.model.api import Api
from senpid.protocol.types import Json

_USER_FILLER = UserEntry("(Go on.)")
_ASSISTANT_FILLER = AssistantEntry("(Noted.)")
_NO_IMAGE = "[an image was left out, since the model refused it]"
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


class Form(Struct, frozen=True):
    """All that decides how a history is encoded. Each of the last three counts entries from the start."""

    origin: str = ""
    adjustments: frozenset[str] = frozenset()
    without_reasoning: int = 0
    without_images: int = 0
    calls_as_text: int = 0


def starts_exchange(entry: Entry) -> bool:
    return isinstance(entry, AssistantEntry) and bool(entry.calls or (entry.text and not entry.text.isspace()))


def messages(api: Api, form: Form, entries: Sequence[Entry], start: int, end: int) -> list[Json]:
    """Those of the exchange from `start` up to `end`. Only a history's first may start without a reply."""
    said: list[UserEntry | NoteEntry] = []
    outputs: defaultdict[str, list[str]] = defaultdict(list)
    for position in range(start, end):
        entry = entries[position]
        if isinstance(entry, ToolEntry):
            outputs[entry.call_id].append(entry.output)
        elif not isinstance(entry, AssistantEntry):
            refused = entry.images and position < form.without_images
            said.append(NoteEntry(f"{entry.text}\n{_NO_IMAGE}") if refused else entry)
    found: list[Json] = []
    results: list[ToolEntry] = []
    if start < end and isinstance(reply := entries[start], AssistantEntry) and starts_exchange(reply):
        texts = [outputs[call.id].pop(0) if outputs[call.id] else "" for call in reply.calls]
        reply = _portable(reply, form, start)
        results = [
            ToolEntry(call.id, text if text.strip() else "(no output)")
            for call, text in zip(reply.calls, texts, strict=True)
        ]
        if results and not reply.native and start < form.calls_as_text:
            said.insert(0, NoteEntry(_told(reply.calls, results)))
            reply, results = AssistantEntry(reply.text or "(I will use a tool.)"), []
        found += api.assistant(reply, form.adjustments)
    if results:
        found += api.results(results)
    if results and said:
        found += api.assistant(_ASSISTANT_FILLER, form.adjustments)
    if said or not results:
        found.append(api.user(_joined(said)))
    return found


def _joined(said: Sequence[UserEntry | NoteEntry]) -> UserEntry:
    text = "\n\n".join(entry.text for entry in said if entry.text and not entry.text.isspace())
    images = tuple(url for entry in said for url in entry.images)
    return UserEntry(text or "(See the image.)", images) if text or images else _USER_FILLER


def _portable(reply: AssistantEntry, form: Form, position: int) -> AssistantEntry:
    """What a server sent for its own use goes back to that server and model only."""
    is_own = reply.origin == form.origin
    native = reply.native if is_own else ()
    if sealed := [each for each in reply.reasoning if each.origin == form.origin]:
        native = tuple(each.as_item() for each in sealed)
    if position < form.without_reasoning or adjust.NO_REASONING_BACK in form.adjustments:
        native = ()
    keeps_ids = is_own and adjust.SHORT_IDS not in form.adjustments
    calls = (
        ToolCall(call.id if keeps_ids else _short_id(position, number), _valid_name(call), _valid_arguments(call))
        for number, call in enumerate(reply.calls)
    )
    return replace(reply, text="" if reply.text.isspace() else reply.text, calls=tuple(calls), native=native)


def _short_id(position: int, number: int) -> str:
    """Unique, and nine letters or digits, which every server takes."""
    return hashlib.sha256(b"%d %d" % (position, number)).hexdigest()[:9]


def _valid_name(call: ToolCall) -> str:
    return _NOT_IN_NAMES.sub("_", call.name[:64]) or "unnamed"


def _valid_arguments(call: ToolCall) -> str:
    """Servers refuse a history whose arguments do not parse."""
    try:
        msgspec.json.decode(call.arguments, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return "{}"
    return call.arguments


def _told(calls: Sequence[ToolCall], results: Sequence[ToolEntry]) -> str:
    return "\n\n".join(
        f"<earlier_call>\nYou called {call.name} with {call.arguments}. Its result:\n{result.output}\n</earlier_call>"
        for call, result in zip(calls, results, strict=True)
    )
