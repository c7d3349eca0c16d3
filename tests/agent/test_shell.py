"""Commands: their output, environment, lifetime and approval."""

import os
import random
import tracemalloc

import pytest

from senpid.agent.host import TurnCancelled
from senpid.agent.items import CommandExecution
from senpid.agent.output import KEPT_BYTES
from senpid.agent.settings import (
    ApprovalKinds,
    FullAccess,
    GranularApproval,
    ShellEnvironmentPolicy,
    WorkspaceWrite,
)
from tests.agent.harness import interrupt, interrupt_in_the_start, running
from tests.support.model import call
from tests.support.waiting import until

pytestmark = pytest.mark.anyio

either_way = pytest.mark.parametrize("sandbox", [WorkspaceWrite(), FullAccess()], ids=["confined", "free"])


@pytest.fixture
def nap():
    """A number of seconds by which this test's `sleep` can be found."""
    return f"600.{random.SystemRandom().randrange(10**9)}"


@either_way
async def test_output_and_exit_code(new_thread, sandbox, work):
    thread = new_thread(sandbox=sandbox)
    result = await thread.tool(r"run pwd; printf '\xff' >&2; cat; exit 3")
    (item,) = thread.of(CommandExecution)
    assert (item.status, item.exit_code, item.aggregated_output) == ("failed", 3, f"{work}\n\ufffd")
    assert "exit code 3" in result


async def test_100_mb_of_output_take_bounded_memory(thread):
    await thread.turn("say warm")
    tracemalloc.start()
    try:
        result = await thread.tool("run echo first; head -c 100000000 /dev/zero | tr '\\0' x; echo last")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 16 * KEPT_BYTES
    assert result.startswith("first\n") and result.endswith("xlast\n") and "bytes omitted" in result
    assert len(result) < 33_000 and sum(map(len, thread.deltas)) < KEPT_BYTES + 34_000


async def test_a_timeout_ends_the_command(thread, nap):
    assert "killed after 50 ms" in await thread.tool(call("shell", command=f"sleep {nap}", timeout_ms=50))
    assert thread.of(CommandExecution)[0].exit_code == 124
    await until(lambda: not running(nap))


@either_way
async def test_an_interrupt_ends_even_what_left_the_process_group(new_thread, sandbox, nap):
    turn = new_thread(sandbox=sandbox).start(f"run set -m; sleep {nap} & sleep {nap}")
    await until(lambda: len(running(nap)) == 2)
    await interrupt(turn)
    await until(lambda: not running(nap))


@either_way
async def test_an_interrupt_while_a_command_is_being_started_ends_all_of_it(new_thread, sandbox, nap):
    script = f"sleep {nap} & sleep {nap} & wait"
    turn = new_thread(sandbox=sandbox).start(f"run {script}")
    await interrupt_in_the_start(turn, script, lambda: len(running(nap)) == 2)
    await until(lambda: not running(nap))


@either_way
async def test_what_left_the_process_group_lasts_until_its_thread_closes(new_thread, sandbox, nap):
    thread = new_thread(sandbox=sandbox)
    assert (await thread.tool(f"run set -m; sleep {nap} & echo started")).startswith("started\n")
    await until(lambda: running(nap))
    await thread.session.close()
    await until(lambda: not running(nap))


@either_way
async def test_the_environment_and_umask(new_thread, sandbox, monkeypatch):
    for name in ("MODEL_AUTH", "GITHUB_TOKEN", "DROP_ME", "KEEP_ME", "SENPID_TREE"):
        monkeypatch.setenv(name, "here")
    policy = ShellEnvironmentPolicy(exclude=("drop_*", "senpid_*"), set={"VIRTUAL_ENV": "/a b"})
    thread = new_thread(sandbox=sandbox, shell_environment=policy, config={"api_key_env": "MODEL_AUTH"})
    before = os.umask(0o027)
    try:
        lines = (await thread.tool("run env; umask")).splitlines()
    finally:
        os.umask(before)
    assert {line for line in lines if line.endswith("=here")} == {"KEEP_ME=here", "SENPID_TREE=here"}
    assert "VIRTUAL_ENV=/a b" in lines and lines[-1] == "0027"


@pytest.mark.parametrize(
    "policy", [ShellEnvironmentPolicy(inherit="core"), ShellEnvironmentPolicy(include_only=("HOME",))]
)
async def test_a_narrow_environment(new_thread, policy, monkeypatch, private_home):
    monkeypatch.setenv("OTHER", "x")
    assert await new_thread(shell_environment=policy).tool("run echo $OTHER$HOME") == f"{private_home}\n"


@pytest.mark.parametrize(("decision", "asked"), [("accept", 2), ("acceptForSession", 1), ("decline", 2)])
async def test_each_decision(thread, scratch, decision, asked):
    thread.decisions = [decision] * 2
    for _ in range(2):
        await thread.turn(f"escalate touch {scratch}/outside")
    allowed = decision != "decline"
    assert (len(thread.asked), (scratch / "outside").exists()) == (asked, allowed)
    assert thread.of(CommandExecution)[-1].status == ("completed" if allowed else "declined")


async def test_a_session_approval_covers_that_command_in_that_thread_only(new_thread):
    first = new_thread(approval="untrusted")
    second = new_thread(approval="untrusted", agent=first.agent)
    first.decisions, second.decisions = ["acceptForSession", "decline", "decline"], ["decline"]
    for script in ("run true", "run true", "run false", "escalate true"):
        await first.turn(script)
    await second.turn("run true")
    assert (len(first.asked), len(second.asked)) == (3, 1)


async def test_an_approved_untrusted_command_stays_confined(new_thread, scratch):
    thread = new_thread(approval="untrusted")
    thread.decisions = ["accept"]
    await thread.turn(f"run touch {scratch}/outside")
    assert thread.asked and not (scratch / "outside").exists()


async def test_cancel_and_interrupt_run_nothing(thread, work):
    thread.decisions = ["cancel"]
    with pytest.raises(TurnCancelled):
        await thread.turn("escalate touch made")
    turn = thread.start("escalate touch made")
    await until(lambda: len(thread.asked) == 2)
    await interrupt(turn)
    assert [item.status for item in thread.items] == ["declined"] * 2
    assert not (work / "made").exists()


@pytest.mark.parametrize("approval", ["never", GranularApproval(ApprovalKinds(False, True, True))])
async def test_a_policy_that_forbids_asking_refuses(new_thread, approval, work):
    thread = new_thread(approval=approval)
    assert "Refused" in await thread.tool("escalate touch made")
    assert not thread.asked and not (work / "made").exists()
