"""One thread's turns, as the prompts of an ACP session.

The agent is started at the first turn after the thread was loaded, and ends when the thread is unloaded. It keeps
the model's context itself. senpid stores the session's id, and before each prompt it restates the mode, the model
and the effort, since an agent that has restarted may have forgotten them.
"""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from senpid.acp.catalog import DEFAULT, Catalog
from senpid.acp.crowd import Crowd
from senpid.acp.messages import PromptEnd
from senpid.acp.options import CATEGORIES, Category
from senpid.acp.presets import Program, Setup
from senpid.acp.prompts import as_message, blocks_of, command_in, text_block
from senpid.acp.rights import Rights, rights_of
from senpid.acp.session import AgentSession, Place
from senpid.acp.updates import Updates
from senpid.agent.engine import EngineHost
from senpid.agent.history import Entry, ToolEntry
from senpid.agent.host import TurnCancelled, TurnFailure
from senpid.agent.items import Input, TextInput
from senpid.agent.session import Session
from senpid.protocol.types import Json
from senpid.server.settings import Settings
from senpid.server.thread_state import ThreadState

_STOPPED_EARLY = {
    "max_tokens": "The model stopped before the end of its answer, at its limit of tokens.",
    "max_turn_requests": "The agent stopped before the end of its work, at its limit of requests in one turn.",
}
_FORGOTTEN = "The agent's session could not be resumed, so it does not remember this thread's earlier turns."


class Stored(Struct, frozen=True):
    """What the store keeps of a thread's session."""

    session_id: str
    own: dict[Category, str] = {}  # what the agent chose by itself, which holds while the thread chooses nothing
    instructions: str = ""  # the last that it was sent
    has_answered: bool = False  # before that, an agent may not have stored the session


class Shared(NamedTuple):
    """What all threads of an instance have in common."""

    program: Program
    catalog: Catalog
    crowd: Crowd


