"""A thread never comes back with wider rights than it had. The Codex config grants full access."""

import contextlib
import json
import os
import signal
import sys
import uuid

import pytest

from senpid.client import RpcError
from senpid.supervisor.rights_store import RightsFolder
from tests.support import mcp_server
from tests.support.peer import text_input
from tests.support.plain_codex import edit_codex_config, plain_codex
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
WORKSPACE = {"sandbox": "workspace-write", "approvalPolicy": "never"}
CLIENTS = {
    "experimental": {},
    "plain": {"experimental": False},
    "muting": {"mute": ["thread/settings/updated", "thread/status/changed", "turn/started"]},
}


async def can_write(peer, thread, path):
    await peer.turn(thread, f"run touch {path}")
    try:
        return path.exists()
    finally:
        path.unlink(missing_ok=True)


async def each_disruption(daemon, thread, peer, **client):
    """Yields a connected peer after a sleep, a crash, a reload and a restart."""
    await daemon.arun("sleep")
    yield peer
    daemon.kill_backend()
    yield peer
    await daemon.arun("reload")
    yield peer
    await daemon.arun("restart")
    async with daemon.peer(**client) as returned:
        await returned.call("thread/resume", {"threadId": thread})
        yield returned


async def test_a_workspace_write_thread_stays_in_its_workspace(daemon):
    async with daemon.peer() as first:
        thread = await first.start_thread(cwd=str(daemon.project), **WORKSPACE)
        async with contextlib.aclosing(each_disruption(daemon, thread, first)) as disruptions:
            async for peer in disruptions:
                assert not await can_write(peer, thread, daemon.folder / "outside")
                assert await can_write(peer, thread, daemon.project / "inside")


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_thread_that_was_narrowed_later_stays_narrow(daemon, client):
    outside = daemon.folder / "outside"
    async with daemon.peer(**CLIENTS[client]) as first:
        thread = await first.start_thread(cwd=str(daemon.project), sandbox="danger-full-access", approvalPolicy="never")
        assert await can_write(first, thread, outside)
        await first.turn(thread, "say narrower", sandboxPolicy={"type": "workspaceWrite"})
        async with contextlib.aclosing(each_disruption(daemon, thread, first, **CLIENTS[client])) as disruptions:
            async for peer in disruptions:
                assert not await can_write(peer, thread, outside)
        assert not set(first.hello["capabilities"]["optOutNotificationMethods"]) & {
            f.get("method") for f in first.frames
        }


@pytest.mark.parametrize(
    ("start", "update"),
    [
        ({"permissions": ":workspace"}, {}),
        ({"environments": []}, {}),
        ({}, {"sandboxPolicy": {"type": "readOnly", "networkAccess": True}, "approvalPolicy": "untrusted"}),
        ({}, {"sandboxPolicy": {"type": "workspaceWrite", "writableRoots": ["/opt"], "excludeSlashTmp": True}}),
        ({}, {"sandboxPolicy": {"type": "externalSandbox"}, "effort": "low"}),
        (WORKSPACE, {"permissions": ":read-only"}),
        (WORKSPACE, {"cwd": "/usr/"}),
    ],
    ids=lambda params: "+".join(params),
)
async def test_every_setting_comes_back_as_it_was(codex_daemon, start, update):
    async def settings(peer):
        reply = await peer.call("thread/resume", {"threadId": thread, "excludeTurns": True})
        names = [
            "sandbox",
            "activePermissionProfile",
            "approvalPolicy",
            "cwd",
            "runtimeWorkspaceRoots",
            "reasoningEffort",
        ]
        return [reply["thread"]["environments"], *map(reply.get, names)]

    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread(cwd=str(codex_daemon.project), **start)
        await peer.turn(thread, "say one")
        if update:
            await peer.call("thread/settings/update", {"threadId": thread, **update})
            await peer.event("thread/settings/updated")
        await codex_daemon.arun("sleep")
        woken = await settings(peer)
    notified = [event["threadSettings"] for event in peer.events("thread/settings/updated")]
    assert len(notified) == bool(update)
    assert woken[1] == (notified[0]["sandboxPolicy"] if update else (await peer.reply(2))["result"]["sandbox"])
    assert (woken[0] == []) == ("environments" in start)
    codex_daemon.run("restart")
    async with codex_daemon.peer(experimental=False) as plain:
        assert await settings(plain) == woken


