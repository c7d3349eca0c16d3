import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.anyio

COMMAND = "item/commandExecution/requestApproval"
FILE_CHANGE = "item/fileChange/requestApproval"
ASK_ALWAYS = {"approvalPolicy": "untrusted", "sandbox": "danger-full-access"}


async def test_all_subscribers_are_asked_and_the_first_answer_wins(site, server, peer):
    second, bystander = await server.connect(), await server.connect()
    thread = await peer.start_thread(**ASK_ALWAYS)
    await second.call("thread/resume", {"threadId": thread})
    turn = await peer.start_turn(thread, "run touch made")
    request = await peer.event(COMMAND)
    assert await second.event(COMMAND) == request
    await bystander.answer(request, "decline")
    await bystander.settled()
    assert bystander.events("thread/status/changed")[-1]["status"]["activeFlags"] == ["waitingOnApproval"]
    await second.answer(request, "accept")
    await peer.event("serverRequest/resolved", requestId=request["id"])
    await peer.answer(request, "cancel")
    assert (await second.ending(turn))["status"] == "completed"
    assert (site.project / "made").exists()
    assert len(second.events("serverRequest/resolved")) == 1
    assert not {COMMAND, "serverRequest/resolved"} & set(await bystander.order())


async def test_only_a_clear_yes_approves(site, peer):
    thread = await peer.start_thread(**ASK_ALWAYS)
    answers = [
        ({"result": {"decision": "decline"}}, "completed"),
        ({"result": {"decision": "cancel"}}, "interrupted"),
        ({"result": {"decision": ["accept"]}}, "completed"),
        ({"result": None}, "completed"),
        ({"error": {"code": -32601, "message": "Method not found"}}, "completed"),
    ]
    for answer, status in answers:
        since = len(peer.frames)
        turn = await peer.start_turn(thread, "run touch made")
        await peer.send({"id": (await peer.event(COMMAND, since))["id"]} | answer)
        assert (await peer.ending(turn))["status"] == status
    assert [turn["items"][1]["status"] for turn in await peer.history(thread)] == ["declined"] * len(answers)
    assert not (site.project / "made").exists()


async def test_accept_for_session_covers_that_command_in_that_thread(peer):
    first, other = await peer.start_thread(**ASK_ALWAYS), await peer.start_thread(**ASK_ALWAYS)
    turn = await peer.start_turn(first, "run touch a")
    await peer.answer(await peer.event(COMMAND), "acceptForSession")
    await peer.ending(turn)
    await peer.turn(first, "run touch a")
    await peer.event(COMMAND, turnId=await peer.start_turn(first, "run touch b"))
    await peer.event(COMMAND, turnId=await peer.start_turn(other, "run touch a"))
    assert len(peer.events(COMMAND)) == 3


async def test_a_pending_approval_is_sent_again_then_withdrawn(site, server, peer):
    thread = await peer.start_thread(**ASK_ALWAYS)
    turn = await peer.start_turn(thread, "run touch made")
    request = await peer.event(COMMAND)
    await peer.close()
    late = await server.connect()
    await late.call("thread/resume", {"threadId": thread, "excludeTurns": True})
    assert await late.event(COMMAND) == request
    await late.call("turn/interrupt", {"threadId": thread, "turnId": turn})
    await late.event("serverRequest/resolved", requestId=request["id"])
    await late.answer(request, "accept")
    await late.settled()
    assert not (site.project / "made").exists()


async def test_a_file_change_asks_in_a_read_only_thread(site, peer):
    turn = await peer.start_turn(await peer.start_thread(sandbox="read-only"), "write new.txt hello")
    request = await peer.event(FILE_CHANGE)
    assert not (site.project / "new.txt").exists()
    await peer.answer(request, "accept")
    await peer.ending(turn)
    assert (site.project / "new.txt").read_text() == "hello\n"


@pytest.mark.parametrize("api", ["responses", "chat"])
async def test_the_agent_fixes_a_failing_test_with_one_approval(site, api):
    def git(*words, **options):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *words], cwd=site.project, check=True, capture_output=True, **options)

    def check_passes():
        return subprocess.run([sys.executable, "-B", "check.py"], cwd=site.project, capture_output=True).returncode == 0

    (site.project / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (site.project / "check.py").write_text("from calc import add\nassert add(2, 3) == 5\nprint('passed')\n")
    git("init")
    git("add", ".")
    git("commit", "-m", "Start")
    assert not check_passes()
    site.configure(api=api)
    peer = await (await site.start()).connect()
    edit = {"path": "calc.py", "old_text": "a - b", "new_text": "a + b"}
    steps = [
        'call read_file {"path": "calc.py"}',
        f"call edit_file {json.dumps(edit)}",
        f"escalate {sys.executable} -B check.py",
    ]
    turn = await peer.start_turn(await peer.start_thread(), f"steps {json.dumps(steps)}")
    await peer.answer(await peer.event(COMMAND), "accept")
    assert (await peer.ending(turn))["status"] == "completed"
    assert "passed" in peer.answer_of(turn)
    assert len(peer.events(COMMAND) + peer.events(FILE_CHANGE)) == 1
    git("restore", ".")
    git("apply", input=peer.events("turn/diff/updated")[-1]["diff"].encode())
    assert check_passes()
