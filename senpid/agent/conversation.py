"""One thread's turns: the model speaks, its tools run, and so on until it has no more to do."""

import asyncio
import contextlib
import hashlib
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from senpid.agent import compaction, non_answers, prompt
from senpid.agent.diff import TurnDiff
from senpid.agent.guidance import Skill
from senpid.agent.history import (
    AssistantEntry,
    Entry,
    NoteEntry,
    ToolCall,
    ToolEntry,
    UserEntry,
    missing_results,
    unanswered_from,
)
from senpid.agent.host import Host, TurnCancelled, TurnFailure
from senpid.agent.items import ContextCompaction, Input
from senpid.agent.model.api import Request
from senpid.agent.model.exchanges import Form
from senpid.agent.model.reply import Reply
from senpid.agent.model.transcript import Transcript
from senpid.agent.plan import PlanSplitter
from senpid.agent.repetition import Repetition
from senpid.agent.session import Session
from senpid.agent.settings import ThreadSettings
from senpid.agent.tools.base import Tool, ToolContext, run_call
from senpid.agent.tools.built_in import BUILT_IN
from senpid.agent.tools.goal import UPDATE_GOAL
from senpid.agent.tools.mcp import mcp_tools
from senpid.agent.user_input import entries_for
from senpid.errors import SenpidError
from senpid.protocol.types import Json

if TYPE_CHECKING:
    from senpid.agent.model.model import Model

_KEPT_MESSAGE_CHARS = 8000  # of the user's own words, beside a summary


class _AnswerCut(Exception):
    pass


