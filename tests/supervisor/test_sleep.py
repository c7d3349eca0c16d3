"""A sleeping backend is something that its clients cannot tell from an idle one."""

import asyncio
import json
import sys

import psutil
import pytest

from senpid.client import RpcError
from tests.support import mcp_server
from tests.support.peer import Peer
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
ASKING = {"approvalPolicy": "on-request", "sandbox": "read-only"}
APPROVAL = "item/commandExecution/requestApproval"


async def settled(*peers):
    """How many frames each has, once all that was sent to it has come."""
    for peer in peers:
        await peer.call("thread/loaded/list", {})
    return [len(peer.frames) for peer in peers]


async def refusal_to_sleep(daemon):
    refused = await daemon.arun("sleep", check=False)
    assert refused.returncode == 1 and daemon.state() == "running"
    return refused.stderr


async def test_a_turn_with_a_command_and_an_approval_over_each_transport(senpid, model):
    tcp_url = senpid.use("codex", model).start("--listen", "ws://127.0.0.1:0")["listen"]
    for url, token in ((senpid.url, None), (tcp_url, senpid.run("token", "show").stdout.strip())):
        async with Peer(url, token=token, name="editor") as peer:
            assert peer.greeting["userAgent"].startswith("editor/")
            turn = await peer.start_turn(
                await peer.start_thread(cwd=str(senpid.project), **ASKING), "escalate echo $((6*7))"
            )
            await peer.answer(await peer.event(APPROVAL), "accept")
            assert (await peer.ending(turn))["status"] == "completed" and "42" in peer.answer_of(turn)


async def test_sleep_ends_every_process_and_wake_makes_no_noise(daemon):
    async with daemon.peer() as first, daemon.peer(experimental=False) as second, daemon.peer() as bystander:
        thread = await first.start_thread()
        await first.turn(thread, "say one")
        await second.call("thread/resume", {"threadId": thread})
        await daemon.arun("sleep")
        assert psutil.Process(daemon.status()["pid"]).children() == []
        before = await settled(first, second, bystander)
        await daemon.arun("wake")
        assert await settled(first, second, bystander) == [count + 1 for count in before]
        assert await first.turn(thread, "recall") == "say one"


async def test_the_idle_timeout_puts_it_to_sleep_although_a_client_polls(senpid, model):
    senpid.use("codex", model).start("--idle-timeout", "1s")
    async with senpid.peer() as peer:
        thread = await peer.start_thread()
        starts = senpid.log().count("backend starting")

        async def poll():
            with pytest.raises(RpcError):
                await peer.call("account/rateLimits/read")
            assert (await peer.call("thread/loaded/list", {}))["data"] == [thread]

        async with asyncio.timeout(30):
            while senpid.state() != "sleeping":
                await poll()
        await poll()
        async with senpid.peer(name="newcomer") as newcomer:
            assert newcomer.greeting["userAgent"].endswith("(newcomer; 1.0)")
            assert await newcomer.call("thread/unsubscribe", {"threadId": thread}) == {"status": "notSubscribed"}
        assert await peer.call("thread/unsubscribe", {"threadId": thread}) == {"status": "unsubscribed"}
        assert senpid.json("status")["backend"] | {"state": "sleeping", "pid": None} == senpid.status()["backend"]
        assert senpid.log().count("backend starting") == starts


async def test_a_newcomer_is_greeted_the_same_asleep_as_awake(daemon):
    async def greeting():
        async with daemon.peer(name="tool") as peer:
            await settled(peer)
        return [{key: value for key, value in frame.items() if key != "emittedAtMs"} for frame in peer.frames]

    await daemon.arun("sleep")
    asleep = await greeting()
    assert daemon.state() == "sleeping"
    await daemon.arun("wake")
    assert asleep == await greeting()


