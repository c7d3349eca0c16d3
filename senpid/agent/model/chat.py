"""The Chat Completions API."""

from typing import Any

import msgspec
from msgspec import Struct

from senpid.agent.history import AssistantEntry, Entry, ToolEntry, UserEntry
from senpid.agent.host import TokenUsage
from senpid.agent.model.api import Json, Request, schema_format, tool_call, valid_arguments
from senpid.agent.model.failures import stream_error
from senpid.agent.model.reply import MESSAGE, Reply


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None  # llama.cpp
    reasoning: str | None = None  # Ollama, vLLM, OpenRouter
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


class _PartialCall(Struct):
    id: str | None
    name: str = ""
    arguments: list[str] = []


_decode = msgspec.json.Decoder(_Chunk).decode


class ChatReader:
    def __init__(self, reply: Reply) -> None:
        self.complete = False
        self.ended = False
        self._reply = reply
        self._calls: list[_PartialCall] = []
        self._by_index: dict[int | None, _PartialCall] = {}

    def read(self, events: list[bytes]) -> None:
        for data in events:
            if data.startswith(b"[DONE]"):
                self._finish()
                self.ended = True
                return
            chunk = _decode(data)
            if chunk.error:
                raise stream_error(chunk.error)
            if chunk.usage:
                self._count(chunk.usage)
            for choice in chunk.choices or ():
                if delta := choice.delta:
                    if thought := delta.reasoning_content or delta.reasoning:
                        self._reply.add(("content", 0), thought)
                    if text := delta.content or delta.refusal:
                        self._reply.add(MESSAGE, text)
                    for call in delta.tool_calls or ():
                        self._extend(call)
                if choice.finish_reason:
                    if choice.finish_reason in ("length", "content_filter"):
                        self._reply.stopped_early = choice.finish_reason
                    self._finish()

    def _extend(self, delta: _CallDelta) -> None:
        call = self._by_index.get(delta.index)
        function = delta.function or _Function()
        # Some servers give every call the same index, or none; a new id and name tell them apart.
        if call is None or (function.name and delta.id and delta.id != call.id):
            call = self._by_index[delta.index] = _PartialCall(delta.id)
            self._calls.append(call)
        call.name = function.name or call.name
        call.arguments.append(function.arguments or "")

    def _finish(self) -> None:
        self.complete = True
        self._reply.calls = [tool_call(call.id, call.name, "".join(call.arguments)) for call in self._calls]

    def _count(self, usage: _Usage) -> None:
        self._reply.usage = TokenUsage(
            total_tokens=usage.prompt_tokens + usage.completion_tokens,
            input_tokens=usage.prompt_tokens,
            cached_input_tokens=(usage.prompt_tokens_details or _Details()).cached_tokens or 0,
            output_tokens=usage.completion_tokens,
            reasoning_output_tokens=(usage.completion_tokens_details or _Details()).reasoning_tokens or 0,
        )


class ChatApi:
    path = "/chat/completions"

    def messages(self, entry: Entry, origin: str) -> list[Json]:
        if isinstance(entry, ToolEntry):
            return [{"role": "tool", "tool_call_id": entry.call_id, "content": entry.output}]
        if isinstance(entry, AssistantEntry):
            message: Json = {"role": "assistant", "content": entry.text}
            if entry.calls:
                message["tool_calls"] = [
                    {
                        "id": call.id,
                        "type": "function",
                        "function": {"name": call.name, "arguments": valid_arguments(call)},
                    }
                    for call in entry.calls
                ]
            return [message] if entry.text or entry.calls else []
        if isinstance(entry, UserEntry) and entry.images:
            images = [{"type": "image_url", "image_url": {"url": url}} for url in entry.images]
            return [{"role": "user", "content": [{"type": "text", "text": entry.text}, *images]}]
        return [{"role": "user", "content": entry.text}]

    def body(self, request: Request, history: bytes | bytearray) -> Json:
        system = msgspec.json.encode({"role": "system", "content": request.instructions})
        body: Json = {
            "model": request.model,
            "messages": msgspec.Raw(b"".join((b"[", system, history, b"]"))),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        if request.effort:
            body["reasoning_effort"] = request.effort
        if request.output_schema is not None:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": schema_format(request.output_schema),
            }
        return body

    def reader(self, reply: Reply, origin: str) -> ChatReader:
        return ChatReader(reply)
