"""Each thread sleeps, wakes and fails by itself."""

import asyncio
import json
import os
import signal
import sys

import psutil
import pytest

from senpid.client import RpcError
from tests.faults import crowd
from tests.support import mcp_server
from tests.support.codex import CODEX
from tests.support.daemon import MODEL_CONFIG, command_line
from tests.support.peer import text_input
from tests.support.plain_codex import edit_codex_config
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
SERVER = (
    f'[mcp_servers.tools]\ncommand = "{sys.executable}"\nargs = ["{mcp_server.__file__}"]\ncwd = "."\nrequired = true\n'
)


def with_quick_unload(senpid, model, kind, extra=""):
    senpid.use(kind, model, extra)
    if kind == "codex":
        edit_codex_config(senpid, new="thread_unload_delay_secs = 1\n")
    else:
        quick = '[instances.default]\nenv = { SENPID_THREAD_UNLOAD_SECONDS = "1" }\n'
        senpid.configure(senpid.instance.config_file.read_text() + extra + quick)
    return senpid


def mcp_servers(senpid):
    return [process for process in senpid.processes() if mcp_server.__file__ in command_line(process)]


def server_that_runs(script):
    """A thread's config with an MCP server that first runs a shell script, at each load."""
    command = ["-c", f'{script}; exec "$0" "$1"', sys.executable, mcp_server.__file__]
    return {
        "mcp_servers.odd": {"command": "sh", "args": command, "required": True},
        "features.mcp_lazy_stdio_startup": False,
    }


async def test_an_idle_thread_and_its_mcp_server_go_while_another_works(senpid, model):
    with_quick_unload(senpid, model, "codex", SERVER).start("--thread-idle-timeout", "500ms")
    (other := senpid.folder / "other").mkdir()

    async def server_pid(thread):
        await peer.turn(thread, "call mcp__tools.pid {}")
        item = [event["item"] for event in peer.events("item/completed") if event["item"]["type"] == "mcpToolCall"][-1]
        return int(item["result"]["content"][0]["text"])

    async with senpid.peer() as peer, senpid.peer() as bystander:
        busy = await peer.start_thread(cwd=str(other))
        await peer.start_turn(busy, "hold it")
        idle = await peer.start_thread(cwd=str(senpid.project), sandbox="workspace-write")
        first = await server_pid(idle)
        await until(lambda: not psutil.pid_exists(first))
        status = senpid.status()
        assert (status["threads"]["live"], status["threads"]["asleep"]) == (1, 1)
        assert [(work["what"], work["thread"]) for work in status["keeping_awake"]] == [("turn running", busy)]
        assert "1 live, 1 asleep" in senpid.run("status").stdout
        listed = {thread["id"]: thread["status"]["type"] for thread in (await peer.call("thread/list", {}))["data"]}
        assert listed == {idle: "idle", busy: "active"}
        assert await server_pid(idle) != first
        assert (await peer.call("thread/resume", {"threadId": idle}))["sandbox"]["type"] == "workspaceWrite"
        for client in (peer, bystander):
            statuses = [
                event["status"]["type"] for event in client.events("thread/status/changed") if event["threadId"] == idle
            ]
            assert statuses[:3] == ["active", "idle", "active"] and not client.events("thread/closed")


async def test_a_built_in_thread_sleeps_and_recalls(senpid, model):
    with_quick_unload(senpid, model, "builtin").start("--thread-idle-timeout", "200ms")
    async with senpid.peer() as peer:
        thread = await peer.start_thread()
        await peer.turn(thread, "say one")
        async with crowd.direct_peer(senpid) as direct:
            await direct.event("thread/closed")
        since = len(peer.frames)
        assert await peer.turn(thread, "recall") == "say one" and not peer.events("thread/closed")
        assert [frame.get("method") for frame in peer.frames[since : since + 3]] == [
            None,
            "thread/status/changed",
            "turn/started",
        ]


async def test_listing_and_reading_a_sleeping_instance_start_no_mcp_server(senpid, model):
    senpid.use("codex", model, SERVER).start()
    async with senpid.peer() as peer:
        threads = [await peer.start_thread() for _ in range(3)]
        await peer.turn(threads[0], "say one")
        assert mcp_servers(senpid)
        await senpid.arun("sleep")
        assert threads[0] in (await senpid.arun("threads")).stdout
        await peer.call("thread/read", {"threadId": threads[0], "includeTurns": True})
        assert not mcp_servers(senpid) and senpid.status()["threads"]["asleep"] == 3


@pytest.mark.timeout(300)
async def test_a_crowd_passes_through_sleep_crash_and_reload(daemon):
    daemon.checks_frames = False
    await crowd.run(daemon, threads=24, clients=140)


