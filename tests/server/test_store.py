import asyncio
import contextlib
import os
import sqlite3
import stat
import subprocess

import pytest

from senpid.errors import ConfigError
from senpid.server.store.database import Database
from senpid.server.store.maintenance import MAX_UNUSED_THREADS
from tests.support.peer import Peer, text_input
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def test_sigkill_keeps_what_was_told_and_a_cut_turns_text(site, model, server, peer):
    cut, whole = await peer.start_thread(), await peer.start_thread()
    await peer.start_turn(cut, "hold a")
    await until(lambda: site.query("SELECT text FROM fragments"))
    await peer.turn(whole, "say kept")
    await server.kill()
    told = [event["item"] for event in peer.events("item/completed") if event["threadId"] == whole]
    asked = len(model.requests)

    peer = await (await site.start()).connect()
    assert [(turn["status"], turn["items"]) for turn in await peer.history(whole)] == [("completed", told)]
    read = await peer.history(cut)
    resumed = (await peer.call("thread/resume", {"threadId": cut}))["thread"]
    for (turn,) in (read, resumed["turns"]):
        assert (turn["status"], turn["items"][1]["text"]) == ("interrupted", "held ")
    assert (resumed["status"], len(model.requests)) == ({"type": "idle"}, asked)
    assert len((await peer.call("thread/search", {"searchTerm": "held"}))["data"]) == 1
    assert await peer.turn(cut, "recall") == "hold a"


async def test_sigterm_ends_turns_properly(site, server, peer):
    thread = await peer.start_thread(approvalPolicy="untrusted")
    turn = await peer.start_turn(thread, "run touch x")
    await peer.event("item/commandExecution/requestApproval")
    server.process.terminate()
    assert (await peer.ending(turn))["status"] == "interrupted"
    await peer.event("serverRequest/resolved")
    assert (await peer.closed(), await server.process.wait()) == (1001, 0)
    assert site.query("SELECT status FROM turns") == [("interrupted",)]


async def test_two_servers_share_the_store_but_not_a_thread(site, model, server, peer):
    thread = await peer.start_thread()
    await peer.start_turn(thread, "hold a")
    await peer.event("item/agentMessage/delta")
    other = await (await site.start()).connect()
    assert (await other.history(thread))[0]["status"] == "inProgress"
    for method in ("thread/resume", "thread/delete", "thread/archive", "thread/name/set"):
        assert "active writer" in (await other.refused(method, {"threadId": thread, "name": "x"}))["message"]

    async def work(each):
        own = await each.start_thread()
        return [await each.turn(own, f"say {n}") for n in range(10)]

    assert await asyncio.gather(work(peer), work(other)) == [list("0123456789")] * 2
    await server.kill()
    assert (await other.history(thread))[0]["status"] == "interrupted"
    await other.call("thread/resume", {"threadId": thread})
    assert await other.turn(thread, "say mine") == "mine"
    assert site.query("PRAGMA integrity_check") == [("ok",)]


async def test_unused_threads_do_not_pile_up(site, server, peer):
    used = await peer.start_thread()
    await peer.turn(used, "say hi")
    abandoned = await peer.start_thread()
    await server.kill()
    server = await site.start()
    held = await (await server.connect(mute=["thread/started"])).start_thread()
    async with Peer(server.url, mute=["thread/started"]) as hasty:
        for _ in range(MAX_UNUSED_THREADS):
            await hasty.start_thread()
    await until(lambda: site.query("SELECT count(*) FROM state WHERE name = 'settings'") == [(MAX_UNUSED_THREADS + 2,)])
    kept = {thread for (thread,) in site.query("SELECT id FROM threads")}
    assert {used, held, abandoned} & kept == {used, held}


async def test_the_store_is_private(site, peer):
    await peer.start_thread()
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in site.store.parent.iterdir()}
    assert set(modes.values()) == {0o600}, modes
    assert stat.S_IMODE(site.store.parent.stat().st_mode) == 0o700


