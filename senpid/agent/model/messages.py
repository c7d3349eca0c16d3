"""Anthropic's Messages API.

A reply's `native` is its content blocks in order, if any of them is more than text or a call.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from senpid.agent.history import AssistantEntry, ToolCall, ToolEntry, UserEntry
from senpid.agent.host import TokenUsage
from senpid.agent.model import adjustments as adjust
from senpid.agent.model.api import EPHEMERAL, Request, add_call, arguments_text, bearer, json_array, stated
from senpid.agent.model.decoding import Lenient
from senpid.agent.model.failures import stream_error
from senpid.agent.model.reply import MESSAGE, REASONING, Reply
from senpid.protocol.types import Json

# The version that every server of this API knows. The newer one refuses a temperature.
VERSION = "2023-06-01"

_CALL: Json = {"type": "tool_use"}  # in `native`, the place of the entry's next call
_MIN_BUDGET = 1024
_BUDGETS = {"low": 2048, "medium": 8192}  # of thinking, for a model that takes no effort
_HIGH_BUDGET = 24_000
_DATA_URL = re.compile(r"data:([^;,]+);base64,")


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Details(Struct):
    thinking_tokens: int = 0


class _Usage(Struct):
    """Each count is a total so far, and one that is left out stays as it was."""

    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: _Details | None = None


class _Message(Struct):
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Message | None = None
    usage: _Usage | None = None
    error: Any = None


class _Block(Struct):
    start: Json
    pieces: list[str] = field(default_factory=list)  # of its text, its thinking or its input
    signature: str = ""


_decode = Lenient(_Event).decode
_TEXT_MEMBERS = {"text": MESSAGE, "thinking": REASONING}  # each is also the type of its block


class MessagesReader:
    def __init__(self, reply: Reply) -> None:
        self.ended = False
        self._reply = reply
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._usage: Json = {}

    def read(self, events: list[bytes]) -> None:
        for data in events:
            if data.startswith(b"[DONE]"):
                return
            event = _decode(data)
            match event.type:
                case "content_block_delta" if event.delta:
                    self._extend(event.index, event.delta)
                case "content_block_start" if event.content_block:
                    self._start(event.index, event.content_block)
                case "message_start" if event.message:
                    self._count(event.message.usage)
                case "message_delta":
                    self._count(event.usage)
                    if event.delta and event.delta.stop_reason:
                        self._finish(event.delta.stop_reason)
                case "message_stop":
                    self._finish("end_turn")
                    self.ended = True
                    return
                case kind if kind == "error" or event.error:
                    raise stream_error(event.error or msgspec.json.decode(data))

    def read_whole(self, body: bytes) -> None:
        message = Lenient(_Message).decode(body)
        if message.content is not None:
            for index, block in enumerate(message.content):
                self._start(index, block)
            self._count(message.usage)
            self._finish(message.stop_reason or "end_turn")

    def _start(self, index: int, start: Json) -> _Block:
        block = self._by_index[index] = _Block(start)
        self._blocks.append(block)
        kind = str(start.get("type"))
        if kind in _TEXT_MEMBERS and isinstance(text := start.get(kind), str) and text:
            block.pieces.append(text)
            self._reply.add(_TEXT_MEMBERS[kind], text)
        return block

    def _extend(self, index: int, delta: _Delta) -> None:
        block = self._by_index.get(index) or self._start(index, {"type": "thinking" if delta.thinking else "text"})
        if delta.text:
            self._reply.add(MESSAGE, delta.text)
        elif delta.thinking:
            self._reply.add(REASONING, delta.thinking)
        block.pieces.append(delta.text or delta.thinking or delta.partial_json or "")
        block.signature += delta.signature or ""

    def _finish(self, reason: str) -> None:
        reply = self._reply
        if reply.complete:
            return
        reply.stopped(reason)
        reply.complete = True
        calls = [block for block in self._blocks if block.start.get("type") == "tool_use"]
        for block in calls:
            arguments = "".join(block.pieces) or arguments_text(block.start.get("input"))
            add_call(reply, str(block.start.get("id") or ""), str(block.start.get("name") or ""), arguments)
        if calls and reply.stop == "done" and reason != "tool_use":
            reply.stop = "malformed"
        if (
            reply.stop == "paused"
            or reply.native
            or any(b.start.get("type") not in ("text", "tool_use") for b in self._blocks)
        ):
            reply.native += filter(None, map(_whole, self._blocks))

    def _count(self, usage: _Usage | None) -> None:
        if usage is None:
            return
        self._usage |= stated(**msgspec.structs.asdict(usage))
        usage = _Usage(**self._usage)
        cached, output = usage.cache_read_input_tokens or 0, usage.output_tokens or 0
        whole_input = (usage.input_tokens or 0) + (usage.cache_creation_input_tokens or 0) + cached
        thinking = (usage.output_tokens_details or _Details()).thinking_tokens
        self._reply.usage = TokenUsage(whole_input + output, whole_input, cached, output, thinking)


def _whole(block: _Block) -> Json | None:
    text = "".join(block.pieces)
    match block.start.get("type"):
        case "tool_use":
            return _CALL
        case "text":
            return _text(text) if text.strip() else None
        case "thinking":
            return block.start | {"thinking": text, "signature": block.signature or block.start.get("signature") or ""}
    return block.start | ({"input": msgspec.json.decode(text)} if text else {})  # such as a tool that the server runs


class MessagesApi:
    path = "/messages"

    def headers(self, key: str | None) -> dict[str, str]:
        """Servers differ in which of the two they read."""
        return {"anthropic-version": VERSION} | ({"x-api-key": key} if key else {}) | bearer(key)

    def user(self, entry: UserEntry) -> Json:
        return {"role": "user", "content": [_text(entry.text), *map(_image, entry.images)]}

    def assistant(self, entry: AssistantEntry, adjustments: frozenset[str]) -> list[Json]:
        calls = map(_call, entry.calls)
        blocks = [next(calls, None) if block == _CALL else block for block in entry.native]
        if entry.text and not any(block.get("type") == "text" for block in entry.native):
            blocks.append(_text(entry.text))
        return [{"role": "assistant", "content": [*filter(None, blocks), *calls]}]

    def results(self, results: Sequence[ToolEntry]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": each.call_id, "content": each.output} for each in results]
        return [{"role": "user", "content": blocks}]

    def body(self, request: Request, history: Sequence[bytes | bytearray]) -> Json:
        # One mark keeps the tools and instructions for all threads. The one at the top follows the history's end.
        caching = stated(cache_control=EPHEMERAL if request.cache_key else None)
        caching = {} if adjust.NO_CACHE_CONTROL in request.adjustments else caching
        thinking, effort = _thinking(request)
        schema = request.output_schema
        output_format = None if schema is None else {"type": "json_schema", "schema": schema}
        tools = [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in request.tools]
        return stated(
            model=request.model,
            max_tokens=request.max_output_tokens,
            system=[_text(request.instructions) | caching],
            messages=json_array(*history),
            stream=True,
            tools=tools or None,
            thinking=thinking,
            output_config=stated(effort=effort, format=output_format) or None,
            temperature=request.temperature,
            **caching,
        )

    def reader(self, reply: Reply) -> MessagesReader:
        return MessagesReader(reply)


def _thinking(request: Request) -> tuple[Json | None, str | None]:
    """What to send as `thinking`, and as the effort."""
    effort = "low" if request.effort == "minimal" else request.effort
    if effort is None:
        return None, None
    if effort == "none":
        return {"type": "disabled"}, None
    if adjust.THINKING_BUDGET not in request.adjustments:
        return {"type": "adaptive", "display": "omitted" if request.summary == "none" else "summarized"}, effort
    budget = min(_BUDGETS.get(effort, _HIGH_BUDGET), (request.max_output_tokens or 0) * 3 // 4)
    return {"type": "enabled", "budget_tokens": budget} if budget >= _MIN_BUDGET else None, None


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(url: str) -> Json:
    if inline := _DATA_URL.match(url):
        return {"type": "image", "source": {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _call(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": msgspec.Raw(call.arguments)}
