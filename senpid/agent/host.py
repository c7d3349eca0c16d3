"""What a turn needs from whoever runs it, and how it can end."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from senpid.agent.history import Entry
from senpid.agent.items import AgentMessage, CommandExecution, FileChange, Input, Item, McpToolCall, Plan, Reasoning
from senpid.errors import SenpidError

Decision = Literal["accept", "acceptForSession", "decline", "cancel"]

Cause = Literal[
    "badRequest",
    "contextWindowExceeded",
    "httpConnectionFailed",
    "internalServerError",
    "modelNotFound",
    "other",
    "rateLimitExceeded",
    "responseStreamDisconnected",
    "unauthorized",
    "usageLimitExceeded",
]


class TurnFailure(SenpidError):
    """The turn cannot go on. Its text never holds a key."""

    resets_at: int | None = None  # when a spent limit is lifted, in Unix seconds, if the server said

    def __init__(self, cause: Cause, message: str, hint: str | None = None, http_status: int | None = None) -> None:
        super().__init__(message, hint)
        self.cause: Cause = cause
        self.http_status = http_status


class TurnCancelled(Exception):
    """The user answered an approval with `cancel`, which interrupts the turn."""


class TokenUsage(Struct, frozen=True, rename="camel"):
    total_tokens: int = 0
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_output_tokens: int = 0


class Listener(Protocol):
    """Is shown what the model says. These methods run on the event loop and must be quick.

    Every started item is completed, however the turn ends. An item is the same object each
    time and is filled in just before `item_completed`, so encode it during the call.
    """

    def item_started(self, item: Item) -> None: ...

    def item_completed(self, item: Item) -> None: ...

    def message_delta(self, item: AgentMessage | Plan, text: str) -> None: ...

    def reasoning_delta(self, item: Reasoning, part: Literal["summary", "content"], index: int, text: str) -> None:
        """More text for `item.summary[index]` or `item.content[index]`."""


class Host(Listener, Protocol):
    """Hears what one turn does. The plain methods run on the event loop and must be quick."""

    def item_backgrounded(self, item: CommandExecution) -> None:
        """This item goes on. Its output and its completion may come after the turn has ended."""

    def input_typed(self, item: CommandExecution, text: str) -> None:
        """The model typed into a background command, which may be an earlier turn's."""

    def output_delta(self, item: CommandExecution, text: str) -> None: ...

    def diff_updated(self, diff: str) -> None:
        """All of this turn's file changes so far, as one patch."""

    def tokens_used(self, usage: TokenUsage) -> None:
        """The cost of one model request."""

    def retrying(self, failure: TurnFailure, attempt: int, attempts: int) -> None: ...

    def warning(self, message: str) -> None:
        """Something is amiss, such as an MCP server that did not start, but the turn goes on."""

    def history_appended(self, entries: Sequence[Entry]) -> None: ...

    def history_replaced(self, entries: Sequence[Entry]) -> None: ...

    def context_compacted(self, tokens: int) -> None:
        """An estimate of what the model's input comes to now."""

    def answer_cut(self) -> None:
        """`Engine.cut_answer` has taken effect. The item that was streaming is completed next."""

    def take_steering(self) -> Sequence[Sequence[Input]]:
        """Hand over the messages that came in since the last call.

        Once this has come back empty after the model's last answer, the turn returns without
        yielding to the event loop, so no message can slip in between.
        """

    def active_goal(self) -> str | None:
        """The objective of the thread's goal, while that is active."""

    def goal_ended(self, status: Literal["complete", "blocked"]) -> None: ...

    async def approve(self, item: CommandExecution | FileChange | McpToolCall, reason: str | None) -> Decision:
        """Ask about an item that has been started. The wait is cancelled with the turn."""
