"""Naming a thread, and its transcript."""

import json
import re
import uuid

import pytest

from tests.jobs.helpers import AtTerminal
from tests.support.model import steps

HOSTILE = "say **bold** Vec<T> \x1b]52;c;x\x07 &#13;&#x202e; [link](http://example.org/)\n\n```\n\x1b[2J\x9b\n```"


@pytest.mark.anyio
async def test_a_thread_is_found_by_id_end_name_or_last(daemon, scratch):
    async def found(word, **options):
        return json.loads((await daemon.arun("show", "--json", word, check=False, **options)).stdout)

    (other := scratch / "other").mkdir()
    async with daemon.peer() as peer:
        ids = []
        for name, folder in (("twin", other), ("twin", daemon.project), ("cafe", daemon.project), ("Far away", other)):
            ids.append(await peer.start_thread(cwd=str(folder)))
            await peer.call("thread/name/set", {"threadId": ids[-1], "name": name})
            await peer.turn(ids[-1], "say hi")
        unused = await peer.start_thread(cwd=str(daemon.project))
        words = (ids[0].upper(), ids[1][-7:], "cafe", "Far away", "last", unused[-12:])
        assert [(await found(word))["id"] for word in words] == [*ids, ids[2], unused]
    ambiguous, partial, unknown = [await found(word) for word in ("twin", "away", str(uuid.uuid4()))]
    assert "2 threads match" in ambiguous["message"] and [each in ambiguous["hint"] for each in ids] == [1, 1, 0, 0]
    assert "no thread has" in partial["message"] and [each in partial["hint"] for each in ids] == [0, 0, 0, 1]
    assert all(each in unknown["hint"] for each in ids)
    assert f"no thread in {scratch}" in (await found("last", cwd=scratch))["message"]
    assert [thread["id"] for thread in daemon.json("threads", "--here", cwd=other)] == [ids[3], ids[0]]


@pytest.mark.anyio
async def test_a_transcript_is_plain_or_drawn_and_loads_nothing(daemon):
    async with daemon.peer() as peer:
        thread = await peer.start_thread(cwd=str(daemon.project), sandbox="danger-full-access", approvalPolicy="never")
        await peer.turn(thread, steps("run sleep 0.2; seq 30; exit 3", "write a.txt new line", "think deeply"))
        await peer.ending(await peer.start_turn(thread, "fail 400 no such luck"))
        for script in (HOSTILE, "say 4", "say 5", "say 6", "say 7"):
            await peer.turn(thread, script)
    daemon.run("restart")
    text, full = daemon.run("show", thread).stdout, daemon.run("show", "--full", thread).stdout
    assert f"\n  29\n  30\n  exit status 3\nadd: {daemon.project}/a.txt\n  +new line\nthought\n\n> fail 400" in text
    assert re.search("^error: .*no such luck", text, re.M) and text.endswith("> say 6\n6\n\n> say 7\n7\n")
    assert [part in whole for part in ("\n  1\n", "\n  deeply\n") for whole in (text, full)] == [0, 1, 0, 1]
    assert "**bold** Vec<T> \\x1b]52;c;x\\x07" in text and text.replace("\n", "").isprintable()
    with AtTerminal(daemon, "show", thread) as terminal:
        assert terminal.finish() == 0
    assert "\x1b[1mbold\x1b[0m Vec<T>" in terminal.shown and "\x1b[32m  +new line" in terminal.shown
    assert re.sub(r"\x1b\[[0-9;]*m|\r\n", "", terminal.shown).isprintable()
    assert len(daemon.json("show", thread)["turns"]) == 7
    assert daemon.json("call", "thread/loaded/list")["data"] == []
