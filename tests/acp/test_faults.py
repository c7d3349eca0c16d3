"""An agent in trouble gives a clear ending, and costs only its own thread."""

import asyncio
import json

import pytest

from tests.acp.helpers import agents, failure, script, state, update, warnings
from tests.support.daemon import is_alive
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def test_each_fault_costs_only_its_own_thread(start):
    senpid = start("--hang-timeout", "4s", "--start-timeout", "1m")
    async with senpid.peer() as peer:

        async def started():
            thread = await peer.start_thread()
            return thread, (await state(peer, thread))["pid"]

        async def freezes():
            thread, pid = await started()
            assert "hung: it answered nothing for 4s" in await failure(peer, thread, "freeze")
            await until(lambda: not is_alive(pid))

        async def ignores_an_interrupt():
            thread, pid = await started()
            turn = await peer.start_turn(thread, script("say deaf", "ignore"))
            await peer.event("item/agentMessage/delta", turnId=turn)
            await peer.call("turn/interrupt", {"threadId": thread, "turnId": turn})
            assert (await peer.ending(turn))["status"] == "interrupted"
            await until(lambda: not is_alive(pid))

        async def is_only_quiet_and_noisy():
            thread, pid = await started()
            noise = r'print Loading\xff\n[1]\n{"id": 99, "result": 1}\n{"method": "session/update", "params": 1}\n...'
            assert await peer.turn(thread, script("nap 5.5", noise, "say fine")) == "fine"
            assert any("not ACP" in warning for warning in warnings(peer)) and is_alive(pid)

            cut = update("agent_message_chunk", content={"type": "text", "text": "\U0001f600 \\ud83d \ud83d BYTE"})
            params = f'{{"sessionId": "SESSION", "update": {cut.removeprefix("update ")}}}'
            line = f'{{"method": "session/update", "params": {params}}}'.replace("\\", "\\\\").replace("BYTE", r"\xf0")
            assert await peer.turn(thread, rf"print {line}\n") == "\U0001f600 \\ud83d ? \ufffd"

        async def dies():
            thread, _ = await started()
            turn = await peer.start_turn(thread, script("child", "die"))
            message = (await peer.ending(turn))["error"]["message"]
            assert "exited with status 3\n  out of luck, with [redacted]" in message
            await until(lambda: not is_alive(int(peer.answer_of(turn))))
            for session in (senpid.folder / "home").glob("*.session"):
                if "die" in session.read_text():
                    session.unlink()
            assert "cannot resume its session" in await failure(peer, thread, "state")

        await asyncio.gather(freezes(), ignores_an_interrupt(), is_only_quiet_and_noisy(), dies())
        assert senpid.status()["backend"]["restarts"] == 0
        await until(lambda: len(agents(senpid)) == 1)
        [survivor] = agents(senpid)
        senpid.kill_backend()
        await until(lambda: not is_alive(survivor.pid))


def finding(senpid, **options):
    checks = senpid.json("doctor", check=False, **options)["checks"]
    return next(f"{check['message']} ({check['fix']})" for check in checks if check["level"] == "fail")


def test_an_agent_that_cannot_start(senpid, start):
    assert "needs a command" in senpid.run("start", "--backend", "acp", check=False).stderr
    missing = senpid.run("start", "--backend", "claude", check=False, env={"PATH": "/nowhere"})
    assert "'claude-agent-acp' is not on PATH" in missing.stderr

    start(traits="logged-out")
    advice = "is not logged in (log in with the agent itself: Run `agent login`)"
    assert advice in finding(senpid)
    assert [each["id"] for each in json.loads(senpid.run("call", "model/list", "{}").stdout)["data"]] == ["default"]

    program = senpid.folder / "agent"
    reply = json.dumps({"id": 1, "result": {"protocolVersion": 2}})
    program.write_text(f"#!/bin/sh\nprintf 'Welcome! >'\nread -r hello\n$MUTE echo '{reply}'\nread -r more\n")
    program.chmod(0o755)
    senpid.run("restart", "--backend", "acp", "--", program)
    assert "speaks version 2 of ACP" in senpid.run("ask", "hi", check=False).stderr
    senpid.configure('[instances.default]\nstart_timeout = "1s"\n')
    assert "did not answer `initialize` in 1s\n  Welcome! >" in finding(senpid, env={"MUTE": ":"})
    program.unlink()
    assert "agent cannot be started" in senpid.run("ask", "hi", check=False).stderr
    assert len(senpid.json("threads")) == 2
