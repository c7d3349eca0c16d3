"""What the clients do. A scenario asserts nothing: Codex's own behaviour is the expectation."""

import functools
import os
import subprocess

from tests.support.model import Reply, Verbatim, encode, steps
from tests.support.peer import text_input

SCENARIOS = {}
UNKNOWN = "01900000-0000-7000-8000-000000000000"
RESUMED = "thread/goal/cleared"  # the last thing that a resume causes, on a thread with no goal
HELD = "item/agentMessage/delta"
COMMAND_APPROVAL = "item/commandExecution/requestApproval"
FILE_APPROVAL = "item/fileChange/requestApproval"

# When a turn is cut, Codex sends these in some runs only.
SOMETIMES_SENT = ("thread/tokenUsage/updated", "account/rateLimits/updated")


def scenario(function):
    SCENARIOS[function.__name__.replace("_", "-")] = function
    return function


async def new_thread(stage, actor, **params):
    params = {"cwd": str(stage.project), "sandbox": "danger-full-access", "approvalPolicy": "never"} | params
    return (await stage.ask(actor, "thread/start", params, "thread/started"))["thread"]["id"]


async def resume(stage, actor, thread, *then, busy=False, **params):
    return await stage.ask(actor, "thread/resume", {"threadId": thread} | params, *then or [RESUMED], busy=busy)


async def shared_thread(stage, **params):
    """A thread with one turn, which alice and bob follow and carol does not."""
    alice, bob, carol = await stage.join("alice", "bob", "carol")
    thread = await new_thread(stage, alice, **params)
    await stage.prompt(alice, thread, "say hello")
    await resume(stage, bob, thread)
    return alice, bob, carol, thread


async def read_back(stage, actor, thread, busy=False):
    await stage.ask(actor, "thread/read", {"threadId": thread, "includeTurns": True}, busy=busy)


async def decide(stage, actor, method, decision, *then, busy=False):
    async with stage.step(f"{actor.role}: {decision}", busy):
        request = next(frame for frame in reversed(actor.frames) if frame.get("method") == method)
        await actor.answer(request, decision)
        await stage.wait(actor, *then or ["turn/completed"])


def make_repository(folder):
    """Its one commit has the same id every time."""
    who = {"NAME": "test", "EMAIL": "test@localhost", "DATE": "2020-01-01T00:00:00Z"}
    env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
    for words in ("init -b trunk", "remote add origin https://me:secret@localhost/a.git", "commit --allow-empty -m a"):
        options = {"cwd": folder, "env": env | {"PATH": os.environ["PATH"]}, "capture_output": True}
        subprocess.run(["git", *words.split()], check=True, **options)


@scenario
async def handshake_and_errors(stage):
    async with stage.step("alice dials"):
        alice = await stage.dial("alice")
    await stage.ask(alice, "thread/list", {})
    await stage.ask(alice, "initialize", {})
    async with stage.step("alice: initialize"):
        await stage.greet(alice)
    await stage.join("bob", mute=["thread/started", "turn/started"])
    (carol,) = await stage.join("carol", experimental=False)
    await stage.ask(alice, "initialize", {"clientInfo": {"name": "again", "version": "1"}})
    await stage.ask(alice, "no/such/method", {})
    await stage.ask(alice, "thread/read", {})
    await stage.ask(alice, "thread/resume", {"threadId": UNKNOWN})
    await stage.ask(alice, "turn/start", {"threadId": UNKNOWN, "input": text_input("say no")})
    await stage.ask(alice, "thread/unsubscribe", {"threadId": UNKNOWN})
    thread = await new_thread(stage, carol)
    await stage.ask(carol, "thread/settings/update", {"threadId": thread, "effort": "low"})
    await stage.ask(carol, "turn/interrupt", {"threadId": thread, "turnId": UNKNOWN})
    await stage.ask(carol, "turn/steer", {"threadId": thread, "expectedTurnId": UNKNOWN, "input": text_input("x")})
    await stage.prompt(carol, thread, "say still usable")


@scenario
async def thread_life(stage):
    make_repository(stage.project)
    alice, bob, carol, thread = await shared_thread(stage)
    about = {"threadId": thread}
    await stage.ask(bob, "thread/name/set", about | {"name": "Ünïcode name"}, "thread/name/updated")
    await stage.ask(bob, "thread/metadata/update", about | {"gitInfo": {"branch": "main"}})
    await stage.ask(bob, "thread/unsubscribe", about)
    await stage.ask(bob, "thread/unsubscribe", about)
    await stage.ask(carol, "thread/loaded/list", {})
    await stage.ask(alice, "thread/archive", about, "thread/archived")
    await stage.ask(carol, "thread/list", {"archived": True})
    await stage.ask(bob, "thread/resume", about)
    await stage.ask(alice, "thread/unarchive", about, "thread/unarchived")
    await resume(stage, bob, thread, sandbox="danger-full-access")
    await stage.prompt(bob, thread, "recall")
    await stage.ask(alice, "thread/delete", about, "thread/deleted")
    await stage.ask(carol, "thread/read", about)


