"""`reload` swaps the backend behind its clients; `stop` lets them finish."""

import asyncio
import json
import os
import signal

import pytest

from senpid.client import RpcError
from tests.support.codex import CODEX
from tests.support.daemon import STAND_IN
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def held_turn(peer, name="it"):
    thread = await peer.start_thread()
    turn = await peer.start_turn(thread, f"hold {name}")
    await peer.event("item/agentMessage/delta", turnId=turn)
    return thread, turn


def stand_in_config(*faults, extra=""):
    return f"[instances.default]\ncommand = {json.dumps([*STAND_IN, *faults])}\n{extra}\n"


async def test_reload_waits_for_the_turn_serves_meanwhile_and_stays_pending(daemon, model):
    async with daemon.peer() as peer:
        old_pid = daemon.backend_pid()
        thread, turn = await held_turn(peer)
        late = await daemon.arun("reload", "--timeout", "200ms", check=False)
        assert late.returncode == 1 and "1 turn running" in late.stderr and daemon.status()["reload_pending"]
        assert await peer.turn(await peer.start_thread(), "say meanwhile") == "meanwhile"
        model.release("it")
        assert (await peer.ending(turn))["status"] == "completed"
        await until(lambda: daemon.backend_pid() not in (None, old_pid))
        assert await peer.turn(thread, "recall") == "hold it" and not daemon.status()["reload_pending"]


async def test_reload_now_interrupts_properly(daemon):
    async with daemon.peer() as peer:
        old_pid = daemon.backend_pid()
        thread, turn = await held_turn(peer)
        assert json.loads((await daemon.arun("reload", "--now", "--json")).stdout)["backend"]["pid"] != old_pid
        assert (await peer.ending(turn))["status"] == "interrupted"
        assert await peer.turn(thread, "say again") == "again"


async def test_an_upgraded_binary_is_noticed_and_a_broken_one_changes_nothing(codex_daemon):
    def install(script):
        codex_daemon.codex.unlink()
        codex_daemon.codex.write_text(f"#!/bin/sh\n{script}\n")
        codex_daemon.codex.chmod(0o755)

    old_pid = codex_daemon.backend_pid()
    install("echo half an upgrade >&2; exit 1")
    assert "changed on disk" in codex_daemon.run("status").stderr
    assert "half an upgrade" in codex_daemon.run("reload", check=False).stderr
    assert codex_daemon.backend_pid() == old_pid
    install(f'exec "{CODEX}" "$@"')
    backend = codex_daemon.json("reload")["backend"]
    assert backend["pid"] != old_pid and not backend["binary_changed"]


async def test_reload_applies_the_config_and_names_what_a_flag_overrides(senpid):
    senpid.configure(stand_in_config())
    senpid.start("--hang-timeout", "50s")
    async with senpid.peer() as peer:
        settings = 'env = { COLOUR = "teal" }\nhang_timeout = "9s"\nlisten = ["ws://127.0.0.1:0"]'
        senpid.configure(stand_in_config(extra=settings))
        reloaded = await senpid.arun("reload")
        assert "override the config's hang_timeout" in reloaded.stderr and "ws://127.0.0.1:" in reloaded.stdout
        assert (await peer.call("whoami"))["env"]["COLOUR"] == "teal"
        senpid.configure(stand_in_config(extra='env = { COLOUR = "plum" }'))
        os.kill(senpid.status()["pid"], signal.SIGHUP)
        await until(lambda: senpid.log().count("reloaded") == 2)
        assert (await peer.call("whoami"))["env"]["COLOUR"] == "plum"
        assert senpid.status()["listeners"] == [senpid.url]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("idle_timeout =", "not valid TOML"),
        ('[instances.default]\ncommand = ["nowhere", "{socket}"]', "not on PATH"),
        (stand_in_config("exit"), "flux capacitor"),
    ],
    ids=["toml", "missing", "exits"],
)
async def test_a_bad_reload_leaves_the_old_settings_serving(senpid, config, cause):
    senpid.configure(stand_in_config())
    senpid.start()
    async with senpid.peer() as peer:
        senpid.configure(config)
        failed = await senpid.arun("reload", check=False)
        assert failed.returncode != 0 and cause in failed.stderr
        assert await peer.call("echo", 1) == 1


