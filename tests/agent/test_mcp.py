"""MCP servers, as real processes and over real HTTP."""

import json
import os
import re
import sys

import psutil
import pytest

from senpid.agent.host import TurnFailure
from senpid.agent.items import McpToolCall
from senpid.agent.mcp import leniency
from senpid.agent.mcp import server as mcp_server
from senpid.instance.agent_config import McpServerConfig
from senpid.instance.config import parse_config
from tests.agent.harness import interrupt, running, stdio
from tests.support import mcp_server as test_server
from tests.support.model import Refuse, call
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
        "from mcp.server.mcpserver import Context, MCPServer\nserver = MCPServer('sdk')\n"
        "@server.tool()\ndef add(a: int, b: int) -> int: return a + b\n"
        "@server.tool()\nasync def grow(ctx: Context) -> str:\n"
        "  server.add_tool(lambda: 1, 'grown'); await ctx.notify_tools_changed(); return 'ok'\n"
        "@server.resource('note://one')\ndef note() -> str: return 'x'\nserver.run()"
    )
    thread = new_thread(mcp={"sdk": McpServerConfig(sys.executable, ("-c", code), required=True)})
    thread.decisions = ["accept", "accept"]
    assert await thread.tool(call("mcp__sdk__add", a=2, b=3)) == "5"
    (status,) = await thread.agent.mcp.status()
    assert (status.state, list(status.tools), status.resources[0]["uri"]) == (
        "connected",
        ["add", "grow"],
        "note://one",
    )
    await thread.tool("call mcp__sdk__grow")  # on the newest protocol, which tells only a client that listens
    await until(lambda: "grown" in thread.session.mcp_servers[0].tools)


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


async def test_older_servers_connect_and_an_odd_tool_costs_only_itself(new_thread, model, monkeypatch):
    monkeypatch.setattr(leniency, "DISCOVER_SECONDS", 0.2)
    servers = {"strict": stdio("--strict"), "deaf": stdio("--deaf", startup_timeout_sec=9), "odd": stdio("--odd")}
    thread = new_thread(mcp=servers)
    thread.decisions = ["accept"] * 3
    for tool in ("strict__echo", "deaf__echo", "odd__bare", "odd__typed", "odd__askew"):
        assert await thread.tool(f"call mcp__{tool}") == tool.partition("__")[2]
    assert model.requests[-1]["tools"][-1]["function"]["parameters"] == {"type": "object", "properties": {"a": {}}}


async def test_the_model_gets_all_of_a_result(new_thread, model):
    thread = new_thread(mcp={"t": stdio()})

    def text(words):
        return {"type": "text", "text": words}

    async def seen(**result):
        return await thread.tool(call("mcp__t__echo", result=result))

    assert await seen(content=[text("2 rows")], structuredContent={"rows": [1, 2]}) == '2 rows\n{"rows":[1,2]}'
    assert await seen(content=[text('{"a": 1}')], structuredContent={"a": 1}) == '{"a": 1}'
    assert await seen(structuredContent={"a": 1}) == '{"a":1}'
    assert (await seen(content=[{"type": "hologram"}, text("rest")])).endswith("cannot be read]\nrest")
    picture = [{"type": "image", "mimeType": "image/gif", "data": "R0lGODlh"}]
    assert "R0lGODlh" not in await seen(content=picture, structuredContent={"content": picture})
    assert model.requests[-1]["messages"][-1]["content"][1]["image_url"]["url"] == "data:image/gif;base64,R0lGODlh"

    model.judge = lambda body: Refuse(500, "image input is not supported") if "image_url" in str(body) else None
    await seen(content=picture)
    assert thread.items[-1].text.startswith("ran: ") and "Earlier images are left out" in thread.warnings[0]


async def test_a_schema_that_the_model_refuses_costs_only_its_tool(new_thread, model):
    def judge(body):
        names = [tool["function"]["name"] for tool in body["tools"]]
        if "mcp__t__env" in names:
            return Refuse(400, "Invalid schema for function 'mcp__t__env': array schema missing items")
        if "mcp__t__pid" in names:
            return Refuse(400, f"tools.{names.index('mcp__t__pid')}.custom.input_schema: JSON schema is invalid")
        return (
            None
            if "required" in body["tools"][-1]["function"]["parameters"]
            else Refuse(400, "Failed to parse grammar")
        )

    model.judge = judge
    thread = new_thread(mcp={"t": stdio()})
    assert await thread.tool("call mcp__t__echo") == "echo"
    assert [warning.split()[2] for warning in thread.warnings] == ["mcp__t__env", "mcp__t__pid"]
    assert len(model.requests) == 5  # three refusals, and none the second time


async def test_blocks_from_codexs_config_work(new_thread, config_file, monkeypatch):
    monkeypatch.setenv("WEB", "Bearer right")
    with test_server.serve_http("right") as url:
        text = f"""
            [mcp_servers.web]
            url = "{url}"
            env_http_headers = {{ Authorization = "WEB", X-Unset = "UNSET" }}
            startup_timeout_ms = 20_000
            supports_parallel_tool_calls = true
            required = true
            tools.echo.output_token_limit = 5
            [mcp_servers.login]
            url = "{url}"
            scopes = ["read"]
            [mcp_servers.local]
            command = "x"
            enabled = false
            env_vars = ["A", {{ name = "B", source = "local" }}]
        """
        servers = parse_config(text, config_file).mcp_servers
        thread = new_thread(mcp=servers)
        assert "characters omitted" in await thread.tool(call("mcp__web__echo", text="x" * 30))
    assert (servers["web"].startup_seconds, servers["local"].passed_variables) == (20, ("A", "B"))
    assert "bearer_token_env_var" in thread.warnings[0] and "WEB" in thread.agent.secret_variables
