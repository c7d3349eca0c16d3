"""Turns, items, approvals and sleep, with an agent on the official SDK."""

import json

import pytest

from tests.acp.helpers import FULL_ACCESS, agents, ask, ask_to_run, failure, items, refusal, script, state, update
from tests.support.daemon import is_alive
from tests.support.peer import Peer
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
COMMAND, CHANGE, TOOL = (
    "item/commandExecution/requestApproval",
    "item/fileChange/requestApproval",
    "mcpServer/elicitation/request",
)


def text(words):
    return [{"type": "content", "content": {"type": "text", "text": words}}]


async def test_updates_become_items_and_requests_become_approvals(start):
    senpid = start()
    notes = senpid.project / "notes"
    notes.write_text("one\ntwo\nthree\n")
    async with senpid.peer() as peer:
        thread = await peer.start_thread(cwd=str(senpid.project), developerInstructions="Be brief.")
        edit = [{"type": "diff", "path": "notes", "oldText": "2", "newText": "two"}]
        await peer.turn(
            thread,
            script(
                update("agent_thought_chunk", content={"type": "text", "text": "hm"}),
                *("say be", "say fore"),
                update("plan", entries=[{"content": "look", "status": "in_progress", "priority": "high"}]),
                update("tool_call", toolCallId="1", title="Terminal", kind="execute", rawInput={}),
                update("tool_call_update", toolCallId="1", rawInput={"command": "ls"}),
                update("tool_call_update", toolCallId="1", status="in_progress", content=text("a\n")),
                update("tool_call_update", toolCallId="1", status="completed", content=text("a\nb\n")),
                update("tool_call", toolCallId="2", title="Edit", kind="edit", status="completed", content=edit),
                update("tool_call", toolCallId="3", title="find", status="failed", content=text("no"), rawInput=[1]),
                update("tool_call", toolCallId="4", title="left open", kind="execute", rawInput={"command": "cat"}),
                update("usage_update", used=700, size=1000),
                "say after",
            ),
        )
        [turn] = (await peer.call("thread/read", {"threadId": thread, "includeTurns": True}))["thread"]["turns"]
        _, thought, before, listing, change, other, left_open, after = turn["items"]
        assert (thought["summary"], before["text"], after["text"]) == (["hm"], "before", "after")
        assert (listing["command"], listing["aggregatedOutput"], listing["status"]) == (
            "sh -c ls",
            "a\nb\n",
            "completed",
        )
        assert [event["delta"] for event in peer.events("item/commandExecution/outputDelta")] == ["a\n"]
        assert change["changes"][0]["diff"] == "@@ -1,3 +1,3 @@\n one\n-2\n+two\n three\n"
        assert peer.events("turn/diff/updated")[-1]["diff"].startswith("diff --git a/notes b/notes\n")
        assert (other["tool"], other["error"], left_open["status"]) == ("find", {"message": "no"}, "failed")
        assert peer.events("turn/plan/updated")[0]["plan"] == [{"step": "look", "status": "inProgress"}]
        usage = peer.events("thread/tokenUsage/updated")[-1]["tokenUsage"]
        assert (usage["total"]["inputTokens"], usage["last"]["totalTokens"]) == (24, 700)
        assert usage["modelContextWindow"] == 1000

        since, overwrite = len(peer.frames), [{"type": "diff", "path": str(notes), "newText": "gone\n"}]
        turn = await peer.start_turn(
            thread,
            script(
                *(ask_to_run("make"), ask_to_run("make"), ask_to_run("rm")),
                ask(toolCallId="w", kind="edit", content=overwrite),
                ask(toolCallId="rm", kind="other", title="leave the folder", rawInput={"to": "/"}),
                ask_to_run("forever", options=["allow_always", "reject_always"]),
            ),
        )
        await peer.answer(first := await peer.event(COMMAND, since, command="sh -c make"), "acceptForSession")
        await peer.answer(await peer.event(COMMAND, since, command="sh -c rm"), "decline")
        asked = await peer.event(CHANGE, since)
        shown = next(e["item"] for e in peer.events("item/started") if e["item"]["id"] == asked["params"]["itemId"])
        assert shown["changes"][0]["kind"] == {"type": "update"} and "-three\n+gone" in shown["changes"][0]["diff"]
        await peer.answer(asked, "accept")
        asked = await peer.event(TOOL, since)
        assert asked["params"]["_meta"]["tool_params"] == {"to": "/"}
        await peer.send({"id": asked["id"], "result": {"action": "accept"}})
        await peer.ending(turn)
        assert peer.answer_of(turn) == "[allow_once][allow_once][reject_once][allow_once][allow_once][cancelled]"
        assert len(peer.events(COMMAND)) == 2 and first["params"]["cwd"] == str(senpid.project)
        assert {item["command"]: item["status"] for item in items(peer, "commandExecution", since)}[
            "sh -c rm"
        ] == "declined"

        pid = (await state(peer, thread))["pid"]
        turn = await peer.start_turn(thread, ask_to_run("stop"))
        await peer.answer(await peer.event(COMMAND, command="sh -c stop"), "cancel")
        assert (await peer.ending(turn))["status"] == "interrupted"
        turn = await peer.start_turn(thread, script(ask_to_run("wait"), "hold"))
        await peer.event(COMMAND, command="sh -c wait")
        await peer.call("turn/interrupt", {"threadId": thread, "turnId": turn})
        assert (await peer.ending(turn))["status"] == "interrupted"

        turn = await peer.start_turn(thread, script(ask_to_run("steered"), "say 1"))
        asked = await peer.event(COMMAND, command="sh -c steered")
        assert await peer.start_turn(thread, "say 2") == turn
        await peer.answer(asked, "accept")
        await peer.ending(turn)
        assert peer.answer_of(turn) == "[allow_once]12"

        since = len(peer.frames)
        await peer.call("thread/shellCommand", {"threadId": thread, "command": "echo $((6 * 7))"})
        await peer.event("turn/completed", since)
        now = await state(peer, thread)
        assert now["pid"] == pid and "42" in now["earlier"][-1] and "Be brief." in now["earlier"][0]
        assert sum("Be brief." in prompt for prompt in now["earlier"]) == 1

        await peer.turn(
            thread, update("available_commands_update", availableCommands=[{"name": "go", "description": ""}])
        )
        await peer.turn(thread, "/go on")
        await peer.turn(thread, "/tmp is full")
        listing, *rest = (await state(peer, thread))["earlier"][-4:]
        assert "availableCommands" in listing and rest == ["/go on", "The user's message:\n\n", "/tmp is full"]

        assert "the model is away" in await failure(peer, thread, "fail")
        assert "refused" in await failure(peer, thread, "end refusal")
        picture = {"threadId": thread, "input": [{"type": "image", "url": "data:image/png;base64,AAAA"}]}
        assert "takes no images" in str(await peer.ending((await peer.call("turn/start", picture))["turn"]["id"]))
        for method, params, words in (
            ("thread/fork", {}, "cannot be forked"),
            ("thread/revert", {"beforeTurnId": turn}, "cannot be rewound"),
            ("thread/goal/set", {"objective": "win"}, "goal"),
            ("thread/compact/start", {}, "no /compact"),
            ("turn/start", {"input": [], "outputSchema": {}}, "schema"),
            ("turn/start", {"input": [], "cwd": "/"}, "cannot move"),
        ):
            assert words in await refusal(peer.call(method, {"threadId": thread} | params))


