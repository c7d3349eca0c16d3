"""All three model APIs, over real connections."""

import json
import socket
import time

import pytest

from senpid.agent.host import TurnFailure
from senpid.agent.items import ImageInput, LocalImageInput, Reasoning
from tests.support.model import Cut, Refuse, ScriptedModel, Verbatim, together
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["chat", "responses", "messages"])
def api(request):
    return request.param


async def failure_of(thread, *inputs):
    with pytest.raises(TurnFailure) as raised:
        await thread.turn(*inputs)
    return raised.value


async def test_turns_remember_each_other_and_share_a_connection(thread, model):
    assert await thread.turn("say hé 🙂") == "hé 🙂"
    assert await thread.turn("recall") == "say hé 🙂"
    assert [(usage.input_tokens, usage.total_tokens) for usage in thread.usage] == [(10, 15)] * 2
    assert len(model.connections) == 1
    assert "Authorization" not in model.headers[0]


async def test_waiting_deltas_are_merged_and_none_is_lost(thread):
    text = await thread.turn("stream 5000")
    assert text == "".join(thread.deltas) == "".join(f"{n} " for n in range(5000))
    assert len(thread.deltas) < 1000


async def test_a_delta_is_not_held_back(thread, model):
    turn = thread.start("hold it")
    await until(lambda: thread.deltas == ["held "])
    model.release("it")
    assert await turn == "held released"


async def test_reasoning_is_an_item_of_its_own(thread, api):
    assert await thread.turn("think hmm") == "thought"
    (item,) = thread.of(Reasoning)
    assert (item.summary, item.content) == ((["hmm"], []) if api == "responses" else ([], ["hmm"]))


async def test_parallel_calls_each_get_their_result(thread, model, api):
    await thread.turn(together("run echo one", "run echo two"))
    assert thread.results == ["one\n", "two\n"]
    sent = json.dumps(model.requests[1])
    assert [sent.count(call.id) for call in thread.history[1].calls] == [2, 2]


async def test_effort_model_and_schema_reach_the_request(new_thread, model, api):
    schema = {"type": "object"}
    await new_thread(model="other", effort="high").turn("say {}", output_schema=schema)
    (body,) = model.requests
    assert body["model"] == "other"
    if api == "chat":
        assert (body["reasoning_effort"], body["response_format"]["json_schema"]["schema"]) == (
            "high",
            schema,
        )
    elif api == "messages":
        assert body["output_config"] == {"effort": "high", "format": {"type": "json_schema", "schema": schema}}
        assert body["thinking"]["type"] == "adaptive"
    else:
        assert (body["reasoning"], body["text"]["format"]["schema"]) == ({"effort": "high"}, schema)


async def test_limits_headers_and_extra_fields_reach_the_request(new_thread, model, api, monkeypatch):
    monkeypatch.setenv("TEAM", "secret-team")
    config = {"max_output_tokens": 77, "temperature": 0.0, "extra_body": {"top_k": 5}}
    thread = new_thread(config=config | {"http_headers": {"X-A": "b"}, "env_http_headers": {"X-Team": "TEAM"}})
    assert "secret-team" not in str(await failure_of(thread, "fail 401 unknown secret-team"))
    body, headers = model.requests[0], model.headers[0]
    assert body["max_output_tokens" if api == "responses" else "max_tokens"] == 77
    assert (body["temperature"], body["top_k"], headers["X-A"], headers["X-Team"]) == (0, 5, "b", "secret-team")
    assert "TEAM" not in thread.session.command_environment()


async def test_caching_is_asked_for_and_each_prompt_extends_the_last(new_thread, model, api):
    thread = new_thread(model="anthropic/claude-x")
    await thread.turn("run true")
    await new_thread(agent=thread.agent, model="anthropic/claude-x", history=thread.history).turn("say reloaded")
    await new_thread(agent=thread.agent).turn("say another")
    first, second, third = (body.get("messages") or body["input"] for body in model.requests[:3])
    assert first == second[: len(first)] and second == third[: len(second)]
    if api != "messages":
        keys = [body["prompt_cache_key"] for body in model.requests]
        assert keys[0] == keys[1] == keys[2] != keys[3]
    if api != "responses":
        assert model.requests[0]["cache_control"] == {"type": "ephemeral"}


async def test_images_are_sent_and_a_missing_one_is_reported(thread, model, work):
    (work / "a.PNG").write_bytes(b"\x89PNG")
    await thread.turn("say hi", LocalImageInput("a.PNG"), ImageInput("data:x"), LocalImageInput("gone.png"))
    sent = json.dumps(model.requests[0])
    assert "image/png" in sent and "iVBORw==" in sent and "data:x" in sent
    assert thread.warnings == ["gone.png was left out: No such file or directory"]


async def test_a_refused_image_does_not_spoil_the_thread(thread, model):
    await failure_of(thread, "fail 400 no images", ImageInput("data:x"))
    await thread.turn("say hi")
    assert "data:x" not in json.dumps(model.requests[-1])