async def lose_the_backend(daemon, loader):
    """Who loads a thread again depends on whether the supervisor survives."""
    if loader == "senpid":
        daemon.kill_backend()
    else:
        os.kill(daemon.status()["pid"], signal.SIGKILL)
        await until(lambda: not daemon.processes())
        daemon.start()


@pytest.mark.parametrize(
    ("loader", "stated"), [("senpid", {}), ("client", {}), ("client", {"sandbox": "workspace-write"})]
)
async def test_a_goal_goes_on_only_once_its_thread_has_lost_its_environment_again(codex_daemon, loader, stated):
    daemon, requests = codex_daemon, codex_daemon.model.requests
    async with daemon.peer() as first:
        thread = await first.start_thread(cwd=str(daemon.project), environments=[])
        await first.start_turn(thread, "hold it")
        await first.event("item/agentMessage/delta")
        await first.call("thread/goal/set", {"threadId": thread, "objective": "go on"})
        await lose_the_backend(daemon, loader)
    async with daemon.peer() as peer:
        assert (await peer.call("thread/resume", {"threadId": thread} | stated))["thread"]["environments"] == []
        await until(lambda: len(requests) > 1)
        assert "<cwd>" not in json.dumps(requests), "the model was told of an environment"
        assert (await peer.call("thread/goal/get", {"threadId": thread}))["goal"]["status"] == "active"


@pytest.mark.parametrize("loader", ["senpid", "client"])
async def test_queued_input_never_runs_in_an_environment_that_its_thread_lacks(codex_daemon, loader):
    daemon, made = codex_daemon, codex_daemon.project / "made"
    async with daemon.peer() as first:
        about = {"threadId": await first.start_thread(cwd=str(daemon.project), environments=[])}
        await first.start_turn(about["threadId"], "hold it")
        await first.event("item/agentMessage/delta")
        queued = {"input": text_input(f"run touch {made}"), "clientUserMessageId": "queued"}
        await first.call("thread/queue/add", about | queued)
        await lose_the_backend(daemon, loader)
    async with daemon.peer() as peer:
        with pytest.raises(RpcError, match="remove it with thread/queue/delete"):
            await peer.call("thread/resume", about)
        [kept] = (await peer.call("thread/queue/list", about))["data"]
        await peer.call("thread/queue/delete", about | {"queuedSubmissionId": kept["id"]})
        await peer.call("thread/resume", about)
        assert not await can_write(peer, about["threadId"], made)
        local = [{"environmentId": "local", "cwd": str(daemon.project)}]
        await peer.turn(about["threadId"], kept["input"][0]["text"], environments=local)
        assert made.exists()


async def test_a_turn_sent_straight_after_a_resume_waits_for_the_rights(codex_daemon):
    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread(cwd=str(codex_daemon.project), environments=[])
        await peer.turn(thread, "say one")
    codex_daemon.run("restart")
    async with codex_daemon.peer() as peer:
        await peer.request("thread/resume", {"threadId": thread})
        assert not await can_write(peer, thread, codex_daemon.project / "made")


async def test_config_overrides_last_and_added_mcp_servers_stay_off_the_disk(codex_daemon):
    config = {
        "shell_environment_policy.set.COLOUR": "teal",
        "mcp_servers": {"extra": {"command": "false", "env": {"KEY": "hunter2"}, "enabled": False}},
    }
    async with codex_daemon.peer() as first:
        thread = await first.start_thread(config=config)
        async with contextlib.aclosing(each_disruption(codex_daemon, thread, first)) as disruptions:
            async for peer in disruptions:
                assert "is-teal" in await peer.turn(thread, "run echo is-$COLOUR")
    assert "hunter2" not in (codex_daemon.instance.rights_folder / f"{thread}.json").read_text()


