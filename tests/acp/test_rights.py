"""No sandbox is reported that is not enforced, and a thread never gets wider rights than it was given."""

import pytest

from tests.acp.helpers import FULL_ACCESS, ask, ask_to_run, failure, items, refusal, script, state, update, warnings

pytestmark = pytest.mark.anyio
UNCONFINED = {"type": "dangerFullAccess"}


def collaboration(mode):
    return {"collaborationMode": {"mode": mode, "settings": {"model": "default"}}}


async def test_an_unknown_agent_is_unconfined(start):
    senpid = start(traits="stubborn")
    async with senpid.peer() as peer:
        assert "cannot make" in await refusal(peer.start_thread(sandbox="read-only"))
        assert "shell_tool" in await refusal(peer.start_thread(config={"features.shell_tool": False}))
        assert (await peer.call("thread/start", {}))["sandbox"] == UNCONFINED and not warnings(peer)
        assert (await peer.call("config/read", {}))["config"]["sandbox_mode"] == "danger-full-access"

        opened = await peer.call("thread/start", {"permissions": ":workspace", "approvalPolicy": "never"})
        assert (opened["sandbox"], opened["activePermissionProfile"]) == (UNCONFINED, None)
        assert "cannot confine" in (await peer.event("warning"))["params"]["message"]
        thread, echo = opened["thread"]["id"], {"sandboxPolicy": UNCONFINED, "approvalPolicy": opened["approvalPolicy"]}
        assert await peer.turn(thread, ask_to_run("make"), **echo) == "[reject_once]"
        assert await peer.turn(thread, ask_to_run("make"), approvalPolicy="never") == "[reject_once]"
        assert await peer.turn(thread, ask_to_run("make"), **echo | {"approvalPolicy": "never"}) == "[allow_once]"

        assert "is in mode `auto`, not `plan`" in await failure(peer, thread, "say wrong", **collaboration("plan"))
        assert "has no mode `yolo`" in await failure(
            peer, thread, "say no", permissions="yolo", **collaboration("default")
        )


async def test_a_preset_asks_by_default_and_keeps_its_mode(start):
    senpid = start(kind="claude")
    async with senpid.peer() as peer:
        thread = await peer.start_thread()
        assert (await state(peer, thread))["mode"] == "default"  # it starts in `auto`
        plan = [{"type": "content", "content": {"type": "text", "text": "1. Do it"}}]
        leave = script(
            update("tool_call", toolCallId="p", title="Approve", kind="switch_mode", content=plan),
            ask(toolCallId="p"),
            "end cancelled",
        )
        assert await peer.turn(thread, leave, **collaboration("plan")) == "[reject_once]"
        assert [item["text"] for item in items(peer, "plan")] == ["1. Do it"]
        await senpid.arun("sleep")
        assert (await state(peer, thread))["mode"] == "plan"

        assert (await state(peer, thread, **collaboration("default")))["mode"] == "default"
        assert "from mode `default` to `auto`" in await failure(peer, thread, script("mode auto", "hold"))
        narrowed = await peer.call("thread/resume", {"threadId": thread} | FULL_ACCESS | {"sandbox": "read-only"})
        assert narrowed["sandbox"] == {"type": "readOnly", "networkAccess": True}
        answer = await peer.turn(thread, script(ask_to_run("make"), "state"))
        assert answer.startswith('[reject_once]{"mode": "plan"')
