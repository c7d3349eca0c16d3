"""senpid's own methods, the `notify` command, and jobs that outlast a crash, with real backends."""

import asyncio
import json
import sys
import time

import pytest

from senpid.client import RpcError
from tests.jobs.helpers import read_until
from tests.support.peer import Peer
from tests.support.plain_codex import edit_codex_config
from tests.support.waiting import until, wait_until

pytestmark = pytest.mark.anyio


def with_hook(daemon, command):
    config = daemon.instance.config_file.read_text()
    header = "" if "[instances.default]" in config else "[instances.default]\n"
    daemon.configure(f"{config}{header}notify = {json.dumps(command)}\n")
    daemon.run("reload")


def detach(daemon, *words):
    return daemon.json("ask", "--detach", *words)["thread"]


async def state_becomes(watcher, thread, state, since=0):
    return (await watcher.event("senpid/thread", since, id=thread, state=state))["params"]


async def test_a_detached_jobs_request_is_told_of_and_answered_from_the_inbox(daemon):
    told = daemon.folder / "told"
    with_hook(daemon, ["sh", "-c", 'cat >> "$0"', str(told)])
    async with Peer(daemon.url) as watcher:
        await watcher.call("senpid/watch")
        thread = detach(daemon, "--sandbox", "read-only", "--approval", "on-request", "write made.txt hunter2")
        await state_becomes(watcher, thread, "waiting")
        [approval] = (await watcher.call("senpid/overview"))["approvals"]
        assert approval["kind"] == "file_change" and "hunter2" in approval["item"]["changes"][0]["diff"]
        since = len(watcher.frames)
        await watcher.call("senpid/respond", {"id": approval["id"], "result": {"decision": "accept"}})
        shown = await state_becomes(watcher, thread, "idle", since)
        assert shown["ending"]["status"] == "completed" and shown["tokens"] and shown["title"].startswith("write")
        assert (daemon.project / "made.txt").read_text() == "hunter2\n"
        with pytest.raises(RpcError, match="no open request"):
            await watcher.call("senpid/respond", {"id": approval["id"], "result": {"decision": "accept"}})
        await daemon.arun("sleep")
        await watcher.event("senpid/event", event="backend", state="sleeping")
    await until(lambda: told.exists() and told.read_text().count("\n") == 2)
    events = [json.loads(line) for line in told.read_text().splitlines()]
    assert [(event["event"], event["thread"]) for event in events] == [("needs_input", thread), ("completed", thread)]
    assert "hunter2" not in told.read_text() and events[0]["cwd"] == str(daemon.project)


async def test_a_job_that_a_crash_cuts_goes_on_and_the_model_is_told_what_ran(daemon, model):
    marker = daemon.project / "began"
    async with Peer(daemon.url) as watcher:
        await watcher.call("senpid/watch")
        thread = detach(daemon, f"run test -e {marker} || (touch {marker}; sleep 600)")
        await until(marker.exists)
        await watcher.frame(lambda frame: (frame.get("params", {}).get("step") or {}).get("type") == "commandExecution")
        daemon.kill_backend()
        await watcher.event("senpid/event", event="completed", thread=thread)
        assert not [event for event in watcher.events("senpid/event") if event["event"] == "failed"]
    told = json.dumps(model.requests[-1])
    assert "cut off, because the backend" in told and "may have partly run: " in told


async def test_a_job_waits_out_codexs_usage_limit_until_it_is_interrupted(senpid, model):
    resets_at = int(time.time()) + 3600

    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        body = json.dumps({"error": {"type": "usage_limit_reached"}})
        limit = f"x-codex-primary-used-percent: 100\r\nx-codex-primary-reset-at: {resets_at}"
        writer.write(f"HTTP/1.1 429 Limit\r\n{limit}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        await reader.read()
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as provider:
        edit_codex_config(senpid.use("codex", model), f"{model.port}/v1", f"{provider.sockets[0].getsockname()[1]}/v1")
        senpid.start()
        async with senpid.peer() as watcher:
            await watcher.call("senpid/watch")
            thread = detach(senpid, "say later")
            assert (await state_becomes(watcher, thread, "waiting"))["until"] == resets_at
            await senpid.arun("sleep")
            with senpid.spawn("wait", thread) as waiting:
                await asyncio.to_thread(read_until, waiting.stderr, "for the usage limit")
                assert [each["state"] for each in senpid.json("threads")] == ["waiting"]
                await senpid.arun("interrupt", "last")
                await watcher.event("senpid/event", event="interrupted", thread=thread)
                assert await asyncio.to_thread(waiting.wait) == 130
            assert [each["state"] for each in senpid.json("threads")] == ["idle"]


async def test_two_asks_on_one_thread_each_get_a_turn_of_their_own(daemon, model):
    thread = daemon.json("ask", "say zero")["thread"]
    first = asyncio.create_task(daemon.arun("ask", "--thread", thread, "hold it"))
    await until(lambda: len(model.requests) == 2)
    second = asyncio.create_task(daemon.arun("ask", "--thread", thread, "say mine"))
    await until(lambda: sum(thread in client["threads"] for client in daemon.status()["connections"]) == 2)
    model.release("it")
    assert ((await first).stdout, (await second).stdout) == ("held released\n", "mine\n")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-notifier"], "cannot run"),
        (["false"], "exited with status 1"),
        ([sys.executable, "-c", "import signal; signal.pause()"], None),
    ],
    ids=["missing", "failing", "slow"],
)
def test_a_bad_notify_command_costs_a_line_in_the_log(senpid, model, command, cause):
    senpid.use("builtin", model).start()
    with_hook(senpid, command)
    for _ in range(6):
        assert senpid.run("ask", "say fine").stdout == "fine\n"
    if cause:
        assert cause in wait_until(lambda: senpid.status()["notify_error"]) and cause in senpid.log()
        [found] = [each for each in senpid.json("doctor", check=False)["checks"] if each["check"] == "notify"]
        level, words = ("fail", "no-such-notifier is not on") if cause == "cannot run" else ("warn", cause)
        assert found["level"] == level and words in found["message"]
