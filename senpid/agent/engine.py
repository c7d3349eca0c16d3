"""What a thread needs of whatever does its work. `Conversation` is the built-in engine."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from senpid.agent.history import Entry
from senpid.agent.host import Host
from senpid.agent.items import Input
from senpid.protocol.types import Json


class Step(Struct, frozen=True):
    step: str
    status: Literal["pending", "inProgress", "completed"]


class EngineHost(Host, Protocol):
    """All that a turn can be told. The built-in engine has no need of the additions."""

    def steps_updated(self, steps: Sequence[Step]) -> None:
        """The agent's list of things to do, whole."""

    def context_measured(self, tokens: int, window: int) -> None:
        """How much of the model's window is in use, from an engine that knows better than the config."""


class Engine(Protocol):
    """It runs one turn or compaction at a time, with the settings that its session has then."""

    async def run_turn(self, host: EngineHost, inputs: Sequence[Input], output_schema: Json | None = None) -> None:
        """Work until the model is done. With no inputs, go on with the thread's goal.

        Raises TurnFailure or TurnCancelled. The caller cancels the task to interrupt.
        """

    def cut_answer(self) -> None:
        """A steering message is waiting at the host. Take it as soon as possible."""

    async def compact(self, host: EngineHost) -> None: ...

    def add_context(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Tell the model something without starting a turn. Returns the entries for the caller to store.

        During a turn, the engine stores them through its host instead, once the history has room for them.
        """

    async def close(self) -> None:
        """End any process of the engine's own. The session is closed separately."""