class AcpEngine:
    """`earlier` is done once the thread's last process has gone: two must never hold one session."""

    def __init__(
        self,
        shared: Shared,
        thread: ThreadState,
        session: Session,
        notes: Sequence[Entry],
        earlier: asyncio.Event | None,
    ) -> None:
        self.closed = asyncio.Event()
        self._program, self._catalog, self._crowd = shared
        self._thread, self._session = thread, session
        self._notes = list(notes)  # for the next prompt: the user's own commands, and injected messages
        self._earlier = earlier
        self._stored: Stored | None = msgspec.json.decode(thread.load_engine_state(), type=Stored | None)
        self._agent: AgentSession | None = None
        self._chosen: dict[Category, str | None] = {}  # by the thread, for the running prompt

    async def run_turn(self, host: EngineHost, inputs: Sequence[Input], output_schema: Json | None = None) -> None:
        if not inputs:
            raise TurnFailure("badRequest", "an ACP agent needs a message to start a turn")
        await self._run(host, inputs)

    async def compact(self, host: EngineHost) -> None:
        await self._run(host, [TextInput("/compact")], compacts=True)

    def cut_answer(self) -> None:
        """ACP cannot add to a running prompt. The message is sent as the next one, within the same turn."""

    def add_context(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        self._notes += entries
        return entries

    async def close(self) -> None:
        try:
            if self._earlier:
                await self._earlier.wait()
            if self._agent:
                self._crowd.forget(self._agent)
                await self._agent.close(delete=not self._thread.record.key)
        finally:
            self.closed.set()

    async def _run(self, host: EngineHost, inputs: Sequence[Input], *, compacts: bool = False) -> None:
        settings = self._thread.settings
        rights = rights_of(settings, self._program)
        self._chosen = {
            "model": None if settings.model == DEFAULT else settings.model,
            "thought_level": settings.effort,
            "mode": rights.mode,
        }
        try:
            agent = await self._running_agent(host, settings, rights)
            await self._restate(host, agent)
            blocks = blocks_of(inputs, settings.cwd, agent.takes_images)
            if not await agent.has_command(command_in(blocks)):  # a slash command must stand alone
                blocks = as_message([*self._take_notes(host, settings), *blocks])
            await self._prompt(host, agent, blocks, rights, compacts)
        except TurnFailure as failure:
            if failure.cause == "unauthorized" and self._agent and not self._thread.cannot_resume:
                self._agent.connection.fail("is not logged in")  # the next one finds the new login
            raise
        finally:
            if self._agent and self._agent.is_open:
                self._catalog.learn(self._agent)
                self._crowd.note_idle(self._agent, self._is_spare)
            elif self._agent:
                self._agent.connection.fail("could not open its session")

    def _is_spare(self) -> bool:
        """An ephemeral thread's agent is still needed, to delete its session."""
        return bool(self._thread.record.key) and not (self._thread.subscribers or self._thread.cannot_resume)

    async def _running_agent(self, host: EngineHost, settings: Settings, rights: Rights) -> AgentSession:
        setup = self._program.preset.setups.get(rights.level, Setup())
        more_folders = [root for root in settings.roots if root != settings.cwd]
        place = Place(settings.cwd, setup.environment(self._session.environment), more_folders, setup.session_meta)
        if agent := self._agent:
            self._crowd.forget(agent)
            if agent.is_open and (agent.place == place or self._thread.cannot_resume):
                return agent
            await agent.close()
        elif self._earlier:
            await self._earlier.wait()
        agent = self._agent = AgentSession(self._program, place)
        agent.connection.on_failure = lambda: self._thread.set_cannot_resume(False)  # nothing is left to lose
        async with self._crowd.starting():
            await agent.start()
            if await self._resume(agent):
                return agent
            if self._stored and self._stored.has_answered:
                host.warning(_FORGOTTEN)
            await agent.open()
        own = {category: option.current for category, option in agent.options.items()}
        self._store(Stored(agent.id, own | (self._stored.own if self._stored else {})))
        return agent

    async def _resume(self, agent: AgentSession) -> bool:
        if self._stored is None or not agent.capabilities.can_resume:
            return False
        try:
            await agent.open(self._stored.session_id)
        except TurnFailure:
            if self._stored.has_answered or agent.connection.failure:
                raise
        return agent.is_open

    def _store(self, stored: Stored) -> None:
        if stored != self._stored:
            self._thread.save_engine_state(stored)
            self._stored = stored

    async def _restate(self, host: EngineHost, agent: AgentSession) -> None:
        assert self._stored
        for category in ("model", "thought_level"):
            option, value = agent.options.get(category), self._chosen[category]
            own = self._stored.own.get(category)
            if option and value is None and own in option.ids:
                value = own
            if value is None or (option and value == option.current):
                continue
            if category == "thought_level" and not (option and value in option.ids):
                self._session.warn_once(host, f"The agent has no effort `{value}` for this model, so it uses its own.")
            elif option:
                await agent.choose(category, value)
            else:
                raise TurnFailure("modelNotFound", f"{self._program.name} has no choice of models", f"use `{DEFAULT}`")
        if mode := self._chosen["mode"] or self._own_mode(self._stored):
            await self._set_mode(agent, mode)

    def _own_mode(self, stored: Stored) -> str | None:
        own, preset = stored.own.get("mode"), self._program.preset
        if preset.asking_mode is None or (own and preset.is_within(own, preset.asking_mode)):
            return own
        return preset.asking_mode

    async def _set_mode(self, agent: AgentSession, mode: str) -> None:
        name, offered = self._program.name, agent.options["mode"].ids if "mode" in agent.options else []
        if agent.mode == mode:
            return
        if mode not in offered:
            hint = f"it offers {', '.join(offered)}" if offered else "it has no modes"
            raise TurnFailure("other", f"{name} has no mode `{mode}`, so the turn was not started", hint)
        await agent.choose("mode", mode)
        if agent.mode != mode:
            raise TurnFailure("other", f"{name} is in mode `{agent.mode}`, not `{mode}`, so the turn was not started")

    def _take_notes(self, host: EngineHost, settings: Settings) -> list[Json]:
        assert self._stored
        texts = [note.text for note in self._notes if not isinstance(note, ToolEntry)]
        if self._notes:
            self._notes = []
            host.history_replaced([])
        instructions = "\n\n".join(filter(None, (settings.developer_instructions, settings.mode_instructions)))
        if instructions and (instructions != self._stored.instructions or not self._stored.has_answered):
            texts.insert(0, f"<instructions>\n{instructions}\n</instructions>")
        self._store(replace(self._stored, instructions=instructions))
        return [text_block(text) for text in texts]

    async def _prompt(
        self, host: EngineHost, agent: AgentSession, blocks: list[Json], rights: Rights, compacts: bool
    ) -> None:
        preset, stated = self._program.preset, {key: option.current for key, option in agent.options.items()}
        limit = None if rights.answer == "allow" else rights.mode or preset.asking_mode

        def check_mode(mode: str) -> None:
            if limit and preset.modes and not preset.is_within(mode, limit):
                agent.connection.fail(f"went from mode `{limit}` to `{mode}` by itself, so senpid stopped it")
            elif rights.mode and not preset.modes:
                host.warning(f"The agent has changed to mode `{mode}`. The next turn is in `{rights.mode}` again.")

        end: PromptEnd | None = None
        try:
            async with asyncio.timeout(None) as scope:  # which an approval's `cancel` ends
                cancel = lambda: None if scope.expired() else scope.reschedule(0)  # noqa: E731
                cwd, accepted = agent.place.cwd, self._session.approved
                updates = Updates(host, self._program, cwd, rights, accepted, cancel, check_mode)
                updates.set_compacting(compacts)
                self._thread.set_cannot_resume(not agent.capabilities.can_resume)
                end = await agent.prompt(blocks, updates)
        except TimeoutError:
            raise TurnCancelled from None
        finally:
            await updates.finish(end)
            self._record(agent, stated, has_answered=end is not None)
            if agent.connection.printed_noise and agent.is_open:
                self._session.warn_once(
                    host, f"{self._program.name} printed lines that are not ACP. They were skipped."
                )
        if end.stop_reason == "refusal":
            raise TurnFailure("other", "the model refused to go on", "put the request in other words")
        if end.stop_reason == "cancelled" and not updates.has_proposed_plan:
            raise TurnCancelled
        if warning := _STOPPED_EARLY.get(end.stop_reason):
            host.warning(warning)

    def _record(self, agent: AgentSession, stated: dict[Category, str], has_answered: bool) -> None:
        """What the agent has changed by itself, as after one of its slash commands, is restated from now on."""
        assert self._stored
        changed = {
            category: option.current
            for category in CATEGORIES
            if (option := agent.options.get(category))
            and option.current != stated.get(category)
            and self._chosen[category] is None
        }
        has_answered |= self._stored.has_answered
        self._store(replace(self._stored, own=self._stored.own | changed, has_answered=has_answered))