async def test_a_resume_that_states_one_thing_changes_only_that(codex_daemon):
    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread(cwd=str(codex_daemon.project), **WORKSPACE)
        await peer.turn(thread, "say one")
        await peer.call("thread/unsubscribe", {"threadId": thread})
        reply = await peer.call("thread/resume", {"threadId": thread, "model": "another"})  # Codex reloads it
        assert (reply["model"], reply["sandbox"]["type"]) == ("another", "workspaceWrite")
        await peer.call("thread/unsubscribe", {"threadId": thread})
        await peer.call("thread/resume", {"threadId": thread, "sandbox": "danger-full-access"})
        await codex_daemon.arun("sleep")
        assert await can_write(peer, thread, codex_daemon.folder / "outside")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "damaged"),
        ('{"format": 1, "rights": {}}', "damaged"),
        ('{"format": 1, "rights": {"settings": {"cwd": "/"}}}', "damaged"),
        ('{"format": 2, "rights": 0}', "newer senpid"),
    ],
)
async def test_a_record_that_cannot_be_read_fails_the_resume(codex_daemon, content, cause):
    thread = codex_daemon.json("ask", "say one")["thread"]
    codex_daemon.run("restart")
    (codex_daemon.instance.rights_folder / f"{thread}.json").write_text(content)
    async with codex_daemon.peer() as peer:
        with pytest.raises(RpcError, match=f"cannot confirm the rights.*{cause}"):
            await peer.call("thread/resume", {"threadId": thread})
        assert (await peer.call("thread/resume", {"threadId": thread, "sandbox": "read-only"}))["sandbox"]


async def test_a_profile_that_was_widened_meanwhile_fails_the_request(senpid, model):
    profile = '[permissions.tight]\nextends = "{}"\n'
    senpid.use("codex", model, profile.format(":read-only"))
    config = senpid.folder / "codex" / "config.toml"
    config.write_text(
        config.read_text().replace('sandbox_mode = "danger-full-access"', 'default_permissions = "tight"')
    )
    senpid.start()
    async with senpid.peer() as peer:
        thread = await peer.start_thread(cwd=str(senpid.project))
        await peer.turn(thread, "say one")
        await senpid.arun("sleep")
        config.write_text(config.read_text().replace(":read-only", ":workspace"))
        for _ in range(2):
            with pytest.raises(RpcError, match=r"other rights than it had \(sandbox\)"):
                await peer.start_turn(thread, "say two")
            with pytest.raises(RpcError, match="other rights"):
                await peer.call("thread/resume", {"threadId": thread})
        await peer.call("thread/resume", {"threadId": thread, "permissions": "tight"})
        assert await peer.turn(thread, "recall") == "say one"


@pytest.mark.parametrize("renamed", [False, True])
async def test_a_resume_by_path_cannot_get_around_the_record(codex_daemon, renamed):
    async with codex_daemon.peer() as peer:
        started = (await peer.call("thread/start", {"cwd": str(codex_daemon.project), **WORKSPACE}))["thread"]
        await peer.turn(started["id"], "say one")
    codex_daemon.run("restart")
    async with codex_daemon.peer() as peer:
        (link := codex_daemon.folder / "link.jsonl").symlink_to(started["path"])
        path = str(link) if renamed else started["path"]
        resumed = await peer.call("thread/resume", {"threadId": str(uuid.uuid4()), "path": path})
        assert resumed["thread"]["id"] == started["id"] and resumed["sandbox"]["type"] == "workspaceWrite"
        assert not await can_write(peer, started["id"], codex_daemon.folder / "outside")


async def test_a_resume_that_wakes_the_backend_can_narrow_a_thread(codex_daemon):
    thread = codex_daemon.json("ask", "say one")["thread"]
    async with codex_daemon.peer() as peer:
        await codex_daemon.arun("sleep")
        reply = await peer.call("thread/resume", {"threadId": thread, "sandbox": "read-only"})
        assert reply["sandbox"]["type"] == "readOnly"


async def test_a_deleted_thread_takes_its_record_along(codex_daemon):
    thread = codex_daemon.json("ask", "say one")["thread"]
    record = codex_daemon.instance.rights_folder / f"{thread}.json"
    assert json.loads(record.read_text())["format"] == 1
    codex_daemon.run("call", "thread/delete", json.dumps({"threadId": thread}))
    await until(lambda: not record.exists())


