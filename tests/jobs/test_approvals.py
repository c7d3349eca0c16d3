"""What `ask` does when the agent asks."""

import asyncio
import subprocess

import pytest

from tests.jobs.helpers import ASKING, MCP_SERVER, AtTerminal, configure_more, mcp_call, read_until
from tests.support.model import call, steps
from tests.support.waiting import wait_until


@pytest.mark.parametrize("kind", ["codex", "builtin"])
def test_each_kind_is_shown_and_answered_at_the_terminal(senpid, model, kind):
    configure_more(senpid.use(kind, model), MCP_SERVER)
    script = steps(
        "escalate touch ran\u200b", "write a.txt first", "write b.txt second", mcp_call(senpid, "touch", path="called")
    )
    with AtTerminal(senpid, "ask", *ASKING, "-", stdin=subprocess.PIPE) as terminal:
        terminal.process.stdin.write(script)
        terminal.process.stdin.close()
        for expected, typed in (
            (("touch ran\\u200b", f"folder: {senpid.project}", "reason: test"), "y"),
            ((f"add: {senpid.project}/a.txt", "+first"), ""),
            (("b.txt", "+second"), "YES"),
            (("MCP server t", "touch", 'arguments: {"path": "called"}'), "y"),
        ):
            terminal.expect("The agent asks")
            shown = terminal.expect("[y/N] ")
            assert [text for text in expected if text not in shown] == []
            terminal.type(f"{typed}\n")
        assert terminal.finish() == 0
    assert {path.name for path in senpid.project.iterdir()} >= {"ran\u200b", "b.txt"}
    assert not (senpid.project / "a.txt").exists()
    [turn] = senpid.json("show", "last")["turns"]
    assert [item["status"] for item in turn["items"] if item["type"] == "mcpToolCall"] == ["completed"]


def test_ctrl_c_at_a_question_interrupts_the_turn(builtin):
    with AtTerminal(builtin, "ask", "escalate touch never") as terminal:
        terminal.expect("[y/N] ")
        terminal.type("\x03")
        assert terminal.finish() == 130 and "the turn was interrupted" in terminal.shown
    assert not (builtin.project / "never").exists()


def test_questions_rights_and_sub_agents_of_codex(codex_daemon, model):
    options = [{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}]
    question = call(
        "request_user_input", questions=[{"id": "q", "header": "h", "question": "Which?", "options": options}]
    )
    rights = call("request_permissions", permissions={"file_system": {"write": [str(codex_daemon.project)]}})
    features = ("-c", "features.default_mode_request_user_input=true", "-c", "features.request_permissions_tool=true")
    with AtTerminal(codex_daemon, "ask", *ASKING, *features, steps(rights, "run touch granted", question)) as terminal:
        assert str(codex_daemon.project) in terminal.expect("[y/N] ").partition("more rights")[2]
        terminal.type("y\n")
        assert "2. Blue: cold" in terminal.expect("Answer: ")
        terminal.type("\n")
        terminal.expect("needs an answer")
        terminal.type("2\n")
        terminal.expect('{"answers":["Blue"]}')
        assert terminal.finish() == 0 and (codex_daemon.project / "granted").exists()

    parent = steps(call("multi_agent_v1.spawn_agent", message="escalate touch by-sub-agent"), "hold parent")
    with codex_daemon.spawn("ask", "hold bystander") as bystander:
        assert bystander.stdout.read(4) == "held"
        with AtTerminal(codex_daemon, "ask", *ASKING, parent) as terminal:
            assert "touch by-sub-agent" in terminal.expect("[y/N] ")
            terminal.type("y\n")
            wait_until((codex_daemon.project / "by-sub-agent").exists)
            model.release("parent")
            assert terminal.finish() == 0
        model.release("bystander")
        assert bystander.wait() == 0 and "asks" not in bystander.stderr.read()


@pytest.mark.anyio
async def test_another_turns_request_is_shown_and_never_declined(daemon):
    async with daemon.peer() as owner:
        thread = await owner.start_thread(cwd=str(daemon.project), sandbox="read-only", approvalPolicy="on-request")
        turn = await owner.start_turn(thread, "write theirs.txt their text")
        request = await owner.event("item/fileChange/requestApproval")
        with daemon.spawn("ask", "--thread", thread, "say mine") as script:
            shown = await asyncio.to_thread(read_until, script.stderr, "waiting for another client to answer")
            assert "theirs.txt" in shown and "+their text" in shown
            with AtTerminal(daemon, "ask", "--thread", thread, "--steer", "say ours") as person:
                await asyncio.to_thread(person.expect, "[y/N] ")
                await owner.answer(request, "accept")
                await asyncio.to_thread(person.expect, "no longer needs an answer")
                assert await asyncio.to_thread(person.finish) == 0
            assert await asyncio.to_thread(script.wait) == 0
        assert (await owner.ending(turn))["status"] == "completed"
    assert (daemon.project / "theirs.txt").read_text() == "their text\n"


@pytest.mark.anyio
async def test_with_no_terminal_a_request_is_declined_or_left_to_another_client(daemon):
    declined = await daemon.arun("ask", *ASKING, "escalate touch declined")
    assert "touch declined" in declined.stderr and "declined without asking" in declined.stderr
    with daemon.spawn("ask", *ASKING, "--on-approval", "wait", "escalate touch waited") as waiting:
        shown = await asyncio.to_thread(read_until, waiting.stderr, "waiting for another client")
        detached = (await daemon.arun("ask", *ASKING, "--detach", "escalate touch detached")).stdout.strip()
        async with daemon.peer() as peer:
            for thread in (shown.split()[1], detached):
                await peer.call("thread/resume", {"threadId": thread})
                await peer.answer(await peer.event("item/commandExecution/requestApproval", threadId=thread), "accept")
                await peer.event("turn/completed", threadId=thread)
        assert waiting.wait() == 0
    assert sorted(path.name for path in daemon.project.iterdir()) == ["detached", "waited"]
