"""Servers that want things back, and servers that refuse what others take."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from senpid.agent.history import AssistantEntry, Entry, NoteEntry, SealedReasoning, ToolCall, ToolEntry, UserEntry
from senpid.agent.host import TurnFailure
from senpid.agent.model.api import Request
from senpid.agent.model.chat import ChatApi
from senpid.agent.model.exchanges import Form
from senpid.agent.model.messages import MessagesApi
from senpid.agent.model.responses import ResponsesApi
from senpid.agent.model.schemas import plain
from senpid.agent.model.transcript import Transcript
from senpid.instance.agent_config import ModelConfig
from tests.agent import imitations
from tests.agent.harness import interrupt, plant
from tests.agent.imitations import chunk, events
from tests.support.model import Refuse, ScriptedModel
from tests.support.waiting import until

CALL = {"id": "call_1", "function": {"name": "shell", "arguments": '{"command": "true"}'}}
# As 0.1.0 left a thread on DeepSeek or Gemini: a call with nothing to send back.
OLD_THREAD = [UserEntry("hi"), AssistantEntry(calls=(ToolCall("call_0", "shell", "{}"),)), ToolEntry("call_0", "out")]

texts = st.sampled_from(["", " ", "words"])
ids = st.sampled_from(["a", "b"])
calls = st.lists(
    st.builds(ToolCall, ids, st.sampled_from(["shell", "a b", ""]), st.sampled_from(["{}", "{", "1"])), max_size=3
)
entries = st.one_of(
    st.builds(UserEntry, texts, st.sampled_from([(), ("data:x",)])),
    st.builds(NoteEntry, texts, st.just(())),
    st.builds(AssistantEntry, texts, calls.map(tuple), st.just(()), st.just(0), st.just(""), st.just(()), st.none()),
    st.builds(ToolEntry, ids, texts),
)


@given(st.lists(entries, max_size=9), st.sampled_from([ChatApi(), ResponsesApi(), MessagesApi()]), st.integers(0, 9))
def test_any_history_is_valid_for_a_strict_template_however_it_grew(history, api, calls_as_text):
    form, growing = Form("here", calls_as_text=calls_as_text), Transcript()
    for entry in history:
        growing.entries.append(entry)
        pieces = growing.encoded(api, form)
        assert b"".join(pieces) == b"".join(Transcript(growing.entries).encoded(api, form))
        body = json.loads(msgspec.json.encode(api.body(Request(instructions="be"), pieces)))
        assert imitations.strict_template(body) is None


def reloaded(thread):
    return msgspec.json.decode(msgspec.json.encode(thread.history), type=list[Entry])


@pytest.mark.anyio
async def test_mistral_takes_a_thread_through_an_interrupt_a_failure_a_skill_and_a_compaction(thread, model, work):
    model.judge = imitations.mistral
    plant(work / ".agents/skills/tidy/SKILL.md", "---\ndescription: Tidy. Use when: asked\n---\nSweep.")
    turn = thread.start("run sleep 600")
    await until(lambda: thread.open)
    await interrupt(turn)
    with pytest.raises(TurnFailure, match="nonsense"):
        await thread.turn("fail 400 nonsense")
    assert await thread.turn("say $tidy") == "$tidy" and "Sweep." in model.requests[-1]["messages"][-1]["content"]
    await thread.conversation.compact(thread)
    assert await thread.turn("run echo again") == "ran: again\n"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("judge", "deltas", "expected"),
    [
        (
            imitations.deepseek,
            [{"reasoning_content": "SEC"}, {"reasoning_content": "RET"}, {"tool_calls": [CALL]}],
            {"reasoning_content": "SECRET"},
        ),
        (
            imitations.gemini,
            [{"tool_calls": [CALL | {"extra_content": {"google": {"thought_signature": "SECRET"}}}]}],
            {"tool_calls": [CALL | {"type": "function", "extra_content": {"google": {"thought_signature": "SECRET"}}}]},
        ),
        (
            lambda body: None,
            [
                {"reasoning": "a", "reasoning_details": [{"type": "reasoning.text", "text": "a", "index": 0}]},
                {"reasoning": "b", "reasoning_details": [{"type": "reasoning.text", "text": "b", "index": 0}]},
                {"reasoning_details": [{"type": "reasoning.text", "signature": "SECRET", "index": 0}]},
                {"reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}], "tool_calls": [CALL]},
            ],
            {
                "reasoning_details": [
                    {"type": "reasoning.text", "text": "ab", "signature": "SECRET", "index": 0},
                    {"type": "reasoning.encrypted", "data": "x"},
                ]
            },
        ),
    ],
    ids=["DeepSeek", "Gemini", "OpenRouter"],
)
async def test_reasoning_goes_back_to_its_server_only(new_thread, model, judge, deltas, expected):
    model.judge = judge
    thread = new_thread()
    model.inject(events(*(chunk(**delta) for delta in deltas), chunk("tool_calls")))
    assert await thread.turn("say done") == "done"
    assert await new_thread(agent=thread.agent, history=reloaded(thread)).turn("say reloaded") == "reloaded"
    assert expected.items() <= model.requests[-1]["messages"][2].items()

    assert await new_thread(agent=thread.agent, history=OLD_THREAD).turn("say healed") == "healed"
    assert "tool_calls" in model.requests[-1]["messages"][2]
    with ScriptedModel() as elsewhere:
        await new_thread(config={"base_url": elsewhere.base_url}, history=reloaded(thread)).turn("hi")
        assert "SECRET" not in str(elsewhere.requests)


@pytest.mark.anyio
@pytest.mark.parametrize("api", ["messages"])
async def test_calls_that_cannot_be_signed_become_text_and_stale_signatures_are_dropped(new_thread, model):
    def judge(body):
        firsts = [message["content"][0]["type"] for message in body["messages"]]
        return (
            Refuse(400, "Expected `thinking` or `redacted_thinking`, but found `tool_use`")
            if "tool_use" in firsts
            else None
        )

    model.judge, model.always_reasons = judge, True
    thread = new_thread(history=OLD_THREAD)
    assert await thread.turn("run echo new") == "ran: new\n"
    assert "You called shell with {}. Its result:\nout" in model.requests[-1]["messages"][2]["content"][0]["text"]
    assert [block["type"] for block in model.requests[-1]["messages"][3]["content"]] == ["thinking", "tool_use"]
    model.inject(Refuse(400, "messages.3.content.0: Invalid `signature` in `thinking` block"))
    assert await thread.turn("say on") == "on" and "sealed" not in str(model.requests[-1])
    await thread.turn("say more")
    assert str(model.requests[-1]).count("sealed") == 1


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("api", "member", "words", "instead", "is_told"),
    [
        ("responses", "reasoning", "Unsupported parameter: 'reasoning.summary' is not supported", None, False),
        ("chat", "max_tokens", "Use 'max_completion_tokens' instead.", "max_completion_tokens", False),
        ("chat", "reasoning_effort", '"mock-model" does not support thinking', None, True),
        ("chat", "temperature", "Unsupported value: 'temperature' does not support 0.5", None, True),
        ("messages", "cache_control", "cache_control: Extra inputs are not permitted", None, False),
        ("messages", "output_config", "adaptive thinking is not supported on this model", "thinking", False),
    ],
)
async def test_a_refused_member_costs_only_itself(new_thread, model, member, words, instead, is_told):
    model.judge = lambda body: Refuse(400, words) if member in body else None
    effort = None if member == "reasoning" else "high"
    thread = new_thread(config={"max_output_tokens": 4000, "temperature": 0.5}, summary="auto", effort=effort)
    assert [await thread.turn("say a"), await thread.turn("say b")] == ["a", "b"]
    assert (len(model.requests), len(thread.warnings), thread.retries) == (3, is_told, [])
    assert instead is None or instead in model.requests[-1]


@pytest.mark.anyio
async def test_a_name_that_is_mistyped_or_gone_sends_nothing_to_the_default(new_thread, model):
    with ScriptedModel() as local:
        models = {"local": ModelConfig(base_url=local.base_url)}
        thread = new_thread(models=models, model="local")
        await thread.turn("say private")
        with pytest.raises(TurnFailure, match="choose one of mock-model, local"):
            await new_thread(models=models, model="locl").turn("say private")
        with pytest.raises(TurnFailure, match="no longer in the config"):
            await new_thread(model="local", history=reloaded(thread)).turn("say private")
        assert model.requests == []
        await new_thread(config={"name": "big"}, models=models, model="mock-model").turn("say listed there")
        assert [body["model"] for body in (*local.requests, *model.requests)] == ["local", "mock-model"]


def test_a_plain_schema_keeps_types_and_ends_at_a_definition_that_holds_itself():
    node = {"properties": {"next": {"$ref": "#/$defs/Node"}, "tags": {"type": ["array", "null"], "pattern": "x"}}}
    found = plain(
        {
            "$defs": {"Node": node},
            "properties": {"a": {"anyOf": [{"type": "null"}, {"type": "integer"}]}, "b": {"$ref": "#/$defs/Node"}},
        }
    )
    assert found["properties"]["a"] == {"type": "integer"} and "$ref" not in str(found)
    assert found["properties"]["b"]["properties"]["tags"] == {"type": "array", "items": {"type": "string"}}


@pytest.mark.anyio
@pytest.mark.parametrize("api", ["responses"])
async def test_reasoning_that_0_1_0_stored_still_goes_back(new_thread, model):
    sealed = SealedReasoning(f"{model.base_url}/responses mock-model", "rs_1", "SECRET")
    await new_thread(history=[UserEntry("hi"), AssistantEntry("ho", reasoning=(sealed,))]).turn("hi")
    assert [item.get("encrypted_content") for item in model.requests[0]["input"]] == [None, "SECRET", None, None]