async def test_the_builtin_backend_takes_an_edited_config_at_reload_and_not_at_wake(senpid, model):
    senpid.use("builtin", model).start()
    good = senpid.instance.config_file.read_text()
    senpid.configure("[model")
    assert senpid.run("reload", check=False).returncode == 78
    senpid.run("sleep")
    assert "SNAPSHOT" not in senpid.run("ask", "run env").stdout
    senpid.configure(good.replace("mock-model", "edited"))
    senpid.run("reload")
    senpid.run("ask", "say hi")
    assert [request["model"] for request in model.requests] == ["mock-model", "mock-model", "edited"]


def test_a_sleeping_backend_is_asleep_again_after_a_reload(senpid):
    senpid.start_stand_in()
    senpid.run("sleep")
    assert senpid.json("reload")["backend"]["state"] == "sleeping"


@pytest.mark.parametrize("how", ["stop", "restart", "SIGTERM"])
async def test_a_graceful_stop_delivers_the_last_delta_the_ending_and_a_close_frame(daemon, model, how):
    async with daemon.peer() as peer:
        thread, turn = await held_turn(peer)
        other = await peer.start_thread()
        if how == "SIGTERM":
            os.kill(daemon.status()["pid"], signal.SIGTERM)
        else:
            stopping = asyncio.create_task(daemon.arun(how))
        await until(lambda: thread in daemon.log() if how == "SIGTERM" else daemon.status()["stopping"])
        with pytest.raises(RpcError, match="senpid is stopping"):
            await peer.start_turn(other, "say too late")
        model.release("it")
        assert await peer.closed() == 1001
        assert (await peer.ending(turn))["status"] == "completed"
        assert "".join(event["delta"] for event in peer.events("item/agentMessage/delta")) == "held released"
        if how != "SIGTERM":
            assert f"waiting for 1 running turn: {thread}" in (await stopping).stderr


@pytest.mark.parametrize("flags", [["--now"], ["--timeout", "300ms"]], ids=["now", "timeout"])
async def test_a_stop_that_will_not_wait_interrupts_properly(daemon, flags):
    async with daemon.peer() as peer:
        _, turn = await held_turn(peer)
        await daemon.arun("stop", *flags)
        assert (await peer.ending(turn))["status"] == "interrupted" and await peer.closed() == 1001


async def test_stop_does_not_wait_for_a_person_or_for_a_goal(daemon):
    async with daemon.peer() as peer:
        asking = await peer.start_thread(approvalPolicy="on-request", sandbox="read-only")
        turn = await peer.start_turn(asking, "escalate true")
        await peer.event("item/commandExecution/requestApproval")
        driven = await peer.start_thread()
        await peer.turn(driven, "stream 20 10")
        await peer.call("thread/goal/set", {"threadId": driven, "objective": "go on"})
        await daemon.arun("stop")
        assert (await peer.ending(turn))["status"] == "interrupted" and await peer.closed() == 1001
        started, ended = (
            {event["turn"]["id"] for event in peer.events(f"turn/{end}")} for end in ("started", "completed")
        )
        assert started <= ended


async def test_ctrl_c_calls_a_stop_off(daemon, model):
    async with daemon.peer() as peer:
        thread, turn = await held_turn(peer)
        with daemon.spawn("stop") as stop:
            assert "waiting for 1 running turn" in stop.stderr.readline()
            stop.send_signal(signal.SIGINT)
            assert "called off" in stop.stderr.read() and stop.wait() == 1
        await until(lambda: not daemon.status()["stopping"])
        model.release("it")
        await peer.ending(turn)
        assert await peer.turn(thread, "say still here") == "still here"


async def test_a_stop_ends_the_turn_of_a_frozen_backend(codex_daemon):
    async with codex_daemon.peer() as peer:
        _, turn = await held_turn(peer)
        os.kill(codex_daemon.backend_pid(), signal.SIGSTOP)
        await codex_daemon.arun("stop", "--now")
        assert (await peer.ending(turn))["status"] == "failed" and await peer.closed() == 1001
