"""Event framing, and the ways in which model servers differ."""

import json
import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from senpid.agent.host import TurnFailure
from senpid.agent.items import Reasoning
from senpid.agent.model import failures, sse
from senpid.agent.model.reply import Reply
from senpid.agent.model.think_tags import ThinkTags
from tests.agent.imitations import chunk, events
from tests.support.model import Verbatim


@given(
    st.lists(st.lists(st.text("data: {é", min_size=1), min_size=1, max_size=3), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 40),
)
def test_events_survive_any_chunking_and_line_ending(messages, newline, size):
    text = "".join(": ping\n\nevent: x\n" + "".join(f"data: {line}\n" for line in lines) + "\n" for lines in messages)
    raw = text.replace("\n", newline).encode()
    splitter = sse.EventSplitter()
    found = [data for at in range(0, len(raw), size) for data in splitter.feed(raw[at : at + size])]
    assert found == ["\n".join(lines).encode() for lines in messages]


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 100)
    with pytest.raises(TurnFailure):
        sse.EventSplitter().feed(b"data: " + b"x" * 100)


@pytest.mark.anyio
async def test_calls_that_share_an_index_or_lack_an_id(thread, model):
    def call(word, **more):
        return {
            "index": 0,
            "function": {"name": "shell", "arguments": json.dumps({"command": f"echo {word}"})},
            **more,
        }

    model.inject(events(chunk(tool_calls=[call("a")]), chunk("stop", tool_calls=[call("b", id="2")])))
    await thread.turn("say done")
    assert thread.results == ["a\n", "b\n"]


@pytest.mark.anyio
async def test_an_answer_that_hit_the_length_limit_says_so(thread, model):
    model.inject(events(chunk("length", content="half")))
    assert await thread.turn("hi") == "half"
    assert "length" in thread.warnings[0]


@pytest.mark.anyio
async def test_items_that_are_closed_late_or_sent_whole(new_thread, model):
    def done(**item):
        return {"type": "response.output_item.done", "item": item}

    model.inject(
        events(
            {"type": "response.reasoning_text.delta", "delta": "hm"},
            {"type": "response.output_text.delta", "delta": "one"},
            done(type="reasoning"),
            done(type="message", content=[{"text": "one"}]),
            done(type="message", content=[{"text": "two"}]),
            {"type": "response.completed"},
        )
    )
    thread = new_thread(config={"api": "responses"})
    await thread.turn("hi")
    assert [getattr(item, "text", None) or item.content for item in thread.items] == [["hm"], "one", "two"]


@pytest.mark.anyio
async def test_sealed_reasoning_returns_only_to_its_own_model(new_thread, model):
    thread = new_thread(config={"api": "responses"})
    await thread.turn("think hm")
    await thread.turn("say same")
    thread.session.settings = msgspec.structs.replace(thread.session.settings, model="other")
    await thread.turn("say other")
    assert ["sealed" in json.dumps(body["input"]) for body in model.requests] == [False, True, False]


ECHO = {"command": "echo hi"}
SHELL = {"name": "shell", "arguments": json.dumps(ECHO)}
USE = {"type": "tool_use", "id": "a", "name": "shell", "input": ECHO}
ITEM = {"type": "function_call", "call_id": "a", "name": "shell", "arguments": ECHO}


def whole(payload):
    return Verbatim((json.dumps(payload).encode(),), "application/json")


