"""Several models behind one server."""

import gzip
import json
import time
from pathlib import Path

import pytest

from tests.agent import imitations
from tests.support.model import Refuse, ScriptedModel, together

pytestmark = pytest.mark.anyio


@pytest.fixture
def other():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
async def peer(site, other):
    first = 'effort = "high"\napi_key_env = "FIRST"\n'
    site.configure(f'{first}[models.local]\nname = "q"\nbase_url = "{other.base_url}"\ncontext_window = 9000\n')
    return await (await site.start(FIRST="first-key")).connect()


async def test_a_thread_chooses_a_model_by_name_and_each_key_stays_with_its_server(peer, model, other):
    listed = (await peer.call("model/list", {}))["data"]
    assert [(each["id"], each["isDefault"]) for each in listed] == [("mock-model", True), ("local", False)]

    thread = await peer.start_thread()
    await peer.turn(thread, "say one", effort="high")
    assert await peer.turn(thread, "recall", model="local") == "say one"
    assert peer.events("thread/tokenUsage/updated")[-1]["tokenUsage"]["modelContextWindow"] == 9000
    assert peer.events("thread/settings/updated")[-1]["threadSettings"]["model"] == "local"
    await peer.call("thread/settings/update", {"threadId": thread, "model": "mock-model"})
    await peer.turn(thread, "say three")
    assert [(body["model"], body["reasoning"]["effort"]) for body in model.requests] == [("mock-model", "high")] * 2
    assert [(body["model"], body.get("reasoning_effort")) for body in other.requests] == [("q", None)]
    assert [each.headers[0]["Authorization"] for each in (model, other)] == ["Bearer first-key", None]

    saved = await peer.call("config/value/write", {"keyPath": "model", "value": "local", "mergeStrategy": "replace"})
    assert (saved["status"], saved["overriddenMetadata"]["effectiveValue"]) == ("okOverridden", "mock-model")


async def test_an_editors_title_is_made_by_the_model_that_has_seen_the_text(peer, model, other):
    await peer.turn(await peer.start_thread(model="local"), "say private")
    title = await peer.start_thread(ephemeral=True)
    await peer.turn(title, "say {}", model="gpt-5.6-luna", outputSchema={"type": "object"})
    assert (model.requests, [body["model"] for body in other.requests]) == ([], ["q", "q"])


async def test_a_spent_limit_says_when_it_is_lifted(peer, model):
    model.inject(Refuse(429, headers={"Retry-After": "3600"}))
    error = (await peer.ending(await peer.start_turn(await peer.start_thread(), "say hi")))["error"]
    assert (error["codexErrorInfo"], error["resetsAt"]) == (
        "usageLimitExceeded",
        pytest.approx(time.time() + 3600, abs=60),
    )


async def test_a_thread_moves_across_all_three_apis_with_its_calls_and_reasoning(site, model):
    apis = ("responses", "chat", "messages")
    site.configure("".join(f'[models.{api}]\nbase_url = "{model.base_url}"\napi = "{api}"\n' for api in apis))
    model.always_reasons, model.judge = True, imitations.strict_template
    server = await site.start()
    peer = await server.connect()
    thread = await peer.start_thread()
    for api in apis:
        assert await peer.turn(thread, together("run true", f"run echo by-{api}"), model=api) == f"ran: by-{api}\n"
    await server.kill()

    peer = await (await site.start()).connect()
    assert (await peer.call("thread/resume", {"threadId": thread}))["model"] == "messages"
    for api in apis:
        assert (await peer.turn(thread, "recall", model=api)).count("together") == 3
        results = [text for role, text, _ in imitations.turns_of(model.requests[-1]) if role == "tool"]
        assert results[1::2] == [f"by-{each}\n" for each in apis]
        assert str(model.requests[-1]).count("musing") == 2  # that of its own two replies, and no other's


async def test_a_store_from_0_1_0_opens_whole_and_its_threads_go_on(site, model):
    """That release's own code wrote the store, and read the turns from it. Strict servers refuse two of its threads."""
    released = Path(__file__).with_name("store-0.1.0")
    site.store.parent.mkdir(0o700, parents=True)
    site.store.write_bytes(gzip.decompress((released / "threads.sqlite.gz").read_bytes()))
    site.configure(api="chat")
    peer = await (await site.start()).connect()
    threads = {each["name"]: each["id"] for each in (await peer.call("thread/list", {}))["data"]}
    assert {name: await peer.history(thread) for name, thread in threads.items()} == json.loads(
        (released / "turns.json").read_text()
    )

    model.judge = lambda body: imitations.mistral(body) or imitations.deepseek(body) or imitations.gemini(body)
    remembered = {"with calls": "run echo two", "refused": "sleep 600", "compacted": "say early | think sealed"}
    for name, words in remembered.items():
        await peer.call("thread/resume", {"threadId": threads[name]})
        assert words in await peer.turn(threads[name], "recall")