class Conversation:
    """The built-in `Engine`. Its history stays valid for the model APIs, however a turn ends."""

    def __init__(self, session: Session, history: Iterable[Entry] = ()) -> None:
        self._session = session
        self._agent = session.agent
        self._transcript = Transcript(history)
        self._cache_key = ""
        self._answering: asyncio.Timeout | None = None
        self._waiting: list[Entry] | None = None  # context that came during a turn; None between turns

    @property
    def settings(self) -> ThreadSettings:
        return self._session.settings

    async def run_turn(self, host: Host, inputs: Sequence[Input], output_schema: Json | None = None) -> None:
        with self._working(host):
            skills = self._skills()
            self._append(host, self._message(host, inputs, skills) if inputs else [prompt.CONTINUE])
            self._cache_key = self._cache_key or _cache_key(self.settings.cwd, self._transcript.entries[0])
            diff, repetition = TurnDiff(), Repetition()
            try:
                await self._model()
                await self._wait_for_mcp(host)
                while True:
                    self._take_waiting(host)
                    tools = self._tools(host)
                    calls = await self._step(host, self._request(host, tools, skills, output_schema))
                    await self._run_calls(host, tools, calls, diff, repetition)
                    if self._take_steering(host, skills):
                        repetition = Repetition()
                    elif not calls:
                        return
                    repetition.end_reply()
            except (asyncio.CancelledError, TurnCancelled):
                self._append(host, [*missing_results(self._transcript.entries), prompt.INTERRUPTED])
                raise
            except SenpidError:
                self._repair(host)
                self._take_steering(host, skills)  # its sender was told that it had arrived
                raise

    def _take_steering(self, host: Host, skills: Sequence[Skill]) -> bool:
        messages = host.take_steering()
        for message in messages:
            self._append(host, self._message(host, message, skills))
        return bool(messages)

    def cut_answer(self) -> None:
        if self._answering and not self._answering.expired():
            self._answering.reschedule(0)

    async def compact(self, host: Host) -> None:
        with self._working(host):
            await self._compact(host, len(self._transcript.entries))

    def add_context(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        if self._waiting is not None:  # nothing may come between a call and its result
            self._waiting += entries
            return ()
        added = [*missing_results(self._transcript.entries), *entries]
        self._transcript.entries += added
        return added

    async def close(self) -> None:
        """Every process that it uses belongs to the session."""

    @contextlib.contextmanager
    def _working(self, host: Host) -> Iterator[None]:
        self._repair(host)
        self._waiting = []
        try:
            yield
        finally:
            self._take_waiting(host)
            self._waiting = None

    def _take_waiting(self, host: Host) -> None:
        if self._waiting:
            self._append(host, [*missing_results(self._transcript.entries), *self._waiting])
            self._waiting = []

    async def _run_calls(
        self, host: Host, tools: dict[str, Tool[Any]], calls: Sequence[ToolCall], diff: TurnDiff, repetition: Repetition
    ) -> None:
        visited, attachments = [], []
        for call in calls:
            context, started = ToolContext(self._session, host, diff), time.monotonic()
            result = await run_call(tools, call, context)
            result += repetition.advice(call, result, time.monotonic() - started)
            self._append(host, [ToolEntry(call.id, result)])
            visited += context.visited
            attachments += context.attachments
        if entries := [*self._new_instructions(host, visited), *attachments]:
            self._append(host, entries)

    def _new_instructions(self, host: Host, visited: Sequence[Path]) -> Iterator[Entry]:
        """Each subfolder's AGENTS.md, unless the model still has it as it is now."""
        for file in self._agent.guidance.instructions_towards(visited, self.settings.cwd):
            self._session.warn_once(host, file.problem)
            note = prompt.subfolder_instructions(file)
            if file.text and note not in self._transcript.entries:
                yield note

    def _skills(self) -> list[Skill]:
        settings = self.settings
        found = self._agent.guidance.skills(settings.cwd).skills if settings.skills else []
        return [skill for skill in found if not skill.is_among(settings.disabled_skills)]

    async def _model(self) -> "Model":
        choice = self.settings.model
        if not self._agent.models.knows(choice):
            answers = (entry for entry in reversed(self._transcript.entries) if isinstance(entry, AssistantEntry))
            if next((entry.table for entry in answers if entry.origin), None) == choice:
                # Or its name would be taken for a model at the default's server, which would get the whole history.
                message = f"this thread uses [models.{choice}], which is no longer in the config"
                raise TurnFailure("modelNotFound", message, "put it back, or choose another model")
        return await self._agent.model(choice)

    async def _step(self, host: Host, request: Request) -> Sequence[ToolCall]:
        """One usable reply of the model. Returns its calls."""
        for attempt in itertools.count():
            model = await self._model()
            if model.facts.calls_tools is False and request.tools:
                self._session.warn_once(
                    host, f"The server says that {model.name} cannot call tools. `senpid doctor` has more."
                )
            reply = Reply(PlanSplitter(host) if self.settings.planning else host)
            try:
                await self._answer_within_context(host, model, request, reply)
            except _AnswerCut:
                break
            names = {tool.name for tool in request.tools}
            problem = non_answers.examine(
                reply, names, model.client.table, wants_json=request.output_schema is not None
            )
            if problem:
                reply.calls = []
            self._append(host, [model.entry(reply, self._agent.models.table(self.settings.model))])
            if problem is None:
                if reply.stop != "done":
                    host.warning(f"The model stopped before the end of its answer: {reply.stop_reason}")
                return reply.calls
            if problem.advice is None or attempt == non_answers.MAX_IN_A_ROW:
                raise problem.failure
            self._append(host, [problem.advice])
        return ()

    async def _answer_within_context(self, host: Host, model: "Model", request: Request, reply: Reply) -> None:
        """Room is made once: beforehand if the context is nearly full, or else when it turns out to be."""
        compacted = model.is_nearly_full(request, self._transcript) and await self._make_room(host)
        while True:
            try:
                await self._answer(host, model, request, reply)
                return
            except TurnFailure as failure:
                if failure.cause in ("badRequest", "internalServerError", "modelNotFound"):
                    self._drop_new_images(host)
                if failure.cause != "contextWindowExceeded":
                    raise
                if compacted or not (compacted := await self._make_room(host)):
                    raise model.explain_overflow(failure, request, self._transcript) from None

    async def _answer(self, host: Host, model: "Model", request: Request, reply: Reply) -> None:
        """What was shown of a reply that fails stays in the history, unless it came from a cut prompt."""
        try:
            await self._ask(host, model, request, self._transcript, reply, steerable=True)
        except BaseException as error:
            overflowed = isinstance(error, TurnFailure) and error.cause == "contextWindowExceeded"
            if reply.shown and overflowed:
                host.warning(f"The answer above is discarded, since {error}.")
            elif reply.shown and reply.text:
                self._append(host, [AssistantEntry(reply.text)])
            reply.start_over()
            raise

    async def _ask(
        self,
        host: Host,
        model: "Model",
        request: Request,
        transcript: Transcript,
        reply: Reply,
        *,
        steerable: bool = False,
    ) -> None:
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._answering = scope if steerable else None
                await model.ask(request, transcript, reply, host)
        except TimeoutError:
            if not scope.expired():
                raise
            if not (reply.complete and reply.usage):  # else the answer was whole, and only its connection lingered
                host.answer_cut()
                raise _AnswerCut from None
        finally:
            self._answering = None
            reply.end_item()
        try:
            model.check(request, transcript, reply)
        finally:
            if reply.usage:
                host.tokens_used(reply.usage)

    async def _make_room(self, host: Host) -> bool:
        """A message that awaits its answer is left as it is. If it is too long by itself, nothing is given up."""
        end = unanswered_from(self._transcript.entries)
        window = self._agent.models.context_window(self.settings.model)
        helps = end > 0 and not (window and Transcript(self._transcript.entries[end:]).estimate() > window)
        if helps:
            await self._compact(host, end)
        return helps

    async def _compact(self, host: Host, end: int) -> None:
        """Replace the entries before `end` with a summary."""
        model, request = await self._model(), Request(instructions=prompt.BASE)

        async def ask(entries: list[Entry]) -> str:
            # This request has no tools and other instructions, so servers may refuse calls and signed reasoning.
            transcript, reply = Transcript(entries), Reply(None)
            transcript.form = Form(without_reasoning=len(entries), calls_as_text=len(entries))
            await self._ask(host, model, request, transcript, reply)
            return reply.text

        item = ContextCompaction()
        host.item_started(item)
        try:
            if end:
                entries = self._transcript.entries
                keep = min(_KEPT_MESSAGE_CHARS, self._session.tool_output_limit // 2)
                self._replace(host, [*await compaction.summarize(entries[:end], ask, keep), *entries[end:]])
                host.context_compacted(self._transcript.tokens())
        finally:
            host.item_completed(item)

    def _drop_new_images(self, host: Host) -> None:
        """An image that the model refuses would otherwise fail every later turn too."""
        entries = list(self._transcript.entries)
        for at in reversed(range(len(entries))):
            if not isinstance(message := entries[at], UserEntry | NoteEntry):
                break
            if message.images:
                entries[at] = replace(
                    message, text=f"{message.text}\n[an image was removed after the request failed]", images=()
                )
        if entries != self._transcript.entries:
            self._replace(host, entries)

    def _request(
        self, host: Host, tools: dict[str, Tool[Any]], skills: Sequence[Skill], output_schema: Json | None
    ) -> Request:
        settings = self.settings
        files = self._agent.guidance.instructions(settings.cwd)
        for file in files:
            self._session.warn_once(host, file.problem)
        instructions = prompt.workspace_instructions(settings, self._agent.permissions.rules, files, skills)
        if goal := host.active_goal():
            instructions += prompt.goal_instructions(goal)
        return Request(
            instructions=instructions,
            tools=[tool.spec for tool in tools.values()],
            effort=settings.effort or self._agent.models.config(settings.model).effort,
            summary=settings.summary,
            output_schema=output_schema,
            cache_key=self._cache_key,
        )

    def _tools(self, host: Host) -> dict[str, Tool[Any]]:
        tools = [*BUILT_IN, *mcp_tools(self._session.mcp_servers), *([UPDATE_GOAL] if host.active_goal() else [])]
        return {tool.spec.name: tool for tool in tools if tool.spec.name not in self.settings.disabled_tools}

    async def _wait_for_mcp(self, host: Host) -> None:
        self._session.start_mcp_servers()
        for server in self._session.mcp_servers:
            await server.ready()
            if server.state != "connected":
                problem = f"MCP server {server.name} is not available: {server.error or 'it is still starting'}"
                if server.config.required:
                    raise TurnFailure("other", problem, f"check [mcp_servers.{server.name}] and `senpid logs`")
                self._session.warn_once(host, problem)

    def _message(self, host: Host, inputs: Sequence[Input], skills: Sequence[Skill]) -> list[Entry]:
        return entries_for(inputs, self.settings.cwd, skills, self._agent.guidance, host)

    def _repair(self, host: Host) -> None:
        if results := missing_results(self._transcript.entries):
            self._append(host, results)

    def _append(self, host: Host, entries: Sequence[Entry]) -> None:
        host.history_appended(entries)
        self._transcript.entries += entries

    def _replace(self, host: Host, entries: Sequence[Entry]) -> None:
        host.history_replaced(entries)
        self._transcript = Transcript(entries)


def _cache_key(cwd: str, first: Entry) -> str:
    """A server sends requests with one key to one cache. This one survives a reload, and a fork shares it."""
    opening = first.output if isinstance(first, ToolEntry) else first.text
    return hashlib.sha256(ascii((cwd, opening[:1000])).encode()).hexdigest()[:32]
