"""Several models behind one server."""

import time

import pytest

from tests.support.model import Refuse, ScriptedModel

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
