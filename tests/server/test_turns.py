import json
import subprocess

import pytest

from tests.support.model import steps
from tests.support.peer import text_input
from tests.support.waiting import until

pytestmark = pytest.mark.anyio

PLAIN_TURN = [
    "reply",
    "thread/status/changed",
    "turn/started",
    "item/started",
    "item/completed",
    "item/started",
    "item/agentMessage/delta",
    "item/completed",
    "thread/tokenUsage/updated",
    "thread/status/changed",
    "turn/completed",
]


async def held_turn(peer, thread, name="a"):
    since = len(peer.frames)
    turn = await peer.start_turn(thread, f"hold {name}")
    await peer.event("item/agentMessage/delta", since)
    return turn


async def test_a_plain_turn_has_codexs_order_and_audience(server, peer):
    second, bystander = await server.connect(), await server.connect()
    thread = await peer.start_thread()
    await second.call("thread/resume", {"threadId": thread})
    marks = [len(await each.settled()) + 1 for each in (second, peer, bystander)]
    assert await peer.turn(thread, "say hello") == "hello"
    assert await second.order(marks[0]) == PLAIN_TURN[1:]
    assert await peer.order(marks[1]) == PLAIN_TURN
    assert await bystander.order(marks[2]) == ["thread/status/changed"] * 2


async def test_merged_deltas_lose_nothing(peer):
    answer = await peer.turn(await peer.start_thread(), "stream 3000")
    deltas = [event["delta"] for event in peer.events("item/agentMessage/delta")]
    assert "".join(deltas) == answer == "".join(f"{n} " for n in range(3000))
    assert len(deltas) < 3000


async def test_reasoning_is_streamed_and_stored(peer):
    thread = await peer.start_thread()
    await peer.turn(thread, "think deeply")
    streamed = peer.events("item/reasoning/summaryTextDelta") + peer.events("item/reasoning/textDelta")
    assert "".join(event["delta"] for event in streamed) == "deeply"
    (turn,) = await peer.history(thread)
    assert [item["type"] for item in turn["items"]] == ["userMessage", "reasoning", "agentMessage"]


async def test_steering_cuts_the_answer_and_reaches_the_model_within_the_turn(peer):
    thread = await peer.start_thread()
    steer = {"threadId": thread, "expectedTurnId": "other", "input": text_input("hold b")}
    assert (await peer.refused("turn/steer", steer))["message"] == "no active turn to steer"
    turn = await held_turn(peer, thread)
    assert "expected active turn id `other`" in (await peer.refused("turn/steer", steer))["message"]
    assert await peer.call("turn/steer", steer | {"expectedTurnId": turn}) == {"turnId": turn}
    await until(lambda: len(peer.events("item/agentMessage/delta")) == 2)
    assert await peer.start_turn(thread, "recall") == turn
    await peer.ending(turn)
    assert peer.answer_of(turn) == "hold a | hold b"
    assert [item.get("text") for item in (await peer.history(thread))[0]["items"][1::2]][:2] == ["held ", "held "]
    assert len(peer.events("turn/completed")) == 1


async def test_a_steering_message_is_kept_if_the_turn_fails_before_it_is_read(site):
    gate = site.project / "gate"
    script = f"until [ -e {gate} ]; do sleep 0.02; done"  # and then it exits, with no answer
    site.configure(f'[mcp_servers.t]\ncommand = "sh"\nargs = ["-c", "{script}"]\nrequired = true\n')
    peer = await (await site.start()).connect()
    thread = await peer.start_thread()
    turn = await peer.start_turn(thread, "say first")
    await peer.call("turn/steer", {"threadId": thread, "expectedTurnId": turn, "input": text_input("say second")})
    gate.touch()
    assert (await peer.ending(turn))["status"] == "failed"
    assert [item["content"][0]["text"] for item in (await peer.history(thread))[0]["items"]] == [
        "say first",
        "say second",
    ]


async def test_an_interrupt_ends_the_turn_once_and_keeps_its_text(peer):
    thread = await peer.start_thread()
    turn = await held_turn(peer, thread)
    wrong = await peer.refused("turn/interrupt", {"threadId": thread, "turnId": "other"})
    assert turn in wrong["message"]
    since = len(peer.frames)
    await peer.call("turn/interrupt", {"threadId": thread, "turnId": turn})
    assert await peer.order(since) == ["reply", "thread/status/changed", "turn/completed"]
    assert (await peer.ending(turn))["status"] == "interrupted"
    again = await peer.refused("turn/interrupt", {"threadId": thread, "turnId": turn})
    assert again == {"code": -32600, "message": "no active turn to interrupt"}
    assert (await peer.history(thread))[0]["items"][1]["text"] == "held "
    assert await peer.turn(thread, "recall") == "hold a"


async def test_requests_sent_back_to_back_act_in_order(peer):
    thread = await peer.start_thread()
    await peer.request("turn/start", {"threadId": thread, "input": text_input("hold a")})
    await peer.request("turn/interrupt", {"threadId": thread, "turnId": ""})
    assert await peer.turn(thread, "say next") == "next"
    assert [turn["status"] for turn in await peer.history(thread)] == ["interrupted", "completed"]


async def test_a_turn_goes_on_without_clients_and_a_resume_misses_nothing(model, server, peer):
    thread = await peer.start_thread()
    await peer.turn(thread, "say first")
    turn = await held_turn(peer, thread)
    await peer.close()
    late = await server.connect()
    resumed = (await late.call("thread/resume", {"threadId": thread}))["thread"]
    assert resumed["status"]["type"] == "active"
    assert [(each["status"], each["items"][1]["text"]) for each in resumed["turns"]] == [
        ("completed", "first"),
        ("inProgress", "held "),
    ]
    model.release("a")
    await late.ending(turn)
    assert [event["delta"] for event in late.events("item/agentMessage/delta")] == ["released"]


