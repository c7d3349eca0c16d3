"""The config's default rights, and approval of MCP calls on the wire."""

import pytest

from tests.server.conftest import MCP_SERVER
from tests.support.model import call

pytestmark = pytest.mark.anyio

ASKS = "mcpServer/elicitation/request"
PLAN = {"mode": "plan", "settings": {"model": "mock-model"}}


async def test_an_mcp_call_is_asked_about_as_codex_asks(site):
    site.configure(MCP_SERVER)
    peer = await (await site.start()).connect()
    thread, made = await peer.start_thread(), site.project / "made"
    script = call("mcp__t__touch", path=str(made))

    async def answered(result, **params):
        made.unlink(missing_ok=True)
        since = len(peer.frames)
        turn = await peer.start_turn(thread, script, **params)
        request = await peer.event(ASKS, since)
        assert request["params"]["_meta"]["tool_params"] == {"path": str(made)} and not made.exists()
        await peer.send({"id": request["id"], "result": result})
        assert (await peer.ending(turn))["status"] == "completed"
        return made.exists()

    for result in ({"action": "decline"}, {"action": "cancel"}, {"decision": "accept"}):
        assert not await answered(result)
    assert await answered({"action": "accept", "content": None})
    assert await answered({"action": "accept", "_meta": {"persist": "session"}})
    assert await peer.turn(thread, script) == "ran: touch"
    assert not await answered({"action": "decline"}, collaborationMode=PLAN)
    free = await peer.start_thread(sandbox="danger-full-access", approvalPolicy="never")
    assert "Refused" in await peer.turn(free, script, collaborationMode=PLAN) and not made.exists()


async def test_a_thread_takes_the_configs_rights_and_follows_only_a_tighter_config(site):
    async def restart(permissions):
        for process in site.processes:
            if process.returncode is None:
                process.terminate()
                await process.wait()
        site.configure(f"[permissions]\n{permissions}")
        return await (await site.start()).connect()

    async def rights(thread):
        resumed = await peer.call("thread/resume", {"threadId": thread})
        return resumed["sandbox"], resumed["approvalPolicy"]

    wide = 'sandbox_mode = "danger-full-access"\napproval_policy = "never"\nnetwork_access = true\n'
    peer = await restart(wide + 'writable_roots = ["~/cache"]')
    assert (await peer.call("config/read"))["config"]["sandbox_mode"] == "danger-full-access"
    plain, boxed = await peer.start_thread(), await peer.start_thread(sandbox="workspace-write")
    assert await rights(plain) == ({"type": "dangerFullAccess"}, "never")
    sandbox, _ = await rights(boxed)
    assert (sandbox["writableRoots"], sandbox["networkAccess"]) == ([f"{site.env['HOME']}/cache"], True)

    narrow = (sandbox | {"writableRoots": [], "networkAccess": False}, "on-request")
    for permissions in ("", wide):
        peer = await restart(permissions)
        assert await rights(plain) == await rights(boxed) == narrow
