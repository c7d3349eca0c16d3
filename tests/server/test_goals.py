import json

import pytest

pytestmark = pytest.mark.anyio


async def goal_reaches(peer, status):
    def matches(frame):
        return frame.get("method") == "thread/goal/updated" and frame["params"]["goal"]["status"] == status

    reached = (await peer.frame(matches))["params"]
    await peer.ending(reached["turnId"])
    return reached["goal"]


async def test_set_get_and_clear(server, peer):
    bystander = await server.connect()
    about = {"threadId": await peer.start_thread()}

    async def change(**params):
        return (await peer.call("thread/goal/set", about | params))["goal"]

    assert "no goal exists" in (await peer.refused("thread/goal/set", about))["message"]
    since = len(await peer.settled()) + 1
    assert await peer.call("thread/goal/clear", about) == {"cleared": False}
    await change(objective="First", status="paused", tokenBudget=50)
    assert await peer.order(since) == ["reply", "reply", "thread/goal/updated"]
    assert (await change(objective="Second"))["tokenBudget"] == 50
    assert (await change(tokenBudget=None))["tokenBudget"] is None
    assert (await peer.call("thread/goal/get", about))["goal"]["objective"] == "Second"
    assert await peer.call("thread/goal/clear", about) == {"cleared": True}
    assert await peer.call("thread/goal/get", about) == {"goal": None}
    assert (await bystander.order())[-4:] == ["thread/goal/updated"] * 3 + ["thread/goal/cleared"]


async def test_a_goal_starts_turns_until_its_budget_is_spent(model, peer):
    thread = await peer.start_thread()
    await peer.call("thread/goal/set", {"threadId": thread, "objective": "Tidy the attic", "tokenBudget": 40})
    assert (await goal_reaches(peer, "budgetLimited"))["tokensUsed"] == 45
    await peer.settled()
    assert len(peer.events("turn/started")) == len(model.requests) == 3
    assert "Tidy the attic" in json.dumps(model.requests[0])


async def test_the_model_can_finish_a_goal(model, peer):
    thread = await peer.start_thread()
    await peer.start_turn(thread, "hold a")
    await peer.call("thread/goal/set", {"threadId": thread, "objective": "Finish"})
    await peer.start_turn(thread, 'call update_goal {"status": "complete"}')
    model.release("a")
    await goal_reaches(peer, "complete")
    await peer.settled()
    assert len(peer.events("turn/started")) == 1


async def test_a_goal_outlives_the_server_and_an_interrupt_halts_it(site, server, peer):
    thread = await peer.start_thread()
    await peer.start_turn(thread, "hold a")
    await peer.event("item/agentMessage/delta")
    await peer.call("thread/goal/set", {"threadId": thread, "objective": "Go on"})
    server.process.terminate()
    await server.process.wait()
    peer = await (await site.start()).connect()
    await peer.call("thread/resume", {"threadId": thread, "excludeTurns": True})
    turn = (await peer.event("turn/started"))["params"]["turn"]["id"]
    await peer.call("turn/interrupt", {"threadId": thread, "turnId": turn})
    assert (await peer.call("thread/goal/get", {"threadId": thread}))["goal"]["status"] == "active"
    assert [each["status"] for each in await peer.history(thread)] == ["interrupted"] * 2


async def test_a_failing_model_blocks_the_goal(peer):
    thread = await peer.start_thread()
    await peer.ending(await peer.start_turn(thread, "fail 400"))
    await peer.call("thread/goal/set", {"threadId": thread, "objective": "Try"})
    await goal_reaches(peer, "blocked")
    assert len(await peer.history(thread)) == 2
