"""The Responses API, used without server-side state.

A reply's `native` is its output items in order, if any of them is reasoning or has a phase.
"""

import typing
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from senpid.agent.history import AssistantEntry, ToolCall, ToolEntry, UserEntry
from senpid.agent.host import TokenUsage
from senpid.agent.items import Phase
from senpid.agent.model import adjustments as adjust
from senpid.agent.model.api import Request, add_call, arguments_text, bearer, json_array, schema_format, stated
from senpid.agent.model.decoding import Lenient
from senpid.agent.model.failures import stream_error
from senpid.agent.model.reply import MESSAGE, Channel, Reply
from senpid.protocol.types import Json

_CALL: Json = {"type": "function_call"}  # in `native`, the place of the entry's next call


class _Part(Struct):
    text: str | None = None
    refusal: str | None = None


class _OutputItem(Struct):
    type: str = ""
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    phase: str | None = None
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
    status: str | None = None
    usage: _Usage | None = None
    error: Any = None
    incomplete_details: _Details | None = None


class _Whole(Struct):
    output: list[Json] | None = None


class _Ending(Struct):
    response: _Whole | None = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    summary_index: int = 0
    content_index: int = 0
    item: Json | None = None
    response: _Response | None = None
    error: Any = None


_decode = Lenient(_Event).decode
_as_item = Lenient(_OutputItem).convert
_decode_ending = Lenient(_Ending).decode


class ResponsesReader:
    def __init__(self, reply: Reply) -> None:
        self.ended = False
        self._reply = reply
        self._items: list[Json] = []
        self._announced = 0
        self._done = 0
        self._streamed = False  # whether the open message came as deltas
        self._thought_streamed = False

    def read(self, events: list[bytes]) -> None:
        for data in events:
            if data.startswith(b"[DONE]"):
                return
            event = _decode(data)
            match event.type:
                case "response.output_text.delta" | "response.refusal.delta" if isinstance(event.delta, str):
                    self._streamed = True
                    self._reply.add(MESSAGE, event.delta)
                case "response.reasoning_summary_text.delta":
                    self._think(("summary", event.summary_index), event.delta)
                case "response.reasoning_text.delta" | "response.reasoning.delta":
                    self._think(("content", event.content_index), event.delta)
                case "response.output_item.added" if event.item:
                    self._announced += 1
                    self._take_phase(event.item.get("phase"))
                case "response.output_item.done" if event.item:
                    self._take(event.item)
                case "response.completed" | "response.incomplete":
                    if self._done < max(self._announced, 1):  # some servers give the items only here
                        for item in ((_decode_ending(data).response or _Whole()).output or [])[self._done :]:
                            self._take(item)
                    self._finish(event.response or _Response(), event.type)
                    return
                case "response.failed":
                    raise stream_error((event.response or _Response()).error or "the response failed")
                case kind if kind == "error" or event.error:
                    raise stream_error(event.error or msgspec.json.decode(data))

    def read_whole(self, body: bytes) -> None:
        if Lenient(_Whole).decode(body).output is not None:
            self.read([b'{"type":"response.completed","response":%b}' % body])

    def _think(self, channel: Channel, text: object) -> None:
        if isinstance(text, str):
            self._thought_streamed = True
            self._reply.add(channel, text)

    def _take_phase(self, phase: Any) -> None:
        if phase in typing.get_args(Phase):
            self._reply.phase = phase

    def _take(self, raw: Json) -> None:
        item, reply = _as_item(raw), self._reply
        self._done += 1
        if item.type == "function_call":
            add_call(reply, item.call_id, item.name, arguments_text(item.arguments))
            self._items.append(_CALL)
        elif item.type == "message":
            text = "".join(part.text or part.refusal or "" for part in item.content or ())
            if not self._streamed:
                reply.add(MESSAGE, text)
            self._streamed = False
            self._take_phase(item.phase)
            reply.end_item()
            if text:
                self._items.append(_message(text) | stated(phase=item.phase))
        elif item.type == "reasoning":
            if not self._thought_streamed:
                for index, part in enumerate(item.summary or item.content or ()):
                    reply.add(("summary" if item.summary else "content", index), part.text or "")
            self._thought_streamed = False
            if item.encrypted_content or item.content:  # with neither, the server would have to look it up
                kept: Json = {"summary": []} | stated(**{key: value for key, value in raw.items() if key != "status"})
                self._items.append(kept)
            if not reply.in_message:  # llama.cpp closes all its items at the very end
                reply.end_item()

    def _finish(self, response: _Response, kind: str) -> None:
        reply = self._reply
        if response.status == "failed" or response.error:
            raise stream_error(response.error or "the response failed")
        if response.incomplete_details or "incomplete" in (response.status, kind.removeprefix("response.")):
            reply.stopped((response.incomplete_details or _Details()).reason or "incomplete")
        reply.complete = self.ended = True
        if any(item["type"] == "reasoning" or "phase" in item for item in self._items):
            reply.native = self._items
        if usage := response.usage:
            reply.usage = TokenUsage(
                total_tokens=usage.input_tokens + usage.output_tokens,
                input_tokens=usage.input_tokens,
                cached_input_tokens=(usage.input_tokens_details or _Details()).cached_tokens or 0,
                output_tokens=usage.output_tokens,
                reasoning_output_tokens=(usage.output_tokens_details or _Details()).reasoning_tokens or 0,
            )


class ResponsesApi:
    path = "/responses"

    def headers(self, key: str | None) -> dict[str, str]:
        return bearer(key)

    def user(self, entry: UserEntry) -> Json:
        images = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in entry.images]
        return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": entry.text}, *images]}

    def assistant(self, entry: AssistantEntry, adjustments: frozenset[str]) -> list[Json]:
        calls = map(_call, entry.calls)
        items = [next(calls, None) if item == _CALL else item for item in entry.native]
        if entry.text and not any(item.get("type") == "message" for item in entry.native):
            items.append(_message(entry.text))
        kept = [*filter(None, items), *calls]
        while kept[-1]["type"] == "reasoning":  # reasoning that led to nothing is refused
            kept.pop()
        return kept

    def results(self, results: Sequence[ToolEntry]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": each.call_id, "output": each.output} for each in results]

    def body(self, request: Request, history: Sequence[bytes | bytearray]) -> Json:
        schema = request.output_schema
        # A model that cannot reason refuses both `reasoning` and `include`.
        reasoning = stated(effort=request.effort, summary=None if request.summary == "none" else request.summary)
        return stated(
            model=request.model,
            instructions=request.instructions,
            input=json_array(*history),
            stream=True,
            store=False,
            tools=[{"type": "function", "strict": False, **msgspec.structs.asdict(tool)} for tool in request.tools]
            or None,
            reasoning=reasoning or None,
            include=["reasoning.encrypted_content"]
            if reasoning and adjust.NO_INCLUDE not in request.adjustments
            else None,
            text=None if schema is None else {"format": {"type": "json_schema", **schema_format(schema)}},
            max_output_tokens=request.max_output_tokens,
            temperature=request.temperature,
            prompt_cache_key=None if adjust.NO_CACHE_KEY in request.adjustments else request.cache_key,
        )

    def reader(self, reply: Reply) -> ResponsesReader:
        return ResponsesReader(reply)


def _message(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def _call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