async def test_a_thread_sleeps_and_resumes_its_session_with_its_choices(senpid, start):
    (senpid.folder / "elsewhere").mkdir()
    start("--thread-idle-timeout", "300ms")
    choices = ("--model", "large", "-c", "default_permissions=acceptEdits")
    asked = await senpid.arun("ask", *choices, "state", cwd=senpid.folder / "elsewhere", env={"COLOUR": "red"})
    first = json.loads(asked.stdout)
    assert (first["colour"], first["folder"], asked.stderr.count("warning")) == ("red", first["cwd"], 0)
    assert first["cwd"] == str(senpid.folder / "elsewhere")
    await until(lambda: not is_alive(first["pid"]))

    async with senpid.peer() as peer:
        blank = await peer.start_thread(**FULL_ACCESS)
        await senpid.arun("sleep")
        [listed] = (await peer.call("thread/list", {}))["data"]
        thread = listed["id"]
        await peer.call("thread/resume", {"threadId": thread})
        assert len((await peer.call("thread/search", {"searchTerm": "acceptEdits"}))["data"]) == 1
        assert [each["id"] for each in (await peer.call("model/list", {}))["data"]] == ["default", "small", "large"]
        modes = [each["id"] for each in (await peer.call("permissionProfile/list", {}))["data"]]
        assert modes == [":danger-full-access", "plan", "default", "acceptEdits", "auto"]
        assert not agents(senpid)

        second = await state(peer, thread)  # its answer has nothing of the replay
        assert second == first | {"pid": second["pid"], "earlier": ["state"]}
        assert (second["mode"], second["model"]) == ("acceptEdits", "large")
        assert "it offers small, large" in await failure(peer, thread, "state", model="huge")
        assert (await state(peer, thread, model="default"))["model"] == "small"

        child = int(await peer.turn(blank, script("mode plan", "child")))
        await until(lambda: not is_alive(child) and not agents(senpid))
        assert (await state(peer, blank))["mode"] == "plan"  # the agent's own choice is restated too


async def test_the_environment_of_a_client_with_no_process_here(senpid, start):
    variables = senpid.folder / "variables"
    variables.write_text("")
    senpid.configure(f'[instances.default]\nenv_file = "{variables}"\n')
    senpid.env["COLOUR"] = "the daemon's"
    status = start("--listen", "ws://127.0.0.1:0", "--ws-auth", "off").status()
    assert status["backend"]["version"] is None  # the app-server's would be taken for the agent's
    async with Peer(next(url for url in status["listeners"] if url.startswith("ws:"))) as peer:
        assert (await state(peer, await peer.start_thread()))["colour"] == "the daemon's"
    variables.write_text("COLOUR=imposed\n")
    await senpid.arun("reload")
    assert json.loads((await senpid.arun("ask", "state", env={"COLOUR": "red"})).stdout)["colour"] == "imposed"


async def test_an_agent_that_cannot_resume_is_not_put_to_sleep(start):
    senpid = start("--idle-timeout", "200ms", traits="forgetful")
    first = json.loads((await senpid.arun("ask", "state")).stdout)
    refused = await senpid.arun("sleep", check=False)
    assert refused.returncode and "1 thread that the agent cannot resume" in refused.stderr
    assert "1 thread that the agent cannot resume" in (await senpid.arun("status")).stdout
    checks = json.loads((await senpid.arun("doctor", "--json")).stdout)["checks"]
    assert [check["level"] for check in checks if check["check"] == "agent"] == ["ok", "warn"]
    again = json.loads((await senpid.arun("ask", "--thread", "last", "state")).stdout)
    assert (again["pid"], again["earlier"]) == (first["pid"], ["state"])

    agents(senpid)[0].kill()
    await until(lambda: senpid.state() == "sleeping")  # there is nothing left to lose
    assert "does not remember" in (await senpid.arun("ask", "--thread", "last", "state")).stderr
