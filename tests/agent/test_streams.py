"""Event framing, and the ways in which model servers differ."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from senpid.agent.host import TurnFailure
from senpid.agent.model import sse
from tests.support.model import Verbatim


def events(*payloads):
    return Verbatim(tuple(f"data: {json.dumps(payload)}\n\n".encode() for payload in payloads))


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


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
