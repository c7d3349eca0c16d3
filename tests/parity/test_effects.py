"""The ways in which Codex through senpid is known to differ. If one goes away, so must its line in the docs."""

import asyncio

import pytest

from tests.parity.scenarios import COMMAND_APPROVAL, decide, new_thread, shared_thread
from tests.parity.stage import play
from tests.parity.targets import DIRECT, RELAYED, SLEEPING, serve
from tests.support.codex import CODEX
from tests.support.model import steps


def frames_of(scenario, target, role):
    with serve(target, CODEX) as server:
        return asyncio.run(play(scenario, server)).actors[role].frames


@pytest.mark.parametrize(("target", "approvals"), [(DIRECT, 1), (SLEEPING, 2)])
def test_accept_for_session_ends_with_the_backend(target, approvals):
    async def twice(stage):
        alice, _, _, thread = await shared_thread(stage, sandbox="read-only", approvalPolicy="on-request")
        script = steps("escalate touch made", "say done")
        for _ in range(approvals):
            await stage.prompt(alice, thread, script, COMMAND_APPROVAL, busy=True)
            await decide(stage, alice, COMMAND_APPROVAL, "acceptForSession")
        if approvals == 1:
            await stage.prompt(alice, thread, script)

    methods = [frame.get("method") for frame in frames_of(twice, target, "alice")]
    assert (methods.count("turn/completed"), methods.count(COMMAND_APPROVAL)) == (3, approvals)


@pytest.mark.parametrize("target", [DIRECT, RELAYED])
def test_senpid_lets_a_new_thread_be_resumed_and_answers_an_unparsable_frame(target):
    async def early(stage):
        alice, bob, _ = await stage.join("alice", "bob", "carol")
        thread = await new_thread(stage, alice)
        await bob.send("{")
        await stage.ask(bob, "thread/resume", {"threadId": thread})

    errors = [frame["error"] for frame in frames_of(early, target, "bob") if "error" in frame]
    if target == DIRECT:
        assert [error["message"].startswith("no rollout found") for error in errors] == [True]
    else:
        assert [error["code"] for error in errors] == [-32700]