@pytest.mark.parametrize("narrowed", ["read-only", "workspace-write"])
@pytest.mark.parametrize("away", ["sleep", "restart"])
async def test_a_thread_that_plain_codex_narrowed_stays_narrow(codex_daemon, narrowed, away):
    daemon, outside = codex_daemon, codex_daemon.folder / "outside"
    async with daemon.peer() as peer:
        thread = await peer.start_thread(cwd=str(daemon.project), sandbox="danger-full-access")
        assert await can_write(peer, thread, outside)
        await daemon.arun(away)
        async with plain_codex(daemon) as plain:
            await plain.call("thread/resume", {"threadId": thread, "sandbox": narrowed, "model": "another"})
            await plain.turn(thread, "say narrowed")
        async with daemon.peer() as user:
            assert (await user.call("thread/resume", {"threadId": thread}))["model"] == "another"
            assert not await can_write(user, thread, outside)
            assert await can_write(user, thread, daemon.project / "inside") == (narrowed == "workspace-write")


async def test_a_thread_that_plain_codex_widened_does_not_come_back_wider(codex_daemon):
    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread(cwd=str(codex_daemon.project), **WORKSPACE)
        await peer.turn(thread, "say one")
        await codex_daemon.arun("sleep")
        async with plain_codex(codex_daemon) as plain:
            await plain.call("thread/resume", {"threadId": thread})
            assert await can_write(plain, thread, codex_daemon.folder / "outside")
        assert not await can_write(peer, thread, codex_daemon.folder / "outside")


async def test_a_fork_has_its_parents_rights_unless_it_states_others(daemon):
    outside = daemon.folder / "outside"
    async with daemon.peer() as peer:
        config = {"shell_environment_policy.set.COLOUR": "teal"}
        parent = await peer.start_thread(cwd=str(daemon.project), config=config, **WORKSPACE)
        await peer.turn(parent, "say one")
        for _ in ("loaded", "asleep"):
            fork = (await peer.call("thread/fork", {"threadId": parent}))["thread"]["id"]
            assert not await can_write(peer, fork, outside) and "is-teal" in await peer.turn(
                fork, "run echo is-$COLOUR"
            )
            await daemon.arun("sleep")
        assert not await can_write(peer, fork, outside)
        wide = await peer.call("thread/fork", {"threadId": parent, "sandbox": "danger-full-access"})
        assert await can_write(peer, wide["thread"]["id"], outside)


async def test_an_mcp_server_that_a_client_turned_off_stays_off(senpid, model):
    server = {"command": sys.executable, "args": [mcp_server.__file__]}
    senpid.use("codex", model, "[mcp_servers.db]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in server.items()))
    senpid.start()
    async with senpid.peer() as peer:
        thread = await peer.start_thread(config={"mcp_servers.db": server | {"enabled": False}})
        await peer.turn(thread, "say one")
    senpid.run("restart")
    async with senpid.peer() as peer:
        await peer.call("thread/resume", {"threadId": thread})
        await peer.turn(thread, "say two")
        assert "mcp__db" not in json.dumps(model.requests)
        await peer.turn(await peer.start_thread(), "call mcp__db.echo {}")
        assert peer.events("item/completed")[-2]["item"]["status"] == "completed"


@pytest.mark.parametrize(
    ("name", "stated", "follows"),
    [
        ("test", {}, True),
        ("codex-tui", {"sandbox": "danger-full-access"}, True),
        ("test", {"sandbox": "danger-full-access"}, False),
    ],
)
async def test_a_thread_that_took_the_configs_default_follows_a_tighter_one(codex_daemon, name, stated, follows):
    outside = codex_daemon.folder / "outside"
    async with codex_daemon.peer(name=name) as peer:
        thread = await peer.start_thread(cwd=str(codex_daemon.project), **stated)
        assert await can_write(peer, thread, outside)
        for old, new in (("danger-full-access", "read-only"), ("read-only", "danger-full-access")):
            edit_codex_config(codex_daemon, old, new)
            await codex_daemon.arun("reload")
            assert await can_write(peer, thread, outside) != follows


async def test_the_records_of_threads_that_were_deleted_elsewhere_go(codex_daemon):
    kept, archived, deleted = (codex_daemon.json("ask", "say one")["thread"] for _ in range(3))
    codex_daemon.run("stop")
    async with plain_codex(codex_daemon) as plain:
        await plain.call("thread/archive", {"threadId": archived})
        await plain.call("thread/delete", {"threadId": deleted})
    records = {thread: codex_daemon.instance.rights_folder / f"{thread}.json" for thread in (kept, archived, deleted)}
    for path in records.values():
        os.utime(path, (0, 0))
    RightsFolder(codex_daemon.instance.rights_folder).prune()
    assert [thread for thread, path in records.items() if path.exists()] == [kept, archived]