def ending(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"}


def block(index, **start):
    return {"type": "content_block_start", "index": index, "content_block": start}


CALL_SHAPES = {
    "arguments as an object": ("chat", events(chunk("stop", tool_calls=[{"function": SHELL | {"arguments": ECHO}}]))),
    "a placeholder first": (
        "chat",
        events(
            chunk(tool_calls=[{"id": "a", "function": SHELL | {"arguments": "{}"}}]),
            chunk("tool_calls", tool_calls=[{"function": SHELL}]),
        ),
    ),
    "odd members": (
        "chat",
        events(
            chunk("stop", reasoning={}, tool_calls=[{"id": 7, "function": SHELL}]) | {"usage": {"prompt_tokens": None}}
        ),
    ),
    "no last blank line": (
        "chat",
        Verbatim((b"data:" + json.dumps(chunk("stop", tool_calls=[{"function": SHELL}])).encode(),), "text/plain"),
    ),
    "no stream": ("chat", whole({"choices": [{"message": {"content": None, "tool_calls": [{"function": SHELL}]}}]})),
    "items only at the end": ("responses", events({"type": "response.completed", "response": {"output": [ITEM]}})),
    "a whole response": ("responses", whole({"status": "completed", "output": [ITEM]})),
    "input with the start": ("messages", events(block(0, **USE), *ending("tool_use"))),
    "a whole message": ("messages", whole({"content": [USE], "stop_reason": "tool_use"})),
}


@pytest.mark.anyio
async def test_a_call_runs_in_whatever_shape_it_comes(new_thread, model):
    for shape, (api, reply) in CALL_SHAPES.items():
        thread = new_thread(config={"api": api})
        model.inject(reply)
        assert (await thread.turn("say done"), thread.results) == ("done", ["hi\n"]), shape


@pytest.mark.anyio
async def test_reasoning_in_the_content_is_told_from_the_answer(thread, model):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    model.inject(events(chunk(content=[thinking]), chunk("stop", content=[{"type": "text", "text": "one \ud83d"}])))
    model.inject(events(chunk("stop", content="<think>ah</think>\ntwo")))
    assert [await thread.turn(f"say {n}") for n in range(3)] == ["one ?", "two", "2"]
    assert [item.content for item in thread.of(Reasoning)] == [["hm"], ["ah"]]
    answers = [message["content"] for message in model.requests[-1]["messages"][2::2]]
    assert answers == [[thinking, {"type": "text", "text": "one ?"}], "<think>ah</think>two"]


@given(
    st.sampled_from([(" <think>a < b</think>c <think>", "a < b", "c <think>"), ("<thin ice", "", "<thin ice")]),
    st.integers(1, 9),
)
def test_think_tags_are_found_wherever_the_deltas_are_cut(case, size):
    text, reasoning, answer = case
    reply = Reply(None)
    tags = ThinkTags(reply)
    for at in range(0, len(text), size):
        tags.add(text[at : at + size])
        reply.flush()
    tags.finish()
    reply.end_item()
    assert (reply.reasoning, reply.text) == (reasoning, answer)


LEAK = "<function=shell>\n<parameter=command>\necho hi\n</parameter>\n</function>\n</tool_call>"
NON_ANSWERS = {
    "nothing": ("chat", events(chunk("stop", content="\n")), "gave no answer"),
    "only reasoning": ("chat", events(chunk("stop", reasoning="hm")), "gave no answer"),
    "markup in the text": ("chat", events(chunk("stop", content=f"Let me look. {LEAK}")), "cannot read"),
    "markup in the reasoning": ("chat", events(chunk("stop", reasoning=LEAK)), "cannot read"),
    "bare JSON": ("chat", events(chunk("stop", content=json.dumps(SHELL))), "cannot read"),
    "Gemini's word": ("chat", events(chunk("function_call_filter: MALFORMED_FUNCTION_CALL")), "cannot read"),
    "a cut call": ("chat", events(chunk("length", tool_calls=[{"function": SHELL}])), "max_output_tokens"),
    "a call that was not meant": ("messages", events(block(0, **USE), *ending("end_turn")), "cannot read"),
    "no item": ("responses", events({"type": "response.completed"}), "gave no answer"),
}


@pytest.mark.anyio
@pytest.mark.parametrize("shape", NON_ANSWERS)
async def test_a_reply_with_no_answer_is_asked_for_again_and_then_fails(new_thread, model, shape):
    api, reply, cause = NON_ANSWERS[shape]
    thread = new_thread(config={"api": api})
    model.inject(reply)
    assert await thread.turn("say at last") == "at last" and "<retry>" in str(model.requests[-1])
    model.inject(reply, reply, reply)
    with pytest.raises(TurnFailure, match=cause):
        await thread.turn("say never")
    assert thread.results == [] and await thread.turn("say usable") == "usable"


@pytest.mark.anyio
async def test_words_about_markup_are_an_answer_and_a_refusal_is_none(thread, model):
    assert (
        await thread.turn(f"say Qwen writes `{LEAK.split()[0]}`, and others <tool_call>.") and len(model.requests) == 1
    )
    model.inject(events(chunk("content_filter")))
    with pytest.raises(TurnFailure, match="content_filter"):
        await thread.turn("hi")


@pytest.mark.anyio
async def test_a_fault_inside_a_success_is_retried(new_thread, model):
    faults = [
        ("chat", events(chunk("error"))),
        ("chat", events({"choices": [{"error": {"code": 502, "message": "upstream"}}]})),
        ("chat", whole({"error": {"type": "server_error", "message": "oops"}})),
        ("responses", events({"type": "response.failed", "response": {"error": {"code": "server_is_overloaded"}}})),
        ("messages", events({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})),
    ]
    for api, fault in faults:
        thread = new_thread(config={"api": api})
        model.inject(fault)
        assert (await thread.turn("say hi"), len(thread.retries)) == ("hi", 1), fault
    model.inject(events(chunk(content="half"), chunk("error")))
    with pytest.raises(TurnFailure, match="gave up"):
        await new_thread().turn("hi")


@pytest.mark.anyio
async def test_messages_blocks_go_back_in_order_and_a_pause_is_resumed(new_thread, model):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "text", "text": "one"},
        {"type": "redacted_thinking", "data": "x"},
    ]
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300, "output_tokens": 1}
    start = {"type": "message_start", "message": {"usage": usage}}
    last = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}
    model.inject(events(*(block(n, **each) for n, each in enumerate(blocks)), *ending("pause_turn")))
    model.inject(events(start, block(0, **USE), last))
    thread = new_thread(config={"api": "messages"})
    await thread.turn("say done")
    assert [body["messages"][1]["content"] for body in model.requests[1:]] == [blocks, [*blocks, USE]]
    assert msgspec.structs.astuple(thread.usage[0])[:4] == (330, 321, 300, 9)
    assert model.headers[0]["anthropic-version"] == "2023-06-01" and model.requests[0]["max_tokens"] > 0


