"""A crash or a hang drops no client, and everything that began gets one ending."""

import asyncio
import collections
import contextlib
import os
import random
import signal

import pytest

from senpid.client import RpcError
from senpid.errors import SenpidError
from senpid.manage import control
from tests.support.peer import Peer, text_input
from tests.support.schema import check_frame
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
APPROVAL = "item/commandExecution/requestApproval"


def ids(events, key):
    return [event[key]["id"] for event in events]


async def test_a_turn_that_is_cut_mid_stream_ends_once_for_each_subscriber(daemon):
    async with daemon.peer() as peer, daemon.peer() as latecomer, daemon.peer() as bystander:
        thread = await peer.start_thread()
        await peer.turn(thread, "say one")
        turn = await peer.start_turn(thread, "hold for ever")
        await peer.event("item/agentMessage/delta", turnId=turn)
        await latecomer.call("thread/resume", {"threadId": thread})
        await peer.call("thread/goal/get", {"threadId": thread})  # the resume has echoes
        since = len(peer.frames)
        daemon.kill_backend()
        for subscriber in (peer, latecomer):
            ending = await subscriber.ending(turn)
            assert ending["status"] == "failed" and "was killed by SIGKILL" in ending["error"]["message"]
        assert [frame["method"] for frame in peer.frames[since:]] == [
            "item/completed",
            "thread/status/changed",
            "turn/completed",
        ]
        for frame in peer.frames[since:]:
            check_frame(frame)
        assert peer.answer_of(turn) == "held "
        assert "say one" in await peer.turn(thread, "recall")
        assert ids(peer.events("item/started"), "item") == ids(peer.events("item/completed"), "item")
        assert ids(peer.events("turn/completed"), "turn").count(turn) == 1
        assert not bystander.events("turn/completed")
        history = (await peer.call("thread/read", {"threadId": thread, "includeTurns": True}))["thread"]["turns"]
        assert [past["status"] for past in history] == ["completed", "interrupted", "completed"]


async def test_what_a_backend_sent_before_it_died_is_delivered(daemon, model):
    async with daemon.peer() as peer:
        thread = await peer.start_thread()
        turn = await peer.start_turn(thread, "hold it")
        await peer.event("item/agentMessage/delta")
        status = daemon.status()
        os.kill(status["pid"], signal.SIGSTOP)
        try:
            async with Peer(f"unix://{daemon.instance.backend_socket}") as direct:
                await direct.call("thread/resume", {"threadId": thread})
                model.release("it")
                await direct.ending(turn)
                await direct.call("thread/turns/list", {"threadId": thread})
            os.kill(status["backend"]["pid"], signal.SIGKILL)
        finally:
            os.kill(status["pid"], signal.SIGCONT)
        assert (await peer.ending(turn))["status"] == "completed" and peer.answer_of(turn) == "held released"
        await until(lambda: daemon.status()["backend"]["restarts"])
        assert await peer.turn(thread, "say next") == "next" and len(peer.events("turn/completed")) == 2


async def test_an_approval_is_withdrawn_and_a_late_answer_approves_nothing(daemon):
    marker = daemon.project / "ran"
    async with daemon.peer() as peer:
        thread = await peer.start_thread(approvalPolicy="on-request", sandbox="read-only")
        cut = await peer.start_turn(thread, "escalate true")
        old = await peer.event(APPROVAL)
        daemon.kill_backend()
        await peer.event("serverRequest/resolved", requestId=old["id"])
        await peer.ending(cut)
        turn = await peer.start_turn(thread, f"escalate touch {marker}")
        new = await peer.event(APPROVAL, turnId=turn)
        assert new["id"] != old["id"]
        await peer.answer(old, "accept")
        await peer.answer(new, "decline")
        await peer.event("serverRequest/resolved", requestId=new["id"])
        await peer.ending(turn)
        assert not marker.exists()


async def test_a_goal_goes_on_after_a_crash_and_its_turns_are_whole(daemon, model):
    async with daemon.peer() as peer:
        thread = await peer.start_thread(cwd=str(daemon.project), sandbox="workspace-write")
        cut = await peer.start_turn(thread, "hold it")
        await peer.event("item/agentMessage/delta")
        await peer.call("thread/goal/set", {"threadId": thread, "objective": "go on"})
        since = len(peer.frames)
        daemon.kill_backend()
        assert (await peer.ending(cut))["status"] == "failed"
        next_turn = (await peer.event("turn/started", since))["params"]["turn"]["id"]
        await peer.call("thread/goal/clear", {"threadId": thread})
        model.release("it")
        await peer.ending(next_turn)
        assert ids(peer.events("turn/started"), "turn").count(next_turn) == 1
        assert (await peer.call("thread/resume", {"threadId": thread}))["sandbox"]["type"] == "workspaceWrite"