async def test_a_newer_foreign_or_damaged_store_is_refused_and_left_alone(site, server, peer):
    await peer.turn(await peer.start_thread(), "say hi")
    server.process.terminate()
    await server.process.wait()
    good = site.store.read_bytes()
    cases = [
        (good[:60] + (2).to_bytes(4) + good[64:], "from a newer senpid"),
        (good[:68] + bytes(4) + good[72:], "not a senpid thread store"),
        (b"not a database" * 100, "is damaged"),
        (good[:5000], "is damaged"),
    ]
    for content, words in cases:
        site.store.write_bytes(content)
        assert words in await site.fails_to_start()
        assert site.store.read_bytes() == content


async def test_damage_found_later_is_an_error_and_stops_all_writes(site, server, peer):
    thread = await peer.start_thread()
    await peer.turn(thread, "say hi")
    server.process.terminate()
    await server.process.wait()
    ((page,),) = site.query("SELECT rootpage FROM sqlite_schema WHERE name = 'items'")
    content = bytearray(site.store.read_bytes())
    content[(page - 1) * 4096 : page * 4096] = b"\xff" * 4096
    site.store.write_bytes(content)
    server = await site.start()
    peer = await server.connect()
    assert "is damaged" in (await peer.refused("thread/read", {"threadId": thread, "includeTurns": True}))["message"]
    assert "is damaged" in (await peer.refused("thread/start"))["message"]
    server.process.terminate()
    await server.process.wait()
    assert site.store.read_bytes() == content


@pytest.fixture
def small_disk(scratch):
    folder = scratch / "disk"
    folder.mkdir()
    if os.geteuid() or subprocess.call(["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", folder]):
        pytest.skip("needs to mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


async def test_a_full_disk_is_a_clear_error_and_loses_nothing_that_was_told(small_disk, site, model):
    (site.home / "instances").symlink_to(small_disk)
    peer = await (await site.start()).connect()
    thread = await peer.start_thread()
    await peer.turn(thread, "say before")
    turn = await peer.start_turn(thread, "hold a")
    await peer.event("item/agentMessage/delta", turnId=turn)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(8 << 20))
    # The log has room to spare after a checkpoint, but not this much.
    large = "say " + "x" * (2 << 20)
    await peer.start_turn(thread, large)
    model.release("a")
    ending = await peer.ending(turn)
    assert (ending["status"], "is full" in ending["error"]["message"]) == ("failed", True)
    assert "is full" in (await peer.refused("turn/start", {"threadId": thread, "input": text_input(large)}))["message"]
    stored = [item for each in await peer.history(thread) for item in each["items"]]
    assert all(event["item"] in stored for event in peer.events("item/completed"))
    (small_disk / "filler").unlink()
    assert await peer.turn(thread, "recall") == "say before | hold a"
    assert len(peer.events("turn/completed")) == 3


def test_an_old_sqlite_is_named(scratch, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 32, 3))
    with pytest.raises(ConfigError, match=r"needs SQLite 3\.34"):
        Database(scratch / "threads.sqlite")


async def test_no_write_can_restart_the_log_as_a_checkpoint_begins(scratch, monkeypatch):
    """That is what corrupts a file under SQLite before 3.51.3."""
    path, generations = scratch / "threads.sqlite", []
    write = "INSERT INTO state VALUES (random(), 'goal', 'null')"

    def generation():
        return path.with_name("threads.sqlite-wal").read_bytes()[12:24]  # the header's count of restarts, and salt

    def another_server(statement):
        if "wal_checkpoint" in statement:
            with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
                other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                other.execute(write)
            generations.append(generation())

    def connect(self, plain=Database._connect):
        link = plain(self)
        link.set_trace_callback(another_server)
        return link

    monkeypatch.setattr(Database, "_connect", connect)
    with contextlib.closing(Database(path)) as database:
        database.write([(write, ())])
        before = generation()
        await database.checkpoint()
        assert generations == [before]
