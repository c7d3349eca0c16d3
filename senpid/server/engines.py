"""What differs from one kind of engine to another. The store, the methods and approvals are the same for all."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from senpid.agent.engine import Engine
from senpid.agent.history import Entry
from senpid.agent.session import Session
from senpid.server.connection import Call
from senpid.server.dispatch import Method
from senpid.server.params import Overrides
from senpid.server.settings import Settings
from senpid.server.thread_state import ThreadState


class SettingsChange(NamedTuple):
    """A request that opens a thread or starts a turn, and the settings that it would lead to."""

    call: Call
    request: Overrides
    before: Settings | None  # None for a new thread
    after: Settings


class Engines(Protocol):
    uses_guidance: bool  # whether senpid gives the model its AGENTS.md files

    def new(self, thread: ThreadState, session: Session, context: Sequence[Entry]) -> Engine:
        """Called at a loaded thread's first turn, with the entries that were stored for it."""

    def accept(self, change: SettingsChange) -> Settings:
        """The settings to keep. Raises RpcError for those that these engines cannot honour."""

    def reported(self, settings: Settings) -> Settings:
        """The settings as clients are told them: with only the rights that are enforced."""

    def methods(self, usual: dict[str, Method]) -> dict[str, Method]:
        """The server's methods, with any that work otherwise for these engines replaced."""

    async def close(self) -> None:
        """End any process that belongs to no thread."""