async def test_a_failing_model_fails_the_turn_with_the_cause(peer):
    thread = await peer.start_thread()
    ending = await peer.ending(await peer.start_turn(thread, "fail 401"))
    assert (ending["status"], ending["error"]["codexErrorInfo"]) == ("failed", "unauthorized")
    assert (await peer.order())[-3:] == ["thread/status/changed", "error", "turn/completed"]
    assert peer.events("thread/status/changed")[-1]["status"] == {"type": "systemError"}
    assert (await peer.history(thread))[0]["error"] == ending["error"]
    assert await peer.turn(thread, "say fine") == "fine"


async def test_with_no_model_only_a_turn_fails(site):
    (site.home / "config.toml").unlink()
    server = await site.start()
    peer = await server.connect()
    assert (await peer.call("model/list", {}))["data"] == []
    started = await peer.call("thread/start")
    thread = started["thread"]["id"]
    ending = await peer.ending(await peer.start_turn(thread, "hi", model=started["model"]))
    assert str(site.home / "config.toml") in ending["error"]["message"]
    await server.kill()
    site.configure()
    peer = await (await site.start()).connect()
    assert (await peer.call("thread/resume", {"threadId": thread}))["model"] == "mock-model"


async def test_compaction_changes_the_models_input_for_good(site, model, server, peer):
    thread = await peer.start_thread()
    await peer.turn(thread, "stream 40")
    since = len(peer.frames)
    await peer.call("thread/compact/start", {"threadId": thread})
    await peer.event("turn/completed", since)
    order = await peer.order(since)
    assert order[0] == "reply"
    assert "thread/compacted" not in order
    assert [event["item"]["type"] for event in peer.events("item/completed", since)] == ["contextCompaction"]
    await server.kill()
    peer = await (await site.start()).connect()
    await peer.call("thread/resume", {"threadId": thread})
    await peer.turn(thread, "say after")
    assert "37 38 39" not in json.dumps(model.requests[-1])
    assert "37 38 39" in json.dumps(await peer.history(thread))


async def test_every_kind_of_input_and_an_output_schema(site, model, peer):
    (site.project / "notes.md").write_text("notes")
    image = "data:image/png;base64,iVBORw0KGgo="
    element = {"byteRange": {"start": 0, "end": 3}, "placeholder": None}
    content = [
        {"type": "text", "text": "say seen", "text_elements": [element]},
        {"type": "image", "url": image},
        {"type": "mention", "name": "notes", "path": str(site.project / "notes.md")},
    ]
    thread = await peer.start_thread()
    options = {"clientUserMessageId": "mine", "outputSchema": {"type": "object", "title": "Verdict"}}
    await peer.turn(thread, "", input=content, **options)
    message = (await peer.history(thread))[0]["items"][0]
    assert (message["content"], message["clientId"]) == (content, "mine")
    assert image in json.dumps(model.requests[-1])
    assert "Verdict" in json.dumps(model.requests[-1])


async def test_context_that_the_model_would_not_get_is_refused(peer):
    request = {"threadId": await peer.start_thread(), "input": text_input("say a"), "expectedTurnId": "a"}
    request["additionalContext"] = {"editor": {"kind": "untrusted", "value": "an open file"}}
    for method in ("turn/start", "turn/steer"):
        assert "additionalContext" in (await peer.refused(method, request))["message"]


@pytest.mark.parametrize(
    ("origin", "shown"),
    [
        ("https://token@host/a.git?key=1", "https://host/a.git"),
        ("ssh://git@host/a.git", "ssh://git@host/a.git"),
        ("git@host:a.git", "git@host:a.git"),
    ],
)
async def test_the_first_turn_notes_the_repository_without_credentials(site, peer, origin, shown):
    for words in (["init", "-q", "-b", "trunk"], ["remote", "add", "origin", origin]):
        subprocess.run(["git", *words], cwd=site.project, check=True)
    await peer.turn(await peer.start_thread(), "say a")
    (listed,) = (await peer.call("thread/list", {}))["data"]
    assert listed["gitInfo"] == {"sha": None, "branch": "trunk", "originUrl": shown}


async def test_a_review_is_one_read_only_turn(site, model, peer):
    thread = await peer.start_thread(sandbox="danger-full-access", approvalPolicy="never")
    about = {"threadId": thread}

    async def review(**target):
        return (await peer.call("review/start", about | {"target": target}))["turn"]["id"]

    await peer.ending(await review(type="custom", instructions=steps("write a text", "say no bugs")))
    entered, *_, exited = (await peer.history(thread))[0]["items"]
    assert (entered["type"], exited["type"], exited["review"]) == ("enteredReviewMode", "exitedReviewMode", "no bugs")
    assert not (site.project / "a").exists()
    assert await peer.turn(thread, "write a text") == "ran: Created a."
    await peer.ending(await review(type="baseBranch", branch="a; b"))
    assert "--merge-base 'a; b'" in str(model.requests[-1]["input"][-1])

    since, turn = len(peer.frames), await review(type="custom", instructions="hold a")
    await peer.event("item/agentMessage/delta", since)
    error = await peer.refused("turn/steer", about | {"expectedTurnId": turn, "input": text_input("x")})
    assert error["data"]["codexErrorInfo"] == {"activeTurnNotSteerable": {"turnKind": "review"}}
    await peer.call("turn/interrupt", about | {"turnId": turn})
    assert peer.events("item/completed")[-1]["item"]["type"] == "exitedReviewMode"
