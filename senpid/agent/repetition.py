"""Noticing a model that goes round in circles."""

from collections import defaultdict

from senpid.agent.history import ToolCall
from senpid.agent.host import TurnFailure

WARN_AT = 3
STOP_AT = 8
_SLOW_SECONDS = 5.0
_SLOW_WEIGHT = 0.125  # a slow call is more likely a wait for something than a loop

ADVICE = "\n[You have made this call before, with this same result. Try something else, or answer the user.]"


class Repetition:
    """Counts one turn's calls that had a result seen before. Any new result is progress, and clears the counts.

    So it catches a cycle of several calls too, but not a test that keeps failing between different edits.
    Equal calls in one reply count once, since the model made them before it saw any result.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._repeats: defaultdict[int, float] = defaultdict(float)
        self._in_this_reply: set[int] = set()
        self._stuck_on: str | None = None

    def advice(self, call: ToolCall, result: str, seconds: float) -> str:
        """Count a call, and return what to add to its result."""
        key = hash((call.name, call.arguments, result))
        if key not in self._seen:
            self._seen.add(key)
            self._repeats.clear()
            self._stuck_on = None
        if key not in self._in_this_reply:
            self._in_this_reply.add(key)
            self._repeats[key] += _SLOW_WEIGHT if seconds >= _SLOW_SECONDS else 1
        if self._repeats[key] >= STOP_AT:
            self._stuck_on = call.name
        return ADVICE if self._repeats[key] >= WARN_AT else ""

    def end_reply(self) -> None:
        """Raises TurnFailure if the turn should stop."""
        self._in_this_reply.clear()
        if self._stuck_on is not None:
            message = f"the model kept making the same `{self._stuck_on}` call with the same result, so it was stopped"
            raise TurnFailure("other", message, "tell it what to try instead")
