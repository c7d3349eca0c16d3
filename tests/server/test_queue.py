"""Queued messages."""

import pytest

from tests.support.peer import text_input
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def add(peer, thread, text):
    params = {"threadId": thread, "input": text_input(text), "clientUserMessageId": text}
    return (await peer.call("thread/queue/add", params))["queuedSubmission"]["id"]


async def queued(peer, thread):
    return [each["input"][0]["text"] for each in (await peer.call("thread/queue/list", {"threadId": thread}))["data"]]


async def turns_ended(peer, count):
    await until(lambda: len(peer.events("turn/completed")) == count)


async def test_each_message_gets_a_turn_in_order_and_an_interrupt_pauses_them(model, peer):
    thread = await peer.start_thread()
    about = {"threadId": thread}
    turn = await peer.start_turn(thread, "hold a")
    one, two, three = [await add(peer, thread, text) for text in ("say one", "fail 400", "say three")]
    await peer.call("thread/queue/update", about | {"queuedSubmissionId": one, "input": text_input("say edited")})
    await peer.call("thread/queue/reorder", about | {"queuedSubmissionIds": [two, three, one]})
    deleting = about | {"queuedSubmissionId": three}
    assert [(await peer.call("thread/queue/delete", deleting))["deleted"] for _ in range(2)] == [True, False]
    await peer.refused("thread/queue/reorder", about | {"queuedSubmissionIds": [one, one]})
    assert "active" in (await peer.refused("thread/queue/start", about))["message"]

    await peer.call("turn/interrupt", about | {"turnId": turn})
    await peer.call("thread/resume", about)
    assert await queued(peer, thread) == ["fail 400", "say edited"]
    await peer.call("thread/queue/start", about)
    await turns_ended(peer, 3)
    await add(peer, thread, "say at once")
    await turns_ended(peer, 4)
    turns = [(each["status"], each["items"][0]["clientId"]) for each in await peer.history(thread)]
    assert turns[1:] == [("failed", "fail 400"), ("completed", "say one"), ("completed", "say at once")]
    assert len(peer.events("thread/queue/changed")) == 10 and await queued(peer, thread) == []


@pytest.mark.parametrize("signal", ["kill", "terminate"])
async def test_the_queue_outlives_the_server_and_goes_on_at_a_resume(site, server, peer, signal):
    thread = await peer.start_thread()
    await peer.start_turn(thread, "hold a")
    await add(peer, thread, "say one")
    getattr(server.process, signal)()
    await server.process.wait()

    peer = await (await site.start()).connect()
    await add(peer, thread, "say two")
    assert await queued(peer, thread) == ["say one", "say two"]
    assert (await peer.call("thread/loaded/list"))["data"] == []
    await peer.call("thread/resume", {"threadId": thread})
    await turns_ended(peer, 2)
    assert [turn["items"][-1]["text"] for turn in (await peer.history(thread))[1:]] == ["one", "two"]
