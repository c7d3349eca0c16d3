"""The built-in agent as a kind of engine. It can honour every setting and method."""

from collections.abc import Sequence

from senpid.agent.conversation import Conversation
from senpid.agent.engine import Engine
from senpid.agent.history import Entry
from senpid.agent.session import Session
from senpid.server.dispatch import Method
from senpid.server.engines import SettingsChange
from senpid.server.settings import Settings
from senpid.server.thread_state import ThreadState


class BuiltInEngines:
    uses_guidance = True

    def new(self, thread: ThreadState, session: Session, context: Sequence[Entry]) -> Engine:
        return Conversation(session, context)

    def accept(self, change: SettingsChange) -> Settings:
        return change.after.with_known_profile()

    def reported(self, settings: Settings) -> Settings:
        return settings

    def methods(self, usual: dict[str, Method]) -> dict[str, Method]:
        return usual

    async def close(self) -> None:
        """Its MCP servers belong to the `Agent`."""
