"""MCP servers, as real processes and over real HTTP."""

import json
import os
import re
import sys

import psutil
import pytest

from senpid.agent.host import TurnFailure
from senpid.agent.items import McpToolCall
from senpid.agent.mcp import server as mcp_server
from senpid.instance.agent_config import McpServerConfig
from tests.agent.harness import interrupt, running, stdio
from tests.support import mcp_server as test_server
from tests.support.model import call
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


def offered(model):
    names = [tool["function"]["name"] for tool in model.requests[-1]["tools"]]
    return [name for name in names if name.startswith("mcp__")]


async def test_threads_share_one_server_which_ends_with_the_agent(new_thread, model):
    first = new_thread(mcp={"t": stdio()})
    second = new_thread(agent=first.agent)
    pid = await first.tool("call mcp__t__pid")
    assert await second.tool("call mcp__t__pid") == pid
    (item,) = first.of(McpToolCall)
    assert (item.server, item.tool, item.status, item.result.content[0]["text"]) == (
        "t",
        "pid",
        "completed",
        pid,
    )
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in offered(model))
    assert await first.tool(f"call {offered(model)[-1]}") == "odd.name"
    await first.agent.close()
    assert not psutil.pid_exists(int(pid))


async def test_a_server_of_the_official_sdk(new_thread):
    code = (
        "from mcp.server.mcpserver import MCPServer\nserver = MCPServer('sdk')\n"
        "@server.tool()\ndef add(a: int, b: int) -> int: return a + b\n"
        "@server.resource('note://one')\ndef note() -> str: return 'x'\nserver.run()"
    )
    thread = new_thread(mcp={"sdk": McpServerConfig(sys.executable, ("-c", code), required=True)})
    thread.decisions = ["accept"]
    assert await thread.tool(call("mcp__sdk__add", a=2, b=3)) == "5"
    (status,) = await thread.agent.mcp.status()
    assert (status.state, list(status.tools), status.resources[0]["uri"]) == (
        "connected",
        ["add"],
        "note://one",
    )


async def test_http_with_a_bearer_token(new_thread, monkeypatch):
    with test_server.serve_http("right") as url:
        config = {"web": McpServerConfig(url=url, bearer_token_env_var="WEB_AUTH", required=True)}
        thread = new_thread(mcp=config)
        for token in ("", "wrong"):
            monkeypatch.setenv("WEB_AUTH", token)
            with pytest.raises(TurnFailure, match="MCP server web"):
                await thread.turn("hi")
        monkeypatch.setenv("WEB_AUTH", "right")
        assert await thread.tool(call("mcp__web__echo", text="hé")) == "hé"


async def test_a_server_gets_only_the_variables_meant_for_it(new_thread, monkeypatch):
    for name in ("MODEL_AUTH", "PASSED", "SENPID_TREE"):
        monkeypatch.setenv(name, "here")
    thread = new_thread(
        mcp={"t": stdio(env={"SET": "here"}, env_vars=("PASSED",))}, config={"api_key_env": "MODEL_AUTH"}
    )
    env = json.loads(await thread.tool("call mcp__t__env"))
    assert {name for name, value in env.items() if value == "here"} == {"SET", "PASSED", "SENPID_TREE"}


async def test_a_call_that_hangs_holds_up_nothing_else(new_thread):
    stuck = new_thread(mcp={"t": stdio()})
    turn = stuck.start("call mcp__t__hang")
    await until(lambda: stuck.open)
    assert await new_thread(agent=stuck.agent).tool("call mcp__t__echo") == "echo"
    await interrupt(turn)
    assert stuck.items[-1].status == "failed"


async def test_a_call_times_out(new_thread):
    assert "no result within" in await new_thread(mcp={"t": stdio(tool_timeout_sec=0.05)}).tool("call mcp__t__hang")


async def test_servers_that_do_not_start_cost_a_warning(new_thread, monkeypatch, scratch):
    monkeypatch.setattr(mcp_server, "GRACE_SECONDS", 0.05)
    servers = {
        "mute": stdio("--mute", str(scratch), required=False),
        "gone": McpServerConfig(f"{scratch}/gone"),
        "off": stdio(enabled=False),
        "good": stdio(),
    }
    thread = new_thread(mcp=servers)
    assert await thread.tool("call mcp__good__echo") == "echo"
    assert [warning.split()[2] for warning in thread.warnings] == ["mute", "gone"]
    assert [status.state for status in await thread.agent.mcp.status()] == [
        "starting",
        "failed",
        "disabled",
        "connected",
    ]
    await thread.agent.close()
    assert not running(str(scratch))


async def test_a_start_times_out(new_thread):
    with pytest.raises(TurnFailure, match="did not start within"):
        await new_thread(mcp={"t": stdio("--mute", startup_timeout_sec=0.1)}).turn("hi")


async def test_a_server_that_died_is_started_again(new_thread):
    thread = new_thread(mcp={"t": stdio()})
    pid = await thread.tool("call mcp__t__pid")
    assert await thread.tool("call mcp__t__fail") == "Error: fail"
    assert (await thread.tool("call mcp__t__exit")).startswith("Error")
    assert int(await thread.tool("call mcp__t__pid")) != int(pid)


async def test_the_list_of_tools_follows_the_server_and_the_config(new_thread, model):
    thread = new_thread(mcp={"t": stdio(enabled_tools=("grow", "grown", "echo"), disabled_tools=("echo",))})
    await thread.turn("call mcp__t__grow")
    await until(lambda: "grown" in thread.session.mcp_servers[0].tools)
    await thread.turn("hi")
    assert offered(model) == ["mcp__t__grow", "mcp__t__grown"]
    await new_thread(agent=thread.agent, disabled_mcp_servers=("t",)).turn("hi")
    assert not offered(model)


async def test_a_server_runs_in_the_project_only_if_that_is_trusted_or_asked_for(new_thread, work, state, monkeypatch):
    monkeypatch.setenv("FALLS_BACK", "server's")
    passed = ("NOTES", "FALLS_BACK", "PYTHONPATH")
    agent = new_thread(mcp={"t": stdio(env_vars=passed), "dot": stdio(cwd=".", env_vars=passed)}).agent
    shell = {"PATH": f"{work}/.venv/bin", "NOTES": "client's", "PYTHONPATH": f"{work}/src", "OTHER": "x"}

    async def place(thread, server):
        env = json.loads(await thread.tool(f"call mcp__{server}__env"))
        assert (env["NOTES"], env["FALLS_BACK"], env.get("OTHER")) == ("client's", "server's", None)
        return await thread.tool(f"call mcp__{server}__cwd"), env["PATH"], env.get("PYTHONPATH")

    wary, first, second = threads = [new_thread(agent=agent) for _ in range(3)]
    for thread in threads:
        thread.session.environment, thread.session.trusted = shell, thread is not wary
    in_project = (str(work), shell["PATH"], shell["PYTHONPATH"])
    assert await place(wary, "t") == (str(state / "empty"), os.environ["PATH"], None)
    assert await place(wary, "dot") == await place(first, "t") == in_project

    pid = int(await first.tool("call mcp__t__pid"))
    await second.turn("hi")
    await first.session.close()
    assert int(await second.tool("call mcp__t__pid")) == pid
    await second.session.close()
    assert not psutil.pid_exists(pid)
