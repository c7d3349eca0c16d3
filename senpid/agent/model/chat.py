"""The Chat Completions API, with the ways in which servers have extended it.

It has no place for reasoning, so each server made its own. A reply's `native` is one object: the members that
its message came with and must go back with, and under `tool_calls` those of each call.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from senpid.agent.history import AssistantEntry, ToolEntry, UserEntry
from senpid.agent.host import TokenUsage
from senpid.agent.model import adjustments as adjust
from senpid.agent.model.api import (
    EPHEMERAL,
    Request,
    add_call,
    arguments_text,
    bearer,
    json_array,
    schema_format,
    stated,
)
from senpid.agent.model.decoding import Lenient
from senpid.agent.model.failures import stream_error
from senpid.agent.model.reply import MESSAGE, REASONING, Reply
from senpid.agent.model.think_tags import ThinkTags
from senpid.protocol.types import Json

# What Gemini takes for a call that it did not make itself.
_NO_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None  # Gemini


class _Part(Struct):
    """Mistral sends a list of these as the content."""

    text: str = ""
    thinking: "list[_Part]" = []
    signature: str | None = None


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None  # DeepSeek, llama.cpp
    reasoning: str | None = None  # Ollama, vLLM, OpenRouter
    reasoning_details: list[Json] | None = None  # OpenRouter
    extra_content: Any = None  # Gemini
    tool_calls: list[_CallDelta] | None = None


class _Details(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    usage: _Usage | None = None  # Moonshot
    error: Any = None  # OpenRouter


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


class _PartialCall(Struct):
    id: str | None
    name: str = ""
    arguments: list[str] = []
    extra: Json = {}


_decode = Lenient(_Chunk).decode


class ChatReader:
    def __init__(self, reply: Reply) -> None:
        self.ended = False
        self._reply = reply
        self._tags = ThinkTags(reply)
        self._calls: list[_PartialCall] = []
        self._by_index: dict[int | None, _PartialCall] = {}
        self._thoughts: dict[str, list[str]] = {}  # by the member that they came in
        self._details: list[Json] = []
        self._extra: Json = {}
        self._signature: str | None = None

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
                if choice.delta:
                    self._take(choice.delta)
                if choice.finish_reason or choice.error:
                    self._stop(choice)

    def read_whole(self, body: bytes) -> None:
        chunk = _decode(body)
        for choice in chunk.choices or ():
            if choice.message:
                self._take(choice.message)
                self._stop(choice)
        if chunk.usage:
            self._count(chunk.usage)

    def _take(self, delta: _Delta) -> None:
        if delta.reasoning_content is not None:  # even if it is empty, DeepSeek wants it back
            self._think("reasoning_content", delta.reasoning_content)
        if delta.reasoning and not delta.reasoning_content:
            self._think("reasoning", delta.reasoning)
        for detail in delta.reasoning_details or ():
            self._add_detail(detail, show=not (delta.reasoning or delta.reasoning_content))
        if delta.extra_content:
            self._extra["extra_content"] = delta.extra_content
        if isinstance(delta.content, list):
            self._take_parts(delta.content)
        elif text := delta.content or delta.refusal:
            self._tags.add(text)
        for call in delta.tool_calls or ():
            self._extend(call)

    def _take_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            self._signature = part.signature or self._signature
            for thought in part.thinking:
                self._think("content", thought.text)
            if part.text:
                self._reply.add(MESSAGE, part.text)

    def _think(self, member: str, text: str) -> None:
        self._thoughts.setdefault(member, []).append(text)
        if text:
            self._reply.add(REASONING, text)

    def _add_detail(self, detail: Json, *, show: bool) -> None:
        """A block of text comes in pieces, and its signature last. It must go back whole."""
        member = "summary" if detail.get("type") == "reasoning.summary" else "text"
        piece = detail.get(member) if isinstance(detail.get(member), str) else ""
        if show and piece:
            self._reply.add(REASONING, piece)
        last = self._details[-1] if self._details else {}
        same_block = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if "data" in detail:
            self._details.append(detail)
        elif same_block and isinstance(last.get(member), list) and not (last.get("signature") and piece):
            last[member].append(piece)
            last |= {key: value for key, value in detail.items() if value and key != member}
        else:
            self._details.append(detail | {member: [piece]})

    def _extend(self, delta: _CallDelta) -> None:
        call = self._by_index.get(delta.index)
        function = delta.function or _Function()
        arguments = arguments_text(function.arguments)
        # Some servers give every call the same index, or none. A name that comes with another id, or after whole
        # arguments, starts the next call.
        if call is None or (function.name and (delta.id != call.id if delta.id else arguments and _is_whole(call))):
            call = self._by_index[delta.index] = _PartialCall(delta.id)
            self._calls.append(call)
        call.name = function.name or call.name
        if call.arguments == ["{}"] and arguments:  # which was a placeholder
            call.arguments.clear()
        if arguments:
            call.arguments.append(arguments)
        if delta.extra_content:
            call.extra["extra_content"] = delta.extra_content

    def _stop(self, choice: _Choice) -> None:
        if choice.error:
            raise stream_error(choice.error)
        if choice.usage:
            self._count(choice.usage)
        self._reply.stopped(choice.finish_reason or "stop")
        self._finish()

    def _finish(self) -> None:
        """It runs at a finish reason and again at the end, since some servers go on after the first."""
        reply = self._reply
        self._tags.finish()
        reply.complete, reply.calls = True, []
        for call in self._calls:
            add_call(reply, call.id, call.name, "".join(call.arguments))
        reply.native = [native] if (native := self._native()) else []

    def _native(self) -> Json:
        native: Json = {member: "".join(pieces) for member, pieces in self._thoughts.items()} | self._extra
        if "content" in native:
            thinking = [{"type": "text", "text": native["content"]}]
            native["content"] = [stated(type="thinking", thinking=thinking, signature=self._signature)]
        elif self._tags.thought:
            native["content"] = self._tags.thought
        if self._details:
            native.pop("reasoning", None)
            native["reasoning_details"] = [
                {
                    key: "".join(value) if key in ("text", "summary") and isinstance(value, list) else value
                    for key, value in detail.items()
                }
                for detail in self._details
            ]
        if any(call.extra for call in self._calls):
            native["tool_calls"] = [call.extra for call in self._calls]
        return native

    def _count(self, usage: _Usage) -> None:
        self._reply.usage = TokenUsage(
            total_tokens=usage.prompt_tokens + usage.completion_tokens,
            input_tokens=usage.prompt_tokens,
            cached_input_tokens=(usage.prompt_tokens_details or _Details()).cached_tokens or 0,
            output_tokens=usage.completion_tokens,
            reasoning_output_tokens=(usage.completion_tokens_details or _Details()).reasoning_tokens or 0,
        )


def _is_whole(call: _PartialCall) -> bool:
    if not call.arguments or not call.arguments[-1].rstrip().endswith("}"):
        return False
    try:
        return bool(msgspec.json.decode("".join(call.arguments)))
    except (ValueError, RecursionError):
        return False


class ChatApi:
    path = "/chat/completions"

    def headers(self, key: str | None) -> dict[str, str]:
        return bearer(key)

    def user(self, entry: UserEntry) -> Json:
        if not entry.images:
            return {"role": "user", "content": entry.text}
        images = [{"type": "image_url", "image_url": {"url": url}} for url in entry.images]
        return {"role": "user", "content": [{"type": "text", "text": entry.text}, *images]}

    def assistant(self, entry: AssistantEntry, adjustments: frozenset[str]) -> list[Json]:
        native = dict(entry.native[0]) if entry.native else {}
        extras, thought = native.pop("tool_calls", ()), native.pop("content", "")
        message: Json = {"role": "assistant", **native}
        if isinstance(thought, list):
            message["content"] = [*thought, *([{"type": "text", "text": entry.text}] if entry.text else [])]
        else:
            message["content"] = thought + entry.text
        if adjust.FILL_REASONING in adjustments and not message.get("reasoning_content"):
            message["reasoning_content"] = "(omitted)"
        if not extras and adjust.FILL_SIGNATURES in adjustments:
            extras = [_NO_SIGNATURE] * len(entry.calls)
        if entry.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                | (extras[number] if number < len(extras) else {})
                for number, call in enumerate(entry.calls)
            ]
        return [message]

    def results(self, results: Sequence[ToolEntry]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": result.call_id, "content": result.output} for result in results]

    def body(self, request: Request, history: Sequence[bytes | bytearray]) -> Json:
        made, schema = request.adjustments, request.output_schema
        system = msgspec.json.encode({"role": "system", "content": request.instructions})
        limit = "max_completion_tokens" if adjust.RENAME_LIMIT in made else "max_tokens"
        # Claude caches only when asked to, and gateways such as OpenRouter pass that on.
        asks_claude = request.cache_key and "claude" in request.model.lower() and adjust.NO_CACHE_CONTROL not in made
        return stated(
            model=request.model,
            messages=json_array(system, b",", *history),
            stream=True,
            stream_options=None if adjust.NO_STREAM_OPTIONS in made else {"include_usage": True},
            tools=[{"type": "function", "function": tool} for tool in request.tools] or None,
            reasoning_effort=request.effort,
            response_format=None if schema is None else {"type": "json_schema", "json_schema": schema_format(schema)},
            temperature=request.temperature,
            prompt_cache_key=None if adjust.NO_CACHE_KEY in made else request.cache_key,
            cache_control=EPHEMERAL if asks_claude else None,
            **{limit: request.max_output_tokens},
        )

    def reader(self, reply: Reply) -> ChatReader:
        return ChatReader(reply)