@scenario
async def unwatched_thread(stage):
    """A thread with no turn yet, and then with no subscriber. No client has experimentalApi."""
    alice, bob, carol = await stage.join("alice", "bob", "carol", experimental=False)
    thread = await new_thread(stage, alice, sandbox="workspace-write")
    await stage.ask(carol, "thread/list", {})
    await stage.prompt(alice, thread, "say hello", sandboxPolicy={"type": "readOnly", "networkAccess": True})
    await stage.leave(alice)
    await stage.ask(carol, "thread/loaded/list", {})
    await resume(stage, bob, thread)
    await stage.prompt(bob, thread, "recall")


@scenario
async def fork(stage):
    alice, bob, carol, thread = await shared_thread(stage)
    copy = (await stage.ask(bob, "thread/fork", {"threadId": thread}, "thread/started"))["thread"]["id"]
    await stage.prompt(bob, copy, "recall")
    await stage.prompt(alice, thread, "say original")
    await read_back(stage, carol, copy)
    await stage.ask(alice, "thread/fork", {"threadId": thread, "excludeTurns": True}, "thread/started")


@scenario
async def paging_and_search(stage):
    alice, _, carol, thread = await shared_thread(stage)
    await stage.prompt(alice, thread, "say 😀 a Needle, and a needle")
    other = await new_thread(stage, alice)
    await stage.prompt(alice, other, "say another needle")
    about = {"threadId": thread}
    for method, params in (
        ("thread/list", {"limit": 1}),
        ("thread/turns/list", about | {"limit": 1, "itemsView": "full"}),
        ("thread/items/list", about | {"limit": 3}),
        ("thread/searchOccurrences", about | {"limit": 3, "searchTerm": "NEEDLE"}),
    ):
        page = await stage.ask(carol, method, params)
        await stage.ask(carol, method, params | {"cursor": page["nextCursor"]})
    await stage.ask(carol, "thread/turns/list", about | {"sortDirection": "asc"})
    await stage.ask(carol, "thread/search", {"searchTerm": "needle"})
    await stage.ask(carol, "thread/list", {"searchTerm": "another"})
    await stage.ask(carol, "thread/loaded/list", {})


@scenario
async def turn(stage):
    alice, bob, carol, thread = await shared_thread(stage)
    await stage.prompt(bob, thread, "stream 20")
    stage.model.inject(reasoning_in_parts())
    await stage.prompt(alice, thread, "think of it")
    await stage.prompt(bob, thread, steps("run exit 3", "say done"))
    async with stage.step("carol starts a turn without subscribing"):
        await carol.start_turn(thread, "recall")
        await stage.wait(alice, "turn/completed")
    await read_back(stage, carol, thread)


def reasoning_in_parts():
    """As the Responses API streams a summary: each part is announced before its text."""
    events = list(encode(Reply(("thought",), reasoning="of it"), False, 10))
    events.insert(2, b'data: {"type": "response.reasoning_summary_part.added", "summary_index": 0}\n\n')
    return Verbatim(tuple(events))


@scenario
async def steer(stage):
    alice, bob, carol, thread = await shared_thread(stage)
    turn = await stage.prompt(alice, thread, "hold it", HELD, busy=True)
    more = {"threadId": thread, "input": text_input("say steered")}
    await stage.ask(bob, "turn/steer", more | {"expectedTurnId": UNKNOWN}, busy=True)
    await stage.ask(bob, "turn/steer", more | {"expectedTurnId": turn}, "turn/completed")
    await read_back(stage, carol, thread)


@scenario
async def interrupt(stage):
    stage.mute += SOMETIMES_SENT
    alice, bob, carol, thread = await shared_thread(stage)
    turn = await stage.prompt(alice, thread, "hold it", HELD, busy=True)
    await stage.ask(bob, "turn/interrupt", {"threadId": thread, "turnId": UNKNOWN}, busy=True)
    await stage.ask(bob, "turn/interrupt", {"threadId": thread, "turnId": turn}, "turn/completed")
    await stage.prompt(alice, thread, "recall")
    await read_back(stage, carol, thread)


async def approval(decision, stage):
    if decision == "cancel":
        stage.mute += SOMETIMES_SENT
    alice, bob, carol, thread = await shared_thread(stage, sandbox="read-only", approvalPolicy="on-request")
    command = "escalate touch made"
    script = steps(command, command, "say done") if decision == "acceptForSession" else steps(command, "say done")
    await stage.prompt(alice, thread, script, COMMAND_APPROVAL, busy=True)
    await decide(stage, bob, COMMAND_APPROVAL, decision)
    await read_back(stage, carol, thread)


for _decision in ("accept", "acceptForSession", "decline", "cancel"):
    SCENARIOS[f"approval-{_decision}"] = functools.partial(approval, _decision)


