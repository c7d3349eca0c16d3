"""No answer comes from a prompt that was cut, and a context that is too small is named with its fix."""

import pytest

from senpid.agent.host import TurnFailure
from senpid.agent.items import AgentMessage, ContextCompaction
from senpid.agent.model import vendors
from tests.agent.harness import stdio
from tests.agent.imitations import Ollama, chunk, events
from tests.support.model import Refuse, steps

pytestmark = pytest.mark.anyio

LONG = "say seen\n\n<skill>" + " word" * 5000


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_ollama_is_never_sent_a_prompt_that_it_would_cut(new_thread, model):
    ollama = Ollama(model)
    thread = new_thread(config={"context_window": 32768})
    with pytest.raises(TurnFailure, match=r"4,096 tokens.*OLLAMA_CONTEXT_LENGTH.*shorter message"):
        await thread.turn(LONG)
    assert (model.requests, thread.agent.models.context_window(None)) == ([], 4096)
    assert await thread.turn("say short") == "short"
    for _ in range(4):  # tokens so dense that no estimate sees it coming
        assert await thread.turn("say dense\n\n<skill>" + " 1" * 1800) == "dense"
    assert ollama.cut == [] and len(thread.of(ContextCompaction)) > 1
    before = list(thread.history)
    with pytest.raises(TurnFailure, match="shorter message"):
        await thread.turn(LONG)
    assert thread.history[:-1] == before  # a summary could not have helped
    ollama.window = 32768
    assert await thread.turn(LONG) == "seen"


async def test_an_answer_that_may_come_from_a_cut_prompt_is_held_back(thread, model, work):
    ollama = Ollama(model, renders=False)
    with pytest.raises(TurnFailure, match=r"cut the prompt to 4,096 tokens.*OLLAMA_CONTEXT_LENGTH"):
        await thread.turn(steps("write a x") + " " + LONG[8:])
    assert len(ollama.cut) == 1 and thread.items == [] and not (work / "a").exists()
    assert await thread.turn("think hm\n\n<skill>" + " word" * 2000) == "thought"
    assert thread.deltas[-2:] == [("content", 0, "hm"), "thought"]


async def test_a_server_that_tells_nothing_is_caught_by_its_count(new_thread, model):
    ollama = Ollama(model, tells=False)
    first = new_thread()
    with pytest.raises(TurnFailure, match="OLLAMA_CONTEXT_LENGTH"):
        await first.turn(LONG)
    assert "discarded" in first.warnings[0] and len(first.history) == 1

    second = new_thread(agent=first.agent)
    await second.turn("say one\n\n<skill>" + " a" * 2000)
    await second.turn("say two\n\n<skill>" + " b" * 2000)  # it drops the first message, and counts no round number
    assert [item.text for item in second.of(AgentMessage)][-1] == "two" and second.of(ContextCompaction)
    assert model.requests[-1] not in ollama.cut
    ollama.window = 32768
    assert await new_thread(agent=first.agent).turn(LONG) == "seen"


async def test_a_vendor_is_asked_about_a_model_that_its_list_lacks(new_thread, model, monkeypatch):
    monkeypatch.setattr(vendors, "HOSTS", {"127.0.0.1"})
    alias = {"id": "mock-model-2026", "max_input_tokens": 200_000, "max_tokens": 64_000}
    model.pages = {"/v1/models": {"data": []}, "/v1/models/mock-model": alias}
    thread = new_thread(config={"api": "messages"})
    await thread.turn("hi")
    assert (thread.agent.models.context_window(None), model.requests[0]["max_tokens"]) == (200_000, 32_000)
    assert await new_thread(agent=thread.agent, model="what? #").turn("say odd name") == "odd name"


@pytest.mark.parametrize(
    ("listed", "pages"),
    [
        ({"id": "any.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 5000}}, {}),
        ({"id": "any.gguf", "owned_by": "llamacpp"}, {"/props": {"default_generation_settings": {"n_ctx": 5000}}}),
        ({"id": "mock-model", "owned_by": "vllm", "max_model_len": 5000, "meta": "odd"}, {}),
        (
            {"id": "mock-model"},
            {
                "/api/v1/models": {
                    "models": [{"key": "mock-model", "loaded_instances": [{"config": {"context_length": 5000}}]}]
                }
            },
        ),
    ],
    ids=["llama.cpp", "older llama.cpp", "vLLM", "LM Studio"],
)
async def test_the_context_is_learnt_from_the_server(new_thread, model, listed, pages):
    model.pages, model.input_tokens = {"/v1/models": {"data": [listed]}} | pages, 4500
    thread = new_thread(config={"context_window": 32768})
    await thread.turn("say one")
    assert thread.session.tool_output_limit == 5000 and not thread.of(ContextCompaction)
    await thread.turn("say two")
    assert len(thread.of(ContextCompaction)) == 1

    model.input_tokens = 10
    thread = new_thread(agent=thread.agent)
    await thread.turn("say one")
    model.inject(events(chunk("length", content="hal") | {"usage": {"prompt_tokens": 4990, "completion_tokens": 10}}))
    assert await thread.turn("say whole") == "whole" and thread.of(ContextCompaction)


async def test_the_real_cause_is_named_when_tools_fill_the_context_or_are_not_supported(new_thread, model):
    thread = new_thread(mcp={"many": stdio(), "few": stdio(enabled_tools=("echo",))})
    with pytest.raises(TurnFailure, match=r"% the 18 tools.*enabled_tools in \[mcp_servers.many\]") as raised:
        await thread.turn("fail 400 the request exceeds the available context size")
    assert "shorter message" not in str(raised.value)
    model.inject(Refuse(400, "registry.ollama.ai/library/plain:latest does not support tools"))
    with pytest.raises(TurnFailure, match="can call tools"):
        await thread.turn("hi")
