"""A turn as the JSON lines of `codex exec --json`, which Codex's TypeScript SDK reads too.

They name things in snake case, number the items from `item_0`, and leave out deltas and the user's message.
"""

import itertools
import re
from collections.abc import Callable

from senpid.jobs.listener import TurnListener
from senpid.jobs.transcript import Block, error_text
from senpid.protocol.types import Json

_COUNTS = ("inputTokens", "cachedInputTokens", "cacheWriteInputTokens", "outputTokens", "reasoningOutputTokens")
_WHOLE_AT_ONCE = ("agentMessage", "reasoning")  # these get no `item.started`


class ExecEvents(TurnListener):
    """`emit` gets each event. `aside` gets what has no event, and is for the person."""

    def __init__(self, emit: Callable[[Json], object], aside: Callable[..., object]) -> None:
        self._emit, self._aside = emit, aside
        self._ids = (f"item_{number}" for number in itertools.count())
        self._open: dict[str, str] = {}  # our ids, by the backend's
        self._plan: Json | None = None

    def thread(self, thread_id: str) -> None:
        self._emit({"type": "thread.started", "thread_id": thread_id})

    def started(self) -> None:
        self._emit({"type": "turn.started"})

    def item(self, item: Json, *, done: bool) -> None:
        details = _details(item)
        if details is None or (not done and item["type"] in _WHOLE_AT_ONCE):
            return
        known = self._open.pop(item["id"], None)
        item_id = known or next(self._ids)
        if not done:
            self._open[item["id"]] = item_id
        event = "item.completed" if done else "item.updated" if known else "item.started"
        self._emit({"type": event, "item": {"id": item_id} | details})

    def plan(self, steps: list[Json]) -> None:
        event, item_id = ("item.updated", self._plan["id"]) if self._plan else ("item.started", next(self._ids))
        items = [{"text": step["step"], "completed": step["status"] == "completed"} for step in steps]
        self._plan = {"id": item_id, "type": "todo_list", "items": items}
        self._emit({"type": event, "item": self._plan})

    def warning(self, text: str) -> None:
        self._emit({"type": "item.completed", "item": {"id": next(self._ids), "type": "error", "message": text}})

    def error(self, text: str, *, will_retry: bool) -> None:
        self._emit({"type": "error", "message": text})

    def ended(self, turn: Json, usage: Json) -> None:
        """As in Codex, an interrupted turn has no last event."""
        if self._plan:
            self._emit({"type": "item.completed", "item": self._plan})
        if turn["status"] == "completed":
            self._emit({"type": "turn.completed", "usage": {_snake(name): usage.get(name) or 0 for name in _COUNTS}})
        elif turn["status"] == "failed":
            self._emit({"type": "turn.failed", "error": {"message": error_text(turn.get("error"))}})

    def lost(self, cause: str) -> None:
        self._emit({"type": "turn.failed", "error": {"message": cause}})

    def aside(self, *blocks: Block) -> None:
        self._aside(*blocks)


def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _details(item: Json) -> Json | None:
    """None for an item that has no event."""
    status = _snake(item.get("status") or "")
    match item["type"]:
        case "agentMessage":
            return {"type": "agent_message", "text": item["text"]}
        case "reasoning":
            text = "\n".join(item.get("summary") or ())
            return {"type": "reasoning", "text": text} if text.strip() else None
        case "commandExecution":
            output = {"aggregated_output": item.get("aggregatedOutput") or "", "exit_code": item.get("exitCode")}
            return {"type": "command_execution", "command": item["command"], **output, "status": status}
        case "fileChange":
            changes = [{"path": change["path"], "kind": change["kind"]["type"]} for change in item["changes"]]
            return {"type": "file_change", "changes": changes, "status": "failed" if status == "declined" else status}
        case "mcpToolCall":
            call = {name: item[name] for name in ("server", "tool", "arguments")}
            ending = {"result": _mcp_result(item.get("result")), "error": item.get("error"), "status": status}
            return {"type": "mcp_tool_call", **call, **ending}
        case "webSearch":
            action = item.get("action") or {"type": "other"}
            action = {name: value for name, value in action.items() if value is not None}
            # Codex writes the member `id` twice, and readers of JSON keep the second: the backend's own.
            search = {"id": item["id"], "query": item["query"], "action": action | {"type": _snake(action["type"])}}
            return {"type": "web_search", **search}
        case "collabAgentToolCall":
            states = item["agentsStates"].items()
            return {
                "type": "collab_tool_call",
                "tool": "wait" if item["tool"] == "resumeAgent" else _snake(item["tool"]),
                "sender_thread_id": item["senderThreadId"],
                "receiver_thread_ids": item["receiverThreadIds"],
                "prompt": item.get("prompt"),
                "agents_states": {agent: state | {"status": _snake(state["status"])} for agent, state in states},
                "status": status,
            }
    return None


def _mcp_result(result: Json | None) -> Json | None:
    if result is None:
        return None
    meta = {} if result.get("_meta") is None else {"_meta": result["_meta"]}
    return {"content": result["content"], **meta, "structured_content": result.get("structuredContent")}
