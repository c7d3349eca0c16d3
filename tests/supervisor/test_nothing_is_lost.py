"""Threads and input that senpid could lose on a person's behalf."""

import asyncio

import pytest

from tests.support.peer import text_input
from tests.support.plain_codex import edit_codex_config, plain_codex
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def test_a_blank_thread_is_deleted_only_if_it_is_still_blank(senpid, model):
    edit_codex_config(senpid.use("codex", model), new="thread_unload_delay_secs = 1\n")
    senpid.start()

    def is_stored(thread):
        return any((senpid.folder / "codex" / "sessions").rglob(f"*{thread}*"))

    async with senpid.peer() as watcher:
        async with senpid.peer() as peer:
            used, blank = await peer.start_thread(), await peer.start_thread()
            await senpid.arun("sleep")
        async with plain_codex(senpid) as plain:
            await plain.call("thread/resume", {"threadId": used})
            await plain.turn(used, "say precious")
        for thread in (used, blank):
            await watcher.event("thread/closed", threadId=thread)
        await watcher.call("model/list", {})
        await until(lambda: not is_stored(blank) and not any(senpid.instance.rights_folder.glob(f"{blank}*")))
        await until(lambda: not senpid.status()["awake_because"])
        await watcher.call("thread/resume", {"threadId": used})
        assert await watcher.turn(used, "recall") == "say precious" and not watcher.events("thread/deleted")


@pytest.mark.parametrize("how", ["reload", "restart"])
async def test_queued_input_is_answered_before_the_backend_is_replaced(codex_daemon, model, how):
    async with codex_daemon.peer() as peer:
        thread = await peer.start_thread()
        await peer.start_turn(thread, "hold it")
        await peer.event("item/agentMessage/delta")
        for word in ("first", "second"):
            queued = {"threadId": thread, "input": text_input(f"say {word}"), "clientUserMessageId": word}
            await peer.call("thread/queue/add", queued)
        replacing = asyncio.create_task(codex_daemon.arun(how))
        await until(lambda: codex_daemon.status()["reload_pending" if how == "reload" else "stopping"])
        model.release("it")
        await replacing
        endings = [event["turn"] for event in peer.events("turn/completed")]
        assert [peer.answer_of(turn["id"]) for turn in endings] == ["held released", "first", "second"]
