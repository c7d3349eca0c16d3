"""Many threads at once, each with an agent process of its own."""

import asyncio

import pytest

from senpid.acp import crowd
from tests.acp.helpers import agents, state
from tests.support.waiting import DEADLINE, until

pytestmark = pytest.mark.anyio


async def test_a_burst_starts_safely_and_leaves_few_agents_behind(start):
    senpid = start(traits="new")
    async with senpid.peer() as peer:
        watched, *left, last = [await peer.start_thread() for _ in range(crowd.MAX_SPARE + 3)]
        first_states = await asyncio.gather(*(state(peer, thread) for thread in (watched, *left)))
        for thread in left:
            await peer.turn(thread, "say in this order")
            await peer.call("thread/unsubscribe", {"threadId": thread})
        kept = {each["pid"] for each in (first_states[0], *first_states[2:], await state(peer, last))}
        await until(lambda: {agent.pid for agent in agents(senpid)} == kept)

        await peer.call("thread/resume", {"threadId": left[0]})
        assert (await state(peer, left[0]))["earlier"] == ["state", "say in this order"]


async def test_a_start_that_hangs_lets_the_next_one_pass(monkeypatch):
    monkeypatch.setattr(crowd, "_HOLD_SECONDS", 0.01)
    all_agents, started = crowd.Crowd(), []
    async with asyncio.timeout(DEADLINE), all_agents.starting():
        started.append("hung")
        async with all_agents.starting():
            started.append("next")
    assert started == ["hung", "next"]