async def test_queued_input_runs_after_a_crash_and_its_start_comes_before_its_items(codex_daemon):
    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread()
        cut = await peer.start_turn(thread, "hold it")
        await peer.event("item/agentMessage/delta")
        queued = {"threadId": thread, "input": text_input("hold on"), "clientUserMessageId": "queued"}
        await peer.call("thread/queue/add", queued)
        codex_daemon.kill_backend()
        await peer.ending(cut)
        since = peer.frames.index(await peer.event("turn/completed")) + 1
        await peer.event("turn/started", since)
        told = [frame["method"] for frame in peer.frames[since:] if frame["method"].startswith(("turn/", "item/"))]
        assert told[0] == "turn/started"


async def test_each_request_in_flight_gets_one_error_and_is_not_sent_again(senpid):
    senpid.start_stand_in()
    async with senpid.peer() as peer:
        waiting = [await peer.request("never"), await peer.request("die")]
        for request in waiting:
            assert "exited with status 7" in (await peer.reply(request))["error"]["message"]
        assert await peer.call("echo", 1) == 1
        assert [frame["id"] for frame in peer.frames] == [1, *waiting, 4]
        assert senpid.status()["backend"]["restarts"] == 1


@pytest.mark.parametrize("kind", ["codex", "builtin"])
async def test_a_hang_mid_turn_is_handled_as_a_crash(senpid, model, kind):
    senpid.use(kind, model).start("--hang-timeout", "3s")
    async with senpid.peer() as peer:
        thread = await peer.start_thread()
        turn = await peer.start_turn(thread, "hold for ever")
        await peer.event("item/agentMessage/delta")
        os.kill(senpid.backend_pid(), signal.SIGSTOP)
        with pytest.raises(RpcError, match="sent nothing for 3s"):
            await peer.call("model/list", {})
        assert "sent nothing" in (await peer.ending(turn))["error"]["message"]
        assert await peer.turn(thread, "say back") == "back"


async def test_a_cut_turn_ends_even_if_no_backend_comes_back(codex_daemon):
    async with codex_daemon.peer() as peer:
        turn = await peer.start_turn(await peer.start_thread(), "hold for ever")
        await peer.event("item/agentMessage/delta")
        codex_daemon.codex.unlink()
        codex_daemon.kill_backend()
        assert (await peer.ending(turn))["status"] == "failed"
        with pytest.raises(RpcError, match="not on PATH"):
            await peer.call("model/list", {})


@pytest.mark.timeout(300)
async def test_two_hundred_turns_amid_kills_reloads_and_sleeps(daemon):
    dice = random.Random(7)

    async def take_turn(peer, thread):
        while True:
            since = len(peer.frames)
            try:
                turn = await peer.start_turn(thread, f"stream {dice.randint(1, 40)} 2")
            except RpcError as error:
                assert "before it answered" in error.message, error.message
            else:
                await peer.ending(turn, since)
                return turn

    async def disrupt(how):
        await asyncio.sleep(dice.random() * 0.15)  # a random moment of the round
        if how == "kill":
            await until(daemon.backend_pid)
            await asyncio.to_thread(daemon.kill_backend)
        else:
            command = {"command": "reload", "now": True} if how == "reload now" else {"command": how}
            while isinstance(await order(command), SenpidError):
                assert how == "sleep"  # refused until the round is over

    async def order(command):
        try:
            return await asyncio.to_thread(control.send, daemon.instance, **command)
        except SenpidError as refusal:
            await asyncio.sleep(0.02)
            return refusal

    async with contextlib.AsyncExitStack() as stack:
        peers = [await stack.enter_async_context(daemon.peer()) for _ in range(8)]
        threads = [await peer.start_thread() for peer in peers]
        rounds = []
        for how in dice.sample(["kill"] * 10 + ["sleep", "reload", "reload now"] * 5, 25):
            *turns, _ = await asyncio.gather(*map(take_turn, peers, threads), disrupt(how))
            rounds.append(turns)
        await until(lambda: not daemon.status()["awake_because"])
        for peer, turns in zip(peers, zip(*rounds, strict=True), strict=True):
            await peer.call("model/list", {})
            endings = collections.Counter(ids(peer.events("turn/completed"), "turn"))
            assert set(endings.values()) == {1} and {*turns, *ids(peer.events("turn/started"), "turn")} <= set(endings)
            replies = collections.Counter(frame["id"] for frame in peer.frames if "method" not in frame)
            assert sorted(replies.elements()) == list(range(1, len(replies) + 1))
        assert daemon.status()["clients"] == 8 and daemon.log().count("backend starting") >= 20
