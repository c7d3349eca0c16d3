"""The Responses API, used without server-side state."""

from typing import Any

import msgspec
from msgspec import Struct

from senpid.agent.history import AssistantEntry, Entry, SealedReasoning, ToolEntry, UserEntry
from senpid.agent.host import TokenUsage
from senpid.agent.model.api import Json, Request, schema_format, tool_call, valid_arguments
from senpid.agent.model.failures import stream_error
from senpid.agent.model.reply import MESSAGE, Reply


class _Part(Struct):
    text: str | None = None
    refusal: str | None = None


class _OutputItem(Struct):
    type: str
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    reason: str | None = None


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Struct):
    usage: _Usage | None = None
    error: Any = None
    incomplete_details: _Details | None = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    summary_index: int = 0
    content_index: int = 0
    item: _OutputItem | None = None
    response: _Response | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class ResponsesReader:
    def __init__(self, reply: Reply, origin: str) -> None:
        self.complete = False
        self.ended = False
        self._reply = reply
        self._origin = origin
        self._streamed = False  # whether the open message came as deltas

    def read(self, events: list[bytes]) -> None:
        for data in events:
            if data.startswith(b"[DONE]"):
                return
            event = _decode(data)
            match event.type:
                case "response.output_text.delta" | "response.refusal.delta" if isinstance(event.delta, str):
                    self._streamed = True
                    self._reply.add(MESSAGE, event.delta)
                case "response.reasoning_summary_text.delta" if isinstance(event.delta, str):
                    self._reply.add(("summary", event.summary_index), event.delta)
                case "response.reasoning_text.delta" if isinstance(event.delta, str):
                    self._reply.add(("content", event.content_index), event.delta)
                case "response.output_item.done" if event.item:
                    self._take(event.item)
                case "response.completed" | "response.incomplete":
                    self._finish(event.response or _Response())
                    return
                case "response.failed":
                    raise stream_error((event.response or _Response()).error or "the response failed")
                case kind if kind == "error" or event.error:
                    raise stream_error(event.error or msgspec.json.decode(data))

    def _take(self, item: _OutputItem) -> None:
        if item.type == "function_call":
            self._reply.calls.append(tool_call(item.call_id, item.name or "", item.arguments or ""))
        elif item.type == "message":
            if not self._streamed:
                self._reply.add(MESSAGE, "".join(part.text or part.refusal or "" for part in item.content or ()))
            self._streamed = False
            self._reply.end_item()
        elif item.type == "reasoning":
            if item.id and item.encrypted_content:
                summary = tuple(part.text or "" for part in item.summary or ())
                self._reply.sealed.append(SealedReasoning(self._origin, item.id, item.encrypted_content, summary))
            if not self._reply.in_message:  # llama.cpp closes all its items at the very end
                self._reply.end_item()

    def _finish(self, response: _Response) -> None:
        self.complete = self.ended = True
        if response.incomplete_details:
            self._reply.stopped_early = response.incomplete_details.reason
        if usage := response.usage:
            self._reply.usage = TokenUsage(
                total_tokens=usage.input_tokens + usage.output_tokens,
                input_tokens=usage.input_tokens,
                cached_input_tokens=(usage.input_tokens_details or _Details()).cached_tokens or 0,
                output_tokens=usage.output_tokens,
                reasoning_output_tokens=(usage.output_tokens_details or _Details()).reasoning_tokens or 0,
            )


class ResponsesApi:
    path = "/responses"

    def messages(self, entry: Entry, origin: str) -> list[Json]:
        if isinstance(entry, ToolEntry):
            return [{"type": "function_call_output", "call_id": entry.call_id, "output": entry.output}]
        if isinstance(entry, AssistantEntry):
            return _output_items(entry, origin)
        content = [{"type": "input_text", "text": entry.text}]
        if isinstance(entry, UserEntry):
            content += [{"type": "input_image", "image_url": url, "detail": "auto"} for url in entry.images]
        return [{"type": "message", "role": "user", "content": content}]

    def body(self, request: Request, history: bytes | bytearray) -> Json:
        body: Json = {
            "model": request.model,
            "instructions": request.instructions,
            "input": msgspec.Raw(b"".join((b"[", memoryview(history)[1:], b"]"))),
            "stream": True,
            "store": False,
        }
        if request.tools:
            body["tools"] = [
                {"type": "function", "strict": False, **msgspec.structs.asdict(tool)} for tool in request.tools
            ]
        reasoning = {
            "effort": request.effort,
            "summary": None if request.summary == "none" else request.summary,
        }
        if any(reasoning.values()):  # a model that cannot reason refuses both fields
            body["reasoning"] = {key: value for key, value in reasoning.items() if value}
            body["include"] = ["reasoning.encrypted_content"]
        if request.output_schema is not None:
            body["text"] = {"format": {"type": "json_schema", **schema_format(request.output_schema)}}
        return body

    def reader(self, reply: Reply, origin: str) -> ResponsesReader:
        return ResponsesReader(reply, origin)


def _output_items(entry: AssistantEntry, origin: str) -> list[Json]:
    items: list[Json] = []
    if entry.text:
        items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": entry.text}]})
    for call in entry.calls:
        items.append(
            {
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": valid_arguments(call),
            }
        )
    reasoning: list[Json] = [
        {
            "type": "reasoning",
            "id": sealed.id,
            "summary": [{"type": "summary_text", "text": text} for text in sealed.summary],
            "encrypted_content": sealed.content,
        }
        for sealed in entry.reasoning
        if sealed.origin == origin
    ]
    return reasoning + items if items else []  # reasoning that led to nothing is refused