@pytest.mark.parametrize("fault", [Refuse(429), Refuse(503), Cut(), Cut(1)], ids=repr)
async def test_a_passing_fault_is_retried(thread, model, fault):
    model.inject(fault, fault)
    assert await thread.turn("say once") == "once"
    assert (thread.deltas, len(thread.retries)) == (["once"], 2)


async def test_a_call_from_a_cut_stream_runs_only_once(thread, model, work, api):
    model.inject(Cut(3 if api == "chat" else 4))  # the whole call, but not the end of the reply
    await thread.turn("run echo x >> count")
    assert ((work / "count").read_text(), len(thread.retries)) == ("x\n", 1)


async def test_a_stream_cut_after_text_fails_and_keeps_the_text(thread, model, api):
    model.inject(Cut({"chat": 3, "messages": 4, "responses": 5}[api]))
    failure = await failure_of(thread, "stream 9")
    assert (failure.cause, len(model.requests)) == ("responseStreamDisconnected", 1)
    assert thread.items[-1].text == thread.history[-1].text == "0 1 "


async def test_retry_after_is_honoured_within_reason(thread, model):
    model.inject(Refuse(429, headers={"Retry-After": "0.2"}))
    started = time.monotonic()
    await thread.turn("say hi")
    assert time.monotonic() - started >= 0.19
    model.inject(Refuse(429, headers={"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}))
    assert "asks to wait" in str(await failure_of(thread, "say hi"))


@pytest.mark.parametrize(
    ("script", "cause", "requests"),
    [
        ("fail 401 bad key", "unauthorized", 1),
        ("fail 404 no such model", "modelNotFound", 1),
        ("fail 400 nonsense", "badRequest", 1),
        ("fail 400 exceeds the available context size", "contextWindowExceeded", 1),
        ("fail 429 insufficient_quota", "usageLimitExceeded", 1),
        ("fail 500 broken", "internalServerError", 5),
    ],
)
async def test_a_refusal_fails_the_turn_with_its_cause(thread, model, script, cause, requests):
    failure = await failure_of(thread, script)
    assert (failure.cause, len(model.requests)) == (cause, requests)
    assert script.split(" ", 2)[2] in str(failure)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Verbatim((b"<html>",), "text/html"), "not an event stream"),
        (Verbatim((b"data: {nope\n\n",)), "cannot be read"),
        (Verbatim((b'data: {"error": {"message": "overheated"}}\n\n',)), "overheated"),
    ],
)
async def test_nonsense_fails_the_turn_and_not_the_thread(thread, model, fault, words):
    model.inject(fault)
    assert words in str(await failure_of(thread, "say hi"))
    assert await thread.turn("say again") == "again"


async def test_a_silent_model_times_out(new_thread):
    failure = await failure_of(new_thread(config={"idle_timeout_sec": 0.1}), "hold never")
    assert "idle_timeout_sec" in str(failure)


async def test_an_absent_server_is_named(new_thread):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        failure = await failure_of(new_thread(config={"base_url": url}), "say hi")
    assert failure.cause == "httpConnectionFailed" and url in str(failure)


async def test_with_no_model_the_error_says_what_to_set(new_thread, config_file):
    message = str(await failure_of(new_thread(config={"name": None, "base_url": None}), "hi"))
    assert all(words in message for words in ("`senpid setup`", str(config_file), "[model]", "base_url"))


async def test_the_key_file_is_reread_however_it_was_saved(new_thread, model, config_file):
    thread = new_thread(config={"api_key_file": "key"})
    assert not thread.agent.has_credential()
    assert "key: No such file" in str(await failure_of(thread, "say hi"))
    for content in (b"first\n", b"\xef\xbb\xbfsecond\r\n"):
        (config_file.parent / "key").write_bytes(content)
        await thread.turn("say hi")
    assert [headers["Authorization"] for headers in model.headers] == ["Bearer first", "Bearer second"]
    (config_file.parent / "key").write_text("sk-one\nsk-two")
    assert "sk-" not in str(await failure_of(thread, "say hi"))


async def test_the_key_reaches_no_error_redirect_or_proxy(new_thread, model, monkeypatch):
    monkeypatch.setenv("MODEL_AUTH", "sk-secret")
    with ScriptedModel() as elsewhere:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{elsewhere.port}")
        thread = new_thread(config={"api_key_env": "MODEL_AUTH"})
        model.inject(Refuse(307, headers={"Location": elsewhere.base_url}), Refuse(500, "for sk-secret"))
        assert "redirects are not followed" in str(await failure_of(thread, "say hi"))
        failure = await failure_of(thread, "fail 401 wrong key sk-secret")
        assert not elsewhere.connections
    assert "sk-secret" not in f"{failure} {failure!r} {thread.retries[0]}"