@scenario
async def approval_unanswered(stage):
    stage.mute += SOMETIMES_SENT
    alice, bob, _, thread = await shared_thread(stage, sandbox="read-only", approvalPolicy="on-request")
    turn = await stage.prompt(alice, thread, "escalate touch made", COMMAND_APPROVAL, busy=True)
    await stage.ask(bob, "turn/interrupt", {"threadId": thread, "turnId": turn}, "serverRequest/resolved")
    await stage.prompt(alice, thread, steps("escalate touch made", "say done"), COMMAND_APPROVAL, busy=True)
    await decide(stage, bob, COMMAND_APPROVAL, "accept")


@scenario
async def file_change(stage):
    alice, bob, carol, thread = await shared_thread(stage, sandbox="read-only", approvalPolicy="on-request")
    await stage.prompt(alice, thread, steps("write a 1", "write b 2", "say done"), FILE_APPROVAL, busy=True)
    await decide(stage, bob, FILE_APPROVAL, "accept", FILE_APPROVAL, busy=True)
    await decide(stage, alice, FILE_APPROVAL, "decline")
    await stage.prompt(bob, thread, steps("write c 3", "say done"), sandboxPolicy={"type": "dangerFullAccess"})
    await read_back(stage, carol, thread)


@scenario
async def failing_model(stage):
    alice, bob, carol, thread = await shared_thread(stage)
    await stage.prompt(alice, thread, "fail 400 no such luck")
    await read_back(stage, carol, thread)
    await stage.prompt(bob, thread, "say recovered")


@scenario
async def goals(stage):
    alice, bob, carol, thread = await shared_thread(stage)
    about, updated = {"threadId": thread}, "thread/goal/updated"
    await stage.ask(bob, "thread/goal/clear", about)
    await stage.ask(alice, "thread/goal/set", about | {"objective": "Rest", "status": "paused"}, updated)
    await stage.ask(bob, "thread/goal/set", about | {"tokenBudget": 20}, updated)
    await stage.ask(carol, "thread/goal/get", about)
    await stage.ask(alice, "thread/goal/set", about | {"status": "active"}, "turn/completed", "turn/completed")
    await stage.ask(bob, "thread/goal/set", about | {"status": "blocked"}, updated)
    await stage.ask(bob, "thread/goal/set", about | {"status": "paused", "tokenBudget": None}, updated)
    await stage.ask(alice, "thread/goal/clear", about, "thread/goal/cleared")


@scenario
async def settings(stage):
    alice, bob, carol, thread = await shared_thread(stage, sandbox="workspace-write")
    await stage.ask(bob, "thread/settings/update", {"threadId": thread, "effort": "high"}, "thread/settings/updated")
    await stage.prompt(alice, thread, "say narrower", sandboxPolicy={"type": "readOnly"}, approvalPolicy="untrusted")
    await resume(stage, carol, thread, excludeTurns=True)


@scenario
async def compaction(stage):
    alice, bob, carol, thread = await shared_thread(stage)
    await stage.ask(bob, "thread/compact/start", {"threadId": thread}, "turn/completed")
    await stage.prompt(alice, thread, "say after")
    await read_back(stage, carol, thread)


@scenario
async def reconnect_mid_turn(stage):
    alice, bob, _, thread = await shared_thread(stage, sandbox="read-only", approvalPolicy="on-request")
    await stage.prompt(alice, thread, steps("escalate touch made", "hold it"), COMMAND_APPROVAL, busy=True)
    await stage.leave(alice, busy=True)
    (alice,) = await stage.join("alice", busy=True)
    await resume(stage, alice, thread, COMMAND_APPROVAL, busy=True)
    await decide(stage, alice, COMMAND_APPROVAL, "accept", HELD, busy=True)
    await stage.leave(bob, busy=True)
    (bob,) = await stage.join("bob", busy=True)
    await resume(stage, bob, thread, busy=True)
    async with stage.step("the model finishes"):
        stage.model.release("it")
        await stage.wait(bob, "turn/completed")


@scenario
async def file_search(stage):
    for name in (".git/HEAD", "src/main.py", "src/domain_map.py", "docs/manual.md", "build/main.o"):
        path = stage.project / name
        path.parent.mkdir(exist_ok=True)
        path.touch()
    (stage.project / ".gitignore").write_text("build/\n")
    alice, bob, _ = await stage.join("alice", "bob", "carol")
    roots, session = {"roots": [str(stage.project)]}, {"sessionId": "s"}
    for query in ("main", "", "nothing like it"):
        await stage.ask(alice, "fuzzyFileSearch", roots | {"query": query})
    for method, params in (("sessionStart", roots), ("sessionUpdate", {"query": "manual"})):
        async with stage.step(f"bob: {method}", busy=True):
            await bob.call(f"fuzzyFileSearch/{method}", session | params)
            await stage.wait(bob, "fuzzyFileSearch/sessionUpdated")
            await stage.wait(bob, "fuzzyFileSearch/sessionCompleted")
    await stage.ask(bob, "fuzzyFileSearch/sessionStop", session)
    await stage.ask(bob, "fuzzyFileSearch/sessionUpdate", session | {"query": "late"})