async def test_a_slow_thread_holds_up_only_its_own_requests(codex_daemon):
    gate = codex_daemon.folder / "closed"
    async with codex_daemon.peer() as peer, codex_daemon.peer() as other:
        slow = await peer.start_thread(
            config=server_that_runs(f"while [ -e {gate} ]; do touch {gate}-met; sleep 0.05; done")
        )
        quick = await peer.start_thread()
        await codex_daemon.arun("sleep")
        gate.touch()
        waiting = await peer.request("turn/start", {"threadId": slow, "input": text_input("say late")})
        await until(gate.with_name("closed-met").exists)
        await other.call("model/list", {})
        assert await peer.turn(quick, "say early") == "early"
        gate.unlink()
        assert (await peer.ending((await peer.reply(waiting))["result"]["turn"]["id"]))["status"] == "completed"


async def test_a_thread_that_kills_the_backend_as_it_loads_is_named_and_the_others_work(codex_daemon):
    poison = codex_daemon.folder / "poison"
    async with codex_daemon.peer() as peer:
        bad = await peer.start_thread(config=server_that_runs(f"[ -e {poison} ] && kill -9 $PPID"))
        good = await peer.start_thread()
        await codex_daemon.arun("sleep")
        poison.touch()
        with pytest.raises(RpcError, match=f"set thread {bad} aside"):
            await peer.start_turn(bad, "say never")
        assert await peer.turn(good, "say fine") == "fine"
        assert bad in codex_daemon.run("status").stdout and f"set thread {bad} aside" in codex_daemon.log()
        poison.unlink()
        await until(lambda: not codex_daemon.status()["awake_because"])
        assert await peer.turn(bad, "say mended") == "mended" and not codex_daemon.status()["threads"]["faulty"]


async def test_a_goal_that_is_working_at_each_crash_is_paused(codex_daemon, model):
    async with codex_daemon.peer() as peer:
        bad, good = await peer.start_thread(), await peer.start_thread()
        await peer.start_turn(bad, "hold it")
        await peer.event("item/agentMessage/delta")
        await peer.call("thread/goal/set", {"threadId": bad, "objective": "go on"})
        for requests in (2, 3, None):
            codex_daemon.kill_backend()
            await until(
                lambda count=requests: (
                    not count or (len(model.requests) == count and codex_daemon.status()["active_turns"])
                )
            )
        await peer.frame(lambda frame: frame.get("params", {}).get("goal", {}).get("status") == "paused")
        assert [thread["id"] for thread in codex_daemon.status()["threads"]["faulty"]] == [bad]
        assert await peer.turn(good, "say fine") == "fine" and len(model.requests) == 4


async def test_a_typo_in_the_config_costs_one_turn(codex_daemon):
    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread()
        await peer.turn(thread, "say one")
        await codex_daemon.arun("sleep")
        edit_codex_config(codex_daemon, new="model = = oops\n")
        with pytest.raises(RpcError, match=r"config\.toml:1:"):
            await peer.start_turn(thread, "say two")
        edit_codex_config(codex_daemon, "model = = oops\n")
        assert await peer.turn(thread, "recall") == "say one"


async def test_requests_that_codex_drops_hold_up_nothing(codex_daemon):
    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread()
        await peer.send({"id": 2**63, "method": "model/list", "params": {}})
        assert "result" in await peer.reply(2**63)
        async with codex_daemon.peer() as careless:
            params = {"threadId": thread, "input": text_input("say lost")}
            await careless.send({"id": 9, "method": "turn/start", "params": params, "trace": "00-abc-01"})
            await careless.call("model/list", {})
        assert await peer.turn(thread, "recall") == "nothing"
        await codex_daemon.arun("sleep")


async def test_a_request_larger_than_one_of_codexs_frames_is_answered(codex_daemon):
    async with codex_daemon.peer() as peer:
        assert "data" in await peer.call("model/list", {"padding": "x" * 20 * 2**20})


async def test_a_change_of_kind_is_checked_again_at_the_swap(codex_daemon, model):
    async with codex_daemon.peer() as peer:
        await peer.call("fuzzyFileSearch/sessionStart", {"sessionId": "s", "roots": [str(codex_daemon.project)]})
        codex_daemon.configure(MODEL_CONFIG.format(port=model.port) + '[instances.default]\nbackend = "builtin"\n')
        reloading = asyncio.create_task(codex_daemon.arun("reload", check=False))
        await until(lambda: codex_daemon.status()["reload_pending"])
        thread = await peer.start_thread()
        await peer.call("fuzzyFileSearch/sessionStop", {"sessionId": "s"})
        assert "which builtin cannot resume" in (await reloading).stderr
        assert await peer.turn(thread, "say still here") == "still here"