async def test_a_silent_subscriber_gets_the_whole_turn_that_another_client_woke_it_for(daemon):
    async with daemon.peer() as waker, daemon.peer() as silent:
        thread = await waker.start_thread(**ASKING)
        await waker.turn(thread, "say one")
        await silent.call("thread/resume", {"threadId": thread})
        await daemon.arun("sleep")
        since_waker, since_silent = await settled(waker, silent)
        turn = await waker.start_turn(thread, "escalate echo $((6*7))")
        await silent.answer(await silent.event(APPROVAL), "accept")
        await asyncio.gather(waker.ending(turn), silent.ending(turn))
        assert "42" in silent.answer_of(turn)

        def turn_frames(frames):
            return [frame["method"] for frame in frames if frame.get("method", "").startswith(("turn/", "item/"))]

        heard = turn_frames(silent.frames[since_silent:])
        assert heard[0] == "turn/started" and heard == turn_frames(waker.frames[since_waker:])


async def test_a_thread_with_no_turn_survives_and_one_whose_client_left_stays_loaded(daemon):
    async with daemon.peer() as leaver:
        left = await leaver.start_thread()
        await leaver.turn(left, "say left behind")
    async with daemon.peer() as peer:
        blank = await peer.start_thread()
        await daemon.arun("sleep")
        assert await peer.turn(blank, "say first") == "first"
        await peer.start_turn(left, "say without a resume")


async def test_requests_that_come_while_it_falls_asleep_are_answered(daemon):
    async with daemon.peer() as peer:
        thread = await peer.start_thread()
        for number in range(3):
            falling = asyncio.create_task(daemon.arun("sleep", check=False))
            await until(lambda task=falling: task.done() or daemon.state() != "running")
            assert await peer.turn(thread, f"say {number}") == str(number)
            await falling


async def test_an_open_approval_keeps_it_awake(daemon):
    async with daemon.peer() as peer:
        thread = await peer.start_thread(cwd=str(daemon.project), **ASKING)
        await peer.start_turn(thread, "escalate echo hunter2-hunter2")
        await peer.event(APPROVAL)
        await until(lambda: "1 approval open" in daemon.status()["awake_because"])
        assert "1 approval open" in await refusal_to_sleep(daemon)
        shown = (await daemon.arun("status", "-v")).stdout
        assert f"{thread} in {daemon.project}, waiting for an approval" in shown and "hunter2" not in shown


async def test_a_turn_whose_client_has_left_keeps_it_awake_until_it_is_interrupted(daemon):
    async with daemon.peer() as peer:
        thread = await peer.start_thread()
        turn = await peer.start_turn(thread, "hold for ever")
        await peer.event("item/agentMessage/delta")
    assert "1 turn running" in await refusal_to_sleep(daemon)
    assert daemon.json("interrupt", thread)["turn"] == turn
    assert "no running turn" in daemon.run("interrupt", thread, check=False).stderr
    daemon.run("sleep")


async def test_a_subscribed_ephemeral_thread_and_a_search_session_keep_it_awake(daemon):
    async with daemon.peer() as peer:
        thread = await peer.start_thread(ephemeral=True)
        await peer.call("fuzzyFileSearch/sessionStart", {"sessionId": "s", "roots": [str(daemon.project)]})
        assert "1 ephemeral thread in use, 1 file search open" in await refusal_to_sleep(daemon)
        await peer.call("thread/unsubscribe", {"threadId": thread})
        await peer.call("fuzzyFileSearch/sessionStop", {"sessionId": "s"})
        await daemon.arun("sleep")


async def test_an_active_goal_keeps_it_awake(daemon):
    async with daemon.peer() as peer:
        thread = await peer.start_thread()
        await peer.turn(thread, "say one")
        await peer.call("thread/goal/set", {"threadId": thread, "objective": "go on"})
        assert "1 goal active" in await refusal_to_sleep(daemon)
        await peer.call("thread/goal/clear", {"threadId": thread})
        await until(lambda: not daemon.status()["awake_because"])


async def test_a_background_dev_server_keeps_it_awake(codex_daemon):
    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread()
        await peer.turn(thread, 'call exec_command {"cmd": "sleep 600", "yield_time_ms": 250}')
        assert "1 background terminal running" in await refusal_to_sleep(codex_daemon)
        await peer.call("thread/backgroundTerminals/clean", {"threadId": thread})
        await until(lambda: not codex_daemon.status()["awake_because"])
        await codex_daemon.arun("sleep")


