"""An ACP agent as a kind of engine: which settings it can honour, and how they are reported."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

from msgspec.structs import replace

from senpid.acp import rights
from senpid.acp.catalog import DEFAULT, Catalog
from senpid.acp.crowd import Crowd
from senpid.acp.engine import AcpEngine, Shared
from senpid.acp.methods import AcpMethods
from senpid.acp.presets import Program
from senpid.agent.engine import Engine
from senpid.agent.history import Entry
from senpid.agent.session import Session
from senpid.agent.settings import WorkspaceWrite
from senpid.server import codex_ui, params
from senpid.server.connection import Connection, notify
from senpid.server.dispatch import Method
from senpid.server.engines import SettingsChange
from senpid.server.errors import refusal
from senpid.server.settings import Settings
from senpid.server.thread_state import ThreadState


class AcpEngines:
    uses_guidance = False

    def __init__(self, program: Program, folder: Path) -> None:
        self._program = program
        crowd = Crowd()
        self._catalog = Catalog(program, crowd, folder)
        self._shared = Shared(program, self._catalog, crowd)
        self._closed: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()  # of each thread's last engine
        self._warned: WeakSet[Connection] = WeakSet()

    def new(self, thread: ThreadState, session: Session, context: Sequence[Entry]) -> Engine:
        engine = AcpEngine(self._shared, thread, session, context, self._closed.get(thread.id))
        self._closed[thread.id] = engine.closed
        return engine

    def accept(self, change: SettingsChange) -> Settings:
        call, request, before, settings = change
        if isinstance(request, params.TurnStart) and request.output_schema is not None:
            raise refusal(
                "ACP cannot hold an answer to a schema: leave out outputSchema, and ask for JSON in the prompt"
            )
        if before and settings.cwd != before.cwd:
            raise refusal(f"an ACP session cannot move from {before.cwd}: start a new thread in {settings.cwd}")
        if settings.profile and settings.profile.startswith(":"):
            settings.with_known_profile()
        if problem := rights.unenforceable(settings, self._program):
            raise refusal(problem)
        if _asks_for_workspace(request) and call.client not in self._warned:
            self._warned.add(call.client)
            warning = {"threadId": None, "message": self._unconfined(settings)}
            call.afterwards(lambda: notify([call.client], "warning", warning))
        if codex_ui.is_ui(call.client) and not isinstance(request, params.TurnStart):
            settings = self._without_codexs_model(before, settings)
        return rights.without_echo(before, settings) if before else settings

    def _unconfined(self, settings: Settings) -> str:
        instead = "Only the agent decides what it asks about."
        if self._program.preset.modes:
            instead = "Instead, it asks before it changes a file or runs a command that its own rules do not allow."
        declined = "" if settings.may_ask else " With this approval policy, each request is declined."
        return f"senpid cannot confine {self._program.name} to the workspace. {instead}{declined}"

    def _without_codexs_model(self, before: Settings | None, settings: Settings) -> Settings:
        """Codex's terminal UI states the model in Codex's own config, which this agent may never have heard of."""
        offered = self._catalog.known.models if self._catalog.known else ()
        if settings.model in (None, DEFAULT, *(choice.id for choice in offered)):
            return settings
        return replace(settings, model=before.model if before else None, effort=before.effort if before else None)

    def reported(self, settings: Settings) -> Settings:
        return rights.reported(settings)

    def methods(self, usual: dict[str, Method]) -> dict[str, Method]:
        return AcpMethods(self._program, self._catalog, usual).table()

    async def close(self) -> None:
        await self._catalog.close()


def _asks_for_workspace(request: params.Overrides) -> bool:
    stated = [request.permissions]
    if isinstance(request, params.ThreadOverrides):
        stated += [request.sandbox, *map((request.config or {}).get, ("sandbox_mode", "default_permissions"))]
    elif isinstance(request, params.TurnStart) and isinstance(request.sandbox_policy, WorkspaceWrite):
        return True
    return any(each in ("workspace-write", ":workspace") for each in stated)