async def test_a_backend_that_freezes_during_a_wake_is_replaced_after_the_hang_timeout(senpid, model):
    senpid.use("codex", model)
    freeze = senpid.folder / "freeze"
    senpid.codex.unlink()
    senpid.codex.write_text(f'#!/bin/sh\nrm {freeze} 2>/dev/null && kill -STOP $$\nexec "{CODEX}" "$@"\n')
    senpid.codex.chmod(0o755)
    senpid.start("--hang-timeout", "3s")
    async with senpid.peer() as peer:
        await senpid.arun("sleep")
        freeze.touch()
        await peer.call("model/list", {})  # the start timeout is far beyond a test's patience
    assert "did not listen on its socket within" in senpid.log()


async def test_a_finished_title_thread_blocks_nothing_and_a_conversation_names_its_client(daemon):
    async with daemon.peer(name="editor") as peer:
        title = await peer.start_thread(ephemeral=True)
        await peer.turn(title, "say {}", outputSchema={"type": "object", "properties": {"title": {"type": "string"}}})
        await daemon.arun("sleep")
        await peer.turn(await peer.start_thread(ephemeral=True), "say private")
        await until(lambda: daemon.status()["awake_because"] == ["1 ephemeral thread in use"])
        assert f"client 'editor', pid {os.getpid()}" in (await daemon.arun("status")).stdout


async def test_clients_are_told_when_a_reload_ends_their_dev_server(codex_daemon):
    async with codex_daemon.peer() as peer:
        await peer.turn(await peer.start_thread(), 'call exec_command {"cmd": "sleep 600", "yield_time_ms": 250}')
        since = len(peer.frames)
        await codex_daemon.arun("reload", "--now")
        item = (await peer.event("item/completed", since))["params"]["item"]
        assert (item["type"], item["status"]) == ("commandExecution", "failed") and "sleep 600" in item["command"]
        assert not peer.events("turn/completed", since)


async def test_an_mcp_server_does_not_survive_the_supervisor_and_codex_being_killed(senpid, model):
    status = senpid.use("codex", model).start()
    async with senpid.peer() as peer:
        await peer.start_thread(config=server_that_runs("(sleep 600 &)"))
        await until(lambda: any("600" in command_line(process) for process in senpid.processes()))
        os.kill(status["pid"], signal.SIGSTOP)
        for pid in (status["backend"]["pid"], status["pid"]):
            os.kill(pid, signal.SIGKILL)
    await until(lambda: not senpid.processes())


@pytest.mark.parametrize("store", ["ephemeral", "file"])
async def test_a_login_that_is_in_memory_only_lasts_through_a_sleep(senpid, model, store):
    senpid.use("codex", model)
    edit_codex_config(senpid, 'wire_api = "responses"', 'wire_api = "responses"\nrequires_openai_auth = true')
    edit_codex_config(senpid, new=f'cli_auth_credentials_store = "{store}"\n')
    senpid.start()
    async with senpid.peer() as peer:
        await peer.call("account/login/start", {"type": "apiKey", "apiKey": "sk-planted-0123456789abcdef"})
        await peer.event("account/updated")
        for expected in ({"type": "apiKey"}, None):
            await senpid.arun("sleep")
            assert (await peer.call("account/read", {}))["account"] == expected
            assert len(peer.events("account/login/completed")) == 1
            await peer.call("account/logout")
    assert not [path for path in senpid.home.rglob("*") if path.is_file() and b"planted" in path.read_bytes()]


async def test_a_thread_with_raw_events_stays_awake_since_no_resume_can_ask_for_them(codex_daemon):
    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread(experimentalRawEvents=True)
        assert "1 thread sending raw events" in (await codex_daemon.arun("sleep", check=False)).stderr
        await peer.call("thread/unsubscribe", {"threadId": thread})
        await codex_daemon.arun("sleep")


async def test_a_null_that_clears_the_service_tier_is_recorded(codex_daemon, model):
    async with codex_daemon.peer(experimental=False) as peer:
        thread = await peer.start_thread()
        await peer.turn(thread, "say one", serviceTier="priority")
        await peer.turn(thread, "say two", serviceTier=None)
        await codex_daemon.arun("sleep")
        assert (await peer.call("thread/resume", {"threadId": thread}))["serviceTier"] == "default"
        assert json.loads((codex_daemon.instance.rights_folder / f"{thread}.json").read_text())["format"] == 1