async def test_a_spawned_process_and_a_watch_keep_it_awake_and_end_or_resume_after_a_crash(codex_daemon):
    project = codex_daemon.project
    async with codex_daemon.peer() as peer:
        await peer.call("process/spawn", {"command": ["sleep", "600"], "processHandle": "p", "cwd": str(project)})
        await peer.call("fs/watch", {"watchId": "w", "path": str(project)})
        assert "1 spawned process open, 1 file watch open" in await refusal_to_sleep(codex_daemon)
        codex_daemon.kill_backend()
        await peer.event("process/exited", processHandle="p")
        await peer.call("model/list", {})
        (project / "new").touch()
        await peer.event("fs/changed", watchId="w")
        await peer.call("fs/unwatch", {"watchId": "w"})
        await codex_daemon.arun("sleep")


@pytest.mark.parametrize("kind", ["codex", "builtin"])
async def test_mcp_servers_stop_with_the_backend_and_come_back_unannounced(senpid, model, kind):
    server = f'[mcp_servers.tools]\ncommand = "{sys.executable}"\nargs = ["{mcp_server.__file__}"]\nrequired = true\n'
    senpid.use(kind, model, server)
    if kind == "builtin":
        senpid.configure(senpid.instance.config_file.read_text() + server)
    senpid.start()
    call = "call mcp__tools.pid {}" if kind == "codex" else "call mcp__tools__pid {}"

    async def server_pid():
        await peer.turn(thread, call)
        item = [event["item"] for event in peer.events("item/completed") if event["item"]["type"] == "mcpToolCall"][-1]
        return int(item["result"]["content"][0]["text"])

    async with senpid.peer() as peer:
        thread = await peer.start_thread()
        first = await server_pid()
        await senpid.arun("sleep")
        assert not psutil.pid_exists(first)
        since = len(peer.frames)
        assert await server_pid() != first and peer.events("mcpServer/startupStatus/updated", since) == []


async def test_a_thread_that_another_codex_took_fails_with_the_cause_until_it_is_free(codex_daemon):
    async with codex_daemon.peer() as peer, codex_daemon.peer() as silent:
        thread = await peer.start_thread()
        await peer.turn(thread, "say one")
        await silent.call("thread/resume", {"threadId": thread})
        await codex_daemon.arun("sleep")
        await codex_daemon.arun("start", "-n", "rival", "--backend", "codex")
        async with Peer(f"unix://{codex_daemon.instance.named('rival').socket}") as rival:
            await rival.call("thread/resume", {"threadId": thread})
            with pytest.raises(RpcError, match="already has an active writer"):
                await peer.start_turn(thread, "say two")
        await codex_daemon.arun("stop", "-n", "rival")
        await peer.call("thread/resume", {"threadId": thread})
        turn = await peer.start_turn(thread, "recall")
        await silent.ending(turn)
        assert silent.answer_of(turn) == "say one"


async def test_a_sub_agent_is_still_there_after_a_sleep(codex_daemon):
    async with codex_daemon.peer() as peer:
        parent = await peer.start_thread(cwd=str(codex_daemon.project), sandbox="workspace-write")
        # Held, since a child that finished during its parent's turn would make the parent answer again.
        spawned = await peer.turn(parent, 'call multi_agent_v1.spawn_agent {"message": "hold child"}')
        child = json.loads(spawned.removeprefix("ran: "))["agent_id"]
        codex_daemon.model.release("child")
        await peer.event("turn/completed", threadId=child)
        await until(lambda: not codex_daemon.status()["awake_because"])
        await codex_daemon.arun("sleep")
        since = len(peer.frames)
        await peer.turn(parent, "call multi_agent_v1.send_input " + json.dumps({"target": child, "message": "recall"}))
        ending = await peer.event("turn/completed", since, threadId=child)
        assert "hold child" in peer.answer_of(ending["params"]["turn"]["id"])
        assert (await peer.call("thread/resume", {"threadId": child}))["sandbox"]["type"] == "workspaceWrite"
