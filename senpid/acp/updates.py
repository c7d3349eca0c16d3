"""All that an agent says during one prompt, as the items and notifications of a turn."""

from collections.abc import Callable, Hashable
from http import HTTPStatus
from typing import Literal

from msgspec import Raw

from senpid.acp import messages
from senpid.acp.connection import reader
from senpid.acp.messages import PermissionRequest, PromptEnd
from senpid.acp.permissions import Permissions, Respond, option_of
from senpid.acp.presets import Program
from senpid.acp.rights import Rights
from senpid.acp.tool_calls import ToolCalls
from senpid.agent.engine import EngineHost, Step
from senpid.agent.host import TokenUsage, TurnFailure
from senpid.agent.items import AgentMessage, ContextCompaction, Plan, Reasoning

_STEP_STATES: dict[str, Literal["inProgress", "completed"]] = {"in_progress": "inProgress", "completed": "completed"}

_read_chunk, _read_call, _read_plan = reader(messages.Chunk), reader(messages.ToolCall), reader(messages.Plan)
_read_usage, _read_notice = reader(messages.ContextUsage), reader(messages.Notice)
_read_compaction = reader(messages.Compaction)


class Updates:
    """The `Listener` of one prompt. Call `finish` however that ends."""

    def __init__(
        self,
        host: EngineHost,
        program: Program,
        cwd: str,
        rights: Rights,
        accepted: set[Hashable],
        on_cancel: Callable[[], None],
        on_mode: Callable[[str], None],
    ) -> None:
        self.has_proposed_plan = False
        self._host, self._program, self._on_mode = host, program, on_mode
        self._is_planning = rights.mode == program.preset.plan_mode
        self._calls = ToolCalls(host, cwd, program.name)
        self._permissions = Permissions(host, self._calls, rights, accepted, on_cancel)
        self._hidden_calls: set[str] = set()
        self._speech: AgentMessage | Reasoning | None = None
        self._speech_id: str | None = None
        self._pieces: list[str] = []
        self._compaction: ContextCompaction | None = None
        self._context: messages.ContextUsage | None = None

    def update(self, kind: str, update: Raw) -> None:
        match kind:
            case "agent_message_chunk":
                self._speak(AgentMessage, _read_chunk(update))
            case "agent_thought_chunk":
                self._speak(Reasoning, _read_chunk(update))
            case "tool_call" | "tool_call_update":
                self._update_call(_read_call(update), is_new=kind == "tool_call")
            case "plan":
                entries = _read_plan(update).entries
                self._host.steps_updated([Step(e.content, _STEP_STATES.get(e.status, "pending")) for e in entries])
            case "usage_update":
                self._context = _read_usage(update)
            case "notice":
                if (notice := _read_notice(update)).severity != "info":
                    self._host.warning(": ".join(filter(None, (notice.title, notice.description))))
            case "compaction_update":
                compaction = _read_compaction(update)
                self.set_compacting(compaction.status == "in_progress")
                if compaction.error:
                    self._host.warning(f"The context was not compacted: {compaction.error}")

    def _speak(self, kind: type[AgentMessage | Reasoning], chunk: messages.Chunk) -> None:
        if not (text := chunk.content.as_text):
            return
        if not isinstance(self._speech, kind) or chunk.message_id not in (None, self._speech_id):
            self._end_speech()
            self._speech, self._speech_id = kind(), chunk.message_id
            self._host.item_started(self._speech)
        self._pieces.append(text)
        if isinstance(self._speech, AgentMessage):
            self._host.message_delta(self._speech, text)
        else:
            self._host.reasoning_delta(self._speech, "summary", 0, text)

    def _end_speech(self) -> None:
        item, text = self._speech, "".join(self._pieces)
        self._speech, self._pieces = None, []
        if isinstance(item, AgentMessage):
            item.text = text
        elif item:
            item.summary = [text]
        if item:
            self._host.item_completed(item)

    def _update_call(self, update: messages.ToolCall, is_new: bool) -> None:
        if is_new:
            self._end_speech()
        if update.tool_call_id not in self._hidden_calls:
            if update.status in ("completed", "failed"):
                self._permissions.withdraw(update.tool_call_id)
            self._calls.update(update, is_new=is_new)

    def set_compacting(self, is_compacting: bool) -> None:
        if is_compacting and not self._compaction:
            self._end_speech()
            self._compaction = ContextCompaction()
            self._host.item_started(self._compaction)
        elif self._compaction and not is_compacting:
            self._host.item_completed(self._compaction)
            self._compaction = None

    def mode_changed(self, mode: str) -> None:
        self._on_mode(mode)

    def retrying(self, retry: messages.Retry) -> None:
        status = retry.error_status
        cause = f"got HTTP {status} from its model's server" if status else "cannot reach its model's server"
        hint = self._program.preset.login if status == HTTPStatus.UNAUTHORIZED else None
        failure = TurnFailure("other", f"{self._program.name} {cause}", hint, status)
        self._host.retrying(failure, retry.attempt, retry.max_retries)

    def permission_requested(self, request: PermissionRequest, respond: Respond) -> None:
        self._end_speech()
        call = self._calls.find(request.tool_call)
        if not (self._is_planning and (request.tool_call.kind or call.facts.kind) == "switch_mode"):
            self._permissions.handle(request, respond)
            return
        # Only a client takes a thread out of plan mode. It is shown the plan, and can then offer to carry it out.
        if request.tool_call.content:
            call.learn(request.tool_call)
        self.has_proposed_plan = True
        self._hidden_calls.add(request.tool_call.tool_call_id)
        if call.text:
            self._host.item_started(plan := Plan())
            self._host.message_delta(plan, call.text)
            plan.text = call.text
            self._host.item_completed(plan)
        respond(option_of(request, "reject_once"))

    def prompt_cancelled(self) -> None:
        self._permissions.close()

    async def finish(self, end: PromptEnd | None) -> None:
        self._permissions.close()
        try:
            await self._permissions.closed()
        finally:
            self._end_speech()
            self._calls.complete_all()
            self.set_compacting(False)
        if usage := end and end.usage:
            cached = usage.cached_read_tokens or 0
            spent = (usage.input_tokens or 0) + cached + (usage.cached_write_tokens or 0)
            self._host.tokens_used(
                TokenUsage(usage.total_tokens, spent, cached, usage.output_tokens or 0, usage.thought_tokens or 0)
            )
        if self._context:
            self._host.context_measured(self._context.used, self._context.size)
