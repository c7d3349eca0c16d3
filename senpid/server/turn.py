"""One turn, from its start to its one `turn/completed`. It is its engine's host."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import astuple, replace

from senpid.agent.engine import Engine, Step
from senpid.agent.history import Entry
from senpid.agent.host import Decision, TokenUsage, TurnCancelled, TurnFailure
from senpid.agent.items import (
    AgentMessage,
    CommandExecution,
    ContextCompaction,
    FileChange,
    Input,
    Item,
    McpToolCall,
    Plan,
    Reasoning,
)
from senpid.errors import SenpidError
from senpid.protocol.envelope import encode, now_ms
from senpid.protocol.types import Json
from senpid.server import wire
from senpid.server.approvals import DECISIONS, MCP_APPROVAL, Approvals
from senpid.server.ids import new_id
from senpid.server.params import GoalStatus
from senpid.server.settings import LOCAL
from senpid.server.store import history, threads
from senpid.server.store.database import StoreError
from senpid.server.store.history import TurnRow
from senpid.server.thread_state import ThreadState
from senpid.server.transcript import Transcript

log = logging.getLogger(__name__)

Work = Callable[[Engine, "Turn"], Awaitable[None]]
Kind = Literal["regular", "shell", "compact", "review"]


def user_message(content: Sequence[Input], client_id: str | None) -> Json:
    return {"type": "userMessage", "id": new_id(), "clientId": client_id, "content": content}


class Turn:
    def __init__(
        self, thread: ThreadState, approvals: Approvals, seq: int, kind: Kind, on_end: Callable[["Turn"], None]
    ) -> None:
        self.thread = thread
        self.row = TurnRow(seq, new_id(), history.RUNNING, None, now_ms(), None)
        self.id = self.row.id
        self.transcript = Transcript(thread, seq, self.id)
        self.ended = asyncio.Event()
        self.kind = kind
        self.stopping = False
        self.store_error: StoreError | None = None
        self._steering: list[Json] = []
        self._on_stopped: list[Callable[[], None]] = []
        self._approvals, self._on_end = approvals, on_end
        self._engine: Engine | None = None
        self._prepared = asyncio.Event()
        self._beside: set[asyncio.Task[None]] = set()
        self._diff = ""
        self._earlier_usage = thread.usage
        self._unreported: TokenUsage | None = None
        self._charged_at = time.monotonic()
        self._serves_goal = self.active_goal() is not None

    def as_accepted(self) -> Json:
        """As in the reply to the request that started it."""
        return self.row._replace(started=None).to_wire()

    def run(self, prepare: Callable[[], Awaitable[Engine]], work: Work) -> None:
        self._task = asyncio.create_task(self._run(prepare, work))
        # A task that is cancelled before its first step never enters its coroutine.
        self._task.add_done_callback(lambda _: None if self.ended.is_set() else self._end("interrupted"))

    def run_beside(self, work: Work) -> None:
        """Do this too, at the same time. The turn lasts until it is done."""

        async def run() -> None:
            await self._prepared.wait()
            assert self._engine
            await work(self._engine, self)

        self._beside.add(asyncio.create_task(run()))

    async def _run(self, prepare: Callable[[], Awaitable[Engine]], work: Work) -> None:
        try:
            try:
                self._engine = await prepare()
                self._prepared.set()
                await work(self._engine, self)
                await self._finish_the_rest(self._engine)
            finally:
                await self._cancel_the_rest()
        except (asyncio.CancelledError, TurnCancelled):
            self._end("interrupted")
        except SenpidError as error:
            self._end("failed", error)
        except Exception:
            log.exception("a turn failed")
            self._end("failed", SenpidError("an internal error ended the turn", "see `senpid logs`"))
        else:
            self._end("completed")

    async def _finish_the_rest(self, engine: Engine) -> None:
        """A message that came while only the user's own command ran is answered after that."""
        while self._beside or self._steering:
            if self._steering:
                await engine.run_turn(self, [part for message in self.take_steering() for part in message])
            else:
                done, _ = await asyncio.wait(self._beside)
                self._beside -= done
                for task in done:
                    task.result()

    async def _cancel_the_rest(self) -> None:
        if self._beside:
            self.stopping = True
            for task in self._beside:
                task.cancel()
            await asyncio.wait(self._beside)

    def steer(self, message: Json) -> None:
        self._steering.append(message)
        if self._engine:
            self._engine.cut_answer()

    def interrupt(self, on_stopped: Callable[[], None] | None = None) -> None:
        """`on_stopped` runs once the work has stopped, just before the ending is told."""
        if on_stopped:
            self._on_stopped.append(on_stopped)
        if not self.stopping:
            self.stopping = True
            self.transcript.announce_completion = False
            self._task.cancel()

    def store_failed(self, error: StoreError) -> None:
        self.store_error = self.store_error or error
        self.interrupt()

    def _end(self, status: str, error: SenpidError | None = None) -> None:
        thread = self.thread
        self.stopping = True
        for task in self._beside:  # if the turn was cut before its first step
            task.cancel()
        self.transcript.save_progress()
        if not self._report_usage() and status == "interrupted":
            self._tell_usage()
        if self._diff and status == "completed":
            self.diff_updated(self._diff)  # Codex repeats it after the last answer
        if not self.store_error:
            self._settle_goal(status, error)
            with suppress(StoreError):  # reported through `store_failed`
                self._store_ending(status, error)
        if self.store_error:
            status, error = "failed", self.store_error
            with suppress(StoreError):  # if this is lost too, the turn reads as cut
                self._store_ending(status, error)
        thread.outbox.flush()
        for on_stopped in self._on_stopped:
            on_stopped()
        thread.set_status(wire.FAILED if error else wire.IDLE)
        if error:
            self._tell("error", error=wire.turn_error(error), willRetry=False)
        answer = self.transcript.last_answer if status == "completed" else None
        thread.tell("turn/completed", turn=self.row.to_wire([answer], "summary") if answer else self.row.to_wire())
        self._approvals.withdraw(thread)
        thread.outbox.flush()
        self.ended.set()
        self._on_end(self)

    def _store_ending(self, status: str, error: SenpidError | None) -> None:
        encoded_error = encode(wire.turn_error(error)) if error else None
        self.row = self.row._replace(status=status, error=encoded_error, completed=now_ms())
        self.thread.outbox.store(history.save_turn(self.thread.record.key, self.row), self.thread.touch())
        self.thread.outbox.commit()

    def _settle_goal(self, status: str, error: SenpidError | None) -> None:
        """A goal must not run into one fault for ever, or spin on a model that says nothing."""
        if error:
            limited = isinstance(error, TurnFailure) and error.cause == "usageLimitExceeded"
            self._stop_goal("usageLimited" if limited else "blocked")
        elif status == "completed" and self.transcript.count == 0:
            self._stop_goal("blocked")

    def _stop_goal(self, status: GoalStatus) -> None:
        if self.thread.goal and self.active_goal():
            self.thread.update_goal(self.thread.goal.changed(status=status), self.id)

    def _report_usage(self) -> bool:
        """As in Codex, a request's cost is told once the tools that it called have run."""
        thread, usage, self._unreported = self.thread, self._unreported, None
        if usage is None:
            return False
        self._set_usage(self._total_with(usage), usage)
        if thread.goal and self._serves_goal:
            seconds = int(time.monotonic() - self._charged_at)
            self._charged_at += seconds
            tokens = usage.input_tokens - usage.cached_input_tokens + usage.output_tokens
            thread.update_goal(thread.goal.charged(tokens, seconds), self.id)
        return True

    def _total_with(self, usage: TokenUsage) -> TokenUsage:
        before = self.thread.usage.total if self.thread.usage else TokenUsage()
        return TokenUsage(*(old + new for old, new in zip(astuple(before), astuple(usage), strict=True)))

    def usage_so_far(self) -> wire.Usage | None:
        """For a client that resumes now. As in Codex, it counts every request, and names a turn that has ended."""
        turn_id = self._earlier_usage.turn_id if self._earlier_usage else self.id
        if self._unreported:
            return wire.Usage(turn_id, self._total_with(self._unreported), self._unreported)
        return replace(self.thread.usage, turn_id=turn_id) if self.thread.usage else None

    def _set_usage(self, total: TokenUsage, last: TokenUsage, window: int | None = None) -> None:
        thread = self.thread
        thread.usage = wire.Usage(self.id, total, last, window)
        thread.outbox.store(threads.save_state(thread.record.key, "usage", thread.usage))
        self._tell_usage()

    def _tell_usage(self) -> None:
        if usage := self.thread.usage:
            counts = wire.token_usage(usage, self.thread.settings, self.thread.models)
            self.thread.tell("thread/tokenUsage/updated", **counts | {"turnId": self.id})

    def _tell(self, method: str, **params: object) -> None:
        self.thread.tell(method, turnId=self.id, **params)

    # What follows is `EngineHost`.

    def item_started(self, item: Item) -> None:
        self.transcript.start(item)
        if isinstance(item, ContextCompaction) and not self._report_usage():
            self._tell_usage()

    def item_completed(self, item: Item) -> None:
        if isinstance(item, ContextCompaction):
            self._report_usage()
        self.transcript.complete(item)
        if not self.stopping:
            self._stop_waiting()

    def message_delta(self, item: AgentMessage | Plan, text: str) -> None:
        self.transcript.stream(item.id, "text", 0, text)

    def reasoning_delta(self, item: Reasoning, part: Literal["summary", "content"], index: int, text: str) -> None:
        self.transcript.stream(item.id, part, index, text)

    def item_backgrounded(self, item: CommandExecution) -> None:
        self.transcript.move_to_background(item.id)

    def input_typed(self, item: CommandExecution, text: str) -> None:
        self._tell("item/commandExecution/terminalInteraction", itemId=item.id, processId=item.process_id, stdin=text)

    def output_delta(self, item: CommandExecution, text: str) -> None:
        self.transcript.stream(item.id, "aggregatedOutput", 0, text)

    def diff_updated(self, diff: str) -> None:
        self._diff = diff
        self._tell("turn/diff/updated", diff=diff)

    def tokens_used(self, usage: TokenUsage) -> None:
        self._report_usage()
        self._unreported = usage
        self._serves_goal |= self.active_goal() is not None

    def retrying(self, failure: TurnFailure, attempt: int, attempts: int) -> None:
        words = {"message": f"Reconnecting... {attempt}/{attempts}", "additionalDetails": str(failure)}
        self._tell("error", error=wire.turn_error(failure) | words, willRetry=True)

    def warning(self, message: str) -> None:
        self.thread.tell("warning", message=message)

    def history_appended(self, entries: Sequence[Entry]) -> None:
        self._store_context(entries, restart=False)

    def history_replaced(self, entries: Sequence[Entry]) -> None:
        self._store_context(entries, restart=True)

    def _store_context(self, entries: Sequence[Entry], restart: bool) -> None:
        # After a lost write, later entries could answer a tool call that was never stored.
        if not self.store_error:
            self.thread.outbox.store(history.add_context(self.thread.record.key, self.row.seq, entries, restart))

    def context_compacted(self, tokens: int) -> None:
        self._report_usage()
        if usage := self.thread.usage:  # clients show `last` as how full the context is
            self._set_usage(usage.total, TokenUsage(total_tokens=tokens))

    def context_measured(self, tokens: int, window: int) -> None:
        spent, self._unreported = self._unreported or TokenUsage(), None
        self._set_usage(self._total_with(spent), replace(spent, total_tokens=tokens), window)

    def steps_updated(self, steps: Sequence[Step]) -> None:
        self._tell("turn/plan/updated", explanation=None, plan=steps)

    def answer_cut(self) -> None:
        self.transcript.cut_answer()
        self._tell_usage()

    def take_steering(self) -> Sequence[Sequence[Input]]:
        self._report_usage()
        messages, self._steering = self._steering, []
        for message in messages:
            item, writes = self.transcript.prepare_message(message)
            self.thread.outbox.store(*writes)
            self.transcript.announce_message(item)
        return [message["content"] for message in messages]

    def active_goal(self) -> str | None:
        return self.thread.active_goal()

    def goal_ended(self, status: Literal["complete", "blocked"]) -> None:
        self._stop_goal(status)

    async def approve(self, item: CommandExecution | FileChange | McpToolCall, reason: str | None) -> Decision:
        thread = self.thread
        params: Json = {"threadId": thread.id, "turnId": self.id, "itemId": item.id, "startedAtMs": now_ms()}
        if isinstance(item, CommandExecution):
            method = "item/commandExecution/requestApproval"
            params |= {"kind": "command", "environmentId": LOCAL, "command": item.command, "cwd": item.cwd}
            params |= {"commandActions": item.command_actions, "availableDecisions": DECISIONS}
            params |= {"reason": reason} if reason else {}
            thread.set_status(wire.WAITING, before="item/started")
        elif isinstance(item, McpToolCall):
            method = MCP_APPROVAL
            params = {"threadId": thread.id, "turnId": self.id} | wire.mcp_approval(item, reason)
            thread.set_status(wire.WAITING)
        else:
            method = "item/fileChange/requestApproval"
            params |= {"reason": reason, "grantRoot": None}
            thread.set_status(wire.WAITING)
        answer = self._approvals.ask(thread, method, params)
        try:
            decision = await answer
        except asyncio.CancelledError:
            if not self.stopping:  # the engine needs no answer any more, and the turn goes on
                self._approvals.withdraw(thread, answer)
                self._stop_waiting()
            raise
        # As in Codex, a declined command is completed first.
        if not isinstance(item, CommandExecution) or decision in ("accept", "acceptForSession"):
            self._stop_waiting()
        return decision

    def _stop_waiting(self) -> None:
        if self.thread.status is wire.WAITING and not self._approvals.is_waiting(self.thread):
            self.thread.set_status(wire.ACTIVE)