@pytest.mark.anyio
async def test_a_messages_phase_is_shown_and_goes_back(new_thread, model):
    item = {"type": "message", "phase": "commentary", "content": [{"type": "output_text", "text": "Looking."}]}
    model.inject(events({"type": "response.completed", "response": {"output": [item, ITEM]}}))
    thread = new_thread(config={"api": "responses"})
    await thread.turn("say done")
    assert [thread.items[0].phase, thread.items[-1].phase] == ["commentary", None]
    assert model.requests[1]["input"][1] == item | {"role": "assistant"}


def via_openrouter(raw):
    return {"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": json.dumps(raw)}}}


FULL, SPENT, LIMITED = "contextWindowExceeded", "usageLimitExceeded", "rateLimitExceeded"


@pytest.mark.parametrize(
    ("status", "body", "headers", "cause", "wait"),
    [
        (400, via_openrouter({"error": {"message": "prompt is too long: 9 tokens > 8"}}), {}, FULL, None),
        (400, [{"error": {"message": "The input token count (9) exceeds the maximum number"}}], {}, FULL, None),
        (400, {"code": "x", "error": "This model's maximum prompt length is 131072"}, {}, FULL, None),
        (400, {"error": {"message": "Your request exceeded model token limit: 262144"}}, {}, FULL, None),
        (429, {"error": {"message": "Please try again in 11.054s. Visit"}}, {}, LIMITED, 11.054),
        (429, {"error": {"message": "try again in 1m30s or 20ms"}}, {}, LIMITED, 90),
        (429, [{"error": {"message": "quota", "details": [{"retryDelay": "7s"}]}}], {}, LIMITED, 7),
        (429, {}, {"retry-after-ms": "1500", "retry-after": "2"}, LIMITED, 1.5),
        (429, {"error": {"type": "usage_limit_reached", "resets_in_seconds": 900}}, {}, SPENT, 900),
        (429, {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}, {}, SPENT, None),
        (400, {"error": {"message": "Your credit balance is too low"}}, {}, SPENT, None),
        (409, "busy", {}, "internalServerError", None),
    ],
)
def test_refusals_are_read_in_each_servers_words(status, body, headers, cause, wait):
    failure = failures.refusal(status, json.dumps(body), headers)
    assert (failure.cause, isinstance(failure, failures.Transient)) == (cause, cause not in (FULL, SPENT))
    assert "Provider returned" not in failure.message
    assert failure.resets_at == (wait and pytest.approx(time.time() + wait, abs=30))
    assert getattr(failure, "retry_after", wait) == wait


def test_a_server_may_name_the_moment_of_a_reset_and_forbid_a_retry():
    for error in (
        {"type": "usage_limit_reached", "resets_at": 4102444800},
        {"message": "You have reached your API usage limits. You will regain access on 2100-01-01 at 00:00 UTC."},
        {"message": "Rate limit exceeded", "metadata": {"headers": {"X-RateLimit-Reset": "4102444800000"}}},
    ):
        assert failures.refusal(429, json.dumps({"error": error}), {}).resets_at == pytest.approx(4102444800, abs=2)
    assert not isinstance(failures.refusal(500, "", {"x-should-retry": "false"}), failures.Transient)
