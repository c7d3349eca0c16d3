"""What the model remembers of a thread, in a form that suits every model API."""

from collections.abc import Sequence

from msgspec import Struct


class _Entry(Struct, frozen=True, omit_defaults=True, tag_field="type", gc=False):
    pass


class UserEntry(_Entry, frozen=True, tag="user"):
    text: str
    images: tuple[str, ...] = ()  # URLs, often data: URLs


class NoteEntry(_Entry, frozen=True, tag="note"):
    """Words of ours for the model: a skill's text, a summary, news of an interruption."""

    text: str


class ToolCall(Struct, frozen=True, gc=False):
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, so possibly invalid


class SealedReasoning(Struct, frozen=True, gc=False):
    """Encrypted reasoning, which only the endpoint and model that made it (`origin`) can take back."""

    origin: str
    id: str
    content: str
    summary: tuple[str, ...] = ()


class AssistantEntry(_Entry, frozen=True, tag="assistant"):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: tuple[SealedReasoning, ...] = ()
    context_tokens: int = 0  # the size of the context up to and with this entry, if the model said


class ToolEntry(_Entry, frozen=True, tag="tool"):
    call_id: str
    output: str


Entry = UserEntry | NoteEntry | AssistantEntry | ToolEntry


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
