"""Replacing a long history with a summary of it."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from senpid.agent.history import AssistantEntry, Entry, NoteEntry, ToolCall, ToolEntry, UserEntry
from senpid.agent.host import TurnFailure
from senpid.agent.text import clip

_ATTEMPTS = 8

_REQUEST = NoteEntry(
    "<compaction>\nThe conversation above is about to be replaced by your summary of it. Write that summary "
    "now: what the user wants, their constraints, what was done and found, the files involved, and what is "
    "left to do. Keep exact names, paths and errors.\n</compaction>"
)


async def summarize(
    entries: Sequence[Entry], ask: Callable[[list[Entry]], Awaitable[str]], keep_chars: int
) -> list[Entry]:
    """The user's latest messages, up to `keep_chars`, and then a summary of everything."""
    shown, dropped = list(entries), False
    for attempt in range(_ATTEMPTS):
        try:
            summary = await ask([*shown, _REQUEST])
            break
        except TurnFailure as failure:
            if failure.cause != "contextWindowExceeded" or attempt == _ATTEMPTS - 1:
                raise
        shown = [_shorten(entry, 8000 >> attempt) for entry in shown]
        if attempt:
            shown, dropped = _without_oldest(shown), True
    if not summary.strip():
        raise TurnFailure("other", "the model wrote an empty summary, so the history was left as it is")
    gap = " Its oldest part did not fit and is not covered." if dropped else ""
    note = f"<summary>\nThis stands for the conversation so far.{gap}\n\n{summary}\n</summary>"
    return [*_latest_messages(entries, keep_chars), NoteEntry(note)]


def _latest_messages(entries: Sequence[Entry], budget: int) -> list[Entry]:
    kept: list[Entry] = []
    for entry in reversed(entries):
        if isinstance(entry, UserEntry) and entry.text:
            if len(entry.text) > budget and kept:
                break
            kept.append(UserEntry(clip(entry.text, budget)))
            budget -= len(entry.text) + 20  # a message costs a few tokens besides its text
    return kept[::-1]


def _shorten(entry: Entry, limit: int) -> Entry:
    if isinstance(entry, ToolEntry):
        return replace(entry, output=clip(entry.output, limit))
    if isinstance(entry, AssistantEntry):
        calls = (call if len(call.arguments) <= limit else ToolCall(call.id, call.name, "{}") for call in entry.calls)
        return AssistantEntry(clip(entry.text, limit), tuple(calls))
    return type(entry)(clip(entry.text, limit))


def _without_oldest(entries: list[Entry]) -> list[Entry]:
    """Drop a third, but no call without its results, and no earlier summary."""
    start = len(entries) // 3
    while start and isinstance(entries[start], ToolEntry):
        start -= 1
    summaries = [old for old in entries[:start] if isinstance(old, NoteEntry) and old.text.startswith("<summary>")]
    return [*summaries, *entries[start:]]
