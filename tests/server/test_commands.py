"""The user's own commands, background terminals, and a client's environment."""

import json
import os

import pytest

from tests.agent.harness import plant, running
from tests.server.conftest import MCP_SERVER
from tests.support.model import steps, text_of
from tests.support.peer import text_input
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def test_a_users_command_has_no_sandbox_and_the_model_learns_of_it(site, model, peer):
    thread = await peer.start_thread(sandbox="read-only")
    about = {"threadId": thread}
    await peer.call("thread/shellCommand", about | {"command": "touch made; echo alone; exit 2"})
    await peer.event("turn/completed")
    ((item,),) = (turn["items"] for turn in await peer.history(thread))
    assert (item["source"], item["exitCode"], item["aggregatedOutput"]) == ("userShell", 2, "alone\n")
    assert (site.project / "made").exists() and not model.requests

    # During a turn it must not come between a call and its result.
    since = len(peer.frames)
    turn = await peer.start_turn(thread, "run echo up; until [ -e go ]; do sleep 0.02; done")
    await peer.event("item/commandExecution/outputDelta", since)
    await peer.call("thread/shellCommand", about | {"command": "echo beside"})
    await peer.frame(lambda frame: frame.get("params", {}).get("item", {}).get("aggregatedOutput") == "beside\n")
    (site.project / "go").touch()
    await peer.ending(turn)
    first, _, result, _, note = model.requests[-1]["input"]
    assert "alone" in text_of(first["content"]) and result["output"] == "up\n" and "beside" in text_of(note["content"])

    since = len(peer.frames)
    await peer.call("thread/shellCommand", about | {"command": "until [ -e end ]; do sleep 0.02; done"})
    turn = (await peer.event("turn/started", since))["params"]["turn"]["id"]
    await peer.call("turn/steer", about | {"expectedTurnId": turn, "input": text_input("say after")})
    (site.project / "end").touch()
    await peer.ending(turn)
    assert peer.answer_of(turn) == "after"

    turn = await peer.start_turn(thread, "hold a")
    await peer.call("thread/shellCommand", about | {"command": f"tail -f {site.project}/go"})
    await until(lambda: running(f"{site.project}/go"))
    await peer.call("turn/interrupt", about | {"turnId": turn})
    assert not running(f"{site.project}/go")


async def test_background_terminals_outlive_their_turn_but_not_the_server(site, server, peer):
    thread, log = await peer.start_thread(), plant(site.project / "log", "")
    about = {"threadId": thread}
    since, turn = len(peer.frames), await peer.start_turn(thread, steps(*[f"run tail -f {log} & :"] * 2, "hold a"))
    await peer.event("item/agentMessage/delta", since)
    await peer.call("turn/interrupt", about | {"turnId": turn})
    first, second = (await peer.call("thread/backgroundTerminals/list", about))["data"]
    assert (first["command"], first["cwd"]) == (f"tail -f {log} & :", str(site.project))
    log.write_text("late\n")
    for each in (first, second):
        await peer.event("item/commandExecution/outputDelta", itemId=each["itemId"], turnId=turn, delta="late\n")

    async def commands(reader):
        items = (await reader.history(thread))[0]["items"]
        return [(item["status"], item["aggregatedOutput"]) for item in items if "command" in item]

    assert await commands(peer) == [("inProgress", "late\n")] * 2
    stop = about | {"processId": first["processId"]}
    stopped = [(await peer.call("thread/backgroundTerminals/terminate", stop))["terminated"] for _ in range(2)]
    assert stopped == [True, False] and peer.events("item/completed")[-1]["item"]["id"] == first["itemId"]
    assert (await peer.call("thread/backgroundTerminals/list", about))["data"] == [second]
    await server.kill()
    await until(lambda: not running(str(log)))
    assert await commands(await (await site.start()).connect()) == [("failed", "late\n")] * 2


async def test_exec_runs_one_program_in_the_sandbox(site, server, peer, private_home):
    key = plant(private_home / ".ssh/id_ed25519", "planted")

    async def run(script, **params):
        done = await peer.call("command/exec", {"command": ["sh", "-c", script]} | params)
        return done["exitCode"], done["stdout"], done["stderr"]

    assert await run("touch made; echo $A$HOME; echo b >&2; exit 3", env={"A": "a", "HOME": None}) == (3, "a\n", "b\n")
    assert (await run(f"cat {key} || touch ../outside"))[:2] == (1, "")
    assert (await run("rm made", sandboxPolicy={"type": "readOnly"}))[0] == 1
    assert await run(f"cat {key}", permissionProfile=":danger-full-access", outputBytesCap=5) == (0, "plant", "")
    assert await run("sleep 600", timeoutMs=50) == (124, "", "")
    assert "tty" in (await peer.refused("command/exec", {"command": ["sh"], "tty": True}))["message"]

    other, made = await server.connect(), f"{site.project}/made"
    await other.request("command/exec", {"command": ["tail", "-f", made], "disableTimeout": True})
    await until(lambda: running(made))
    await other.close()
    await until(lambda: not running(made))


async def test_a_clients_environment_is_its_threads_alone_and_is_never_written(site, model):
    site.configure('api_key_env = "MODEL_AUTH"\n' + MCP_SERVER + 'env_vars = ["NOTES"]\n')
    server = await site.start(MODEL_AUTH="server-key", WHO="server", SENPID_TREE="ours")
    peer = await server.connect()

    def shell(who):
        secrets = dict.fromkeys(("UNSHOWN", "A_TOKEN", "MODEL_AUTH", "SENPID_TREE"), "planted-secret")
        return {"senpidEnvironment": {"PATH": os.defpath, "WHO": who, "NOTES": who} | secrets}

    async def who(thread):
        answer = await peer.turn(thread, "run echo $WHO,$A_TOKEN$MODEL_AUTH,$SENPID_TREE")
        return answer.removeprefix("ran: ").removesuffix(",,ours\n")

    async def fork(thread, **params):
        return (await peer.call("thread/fork", {"threadId": thread} | params))["thread"]["id"]

    thread, other = await peer.start_thread(**shell("first")), await peer.start_thread()
    assert [await who(thread), await who(other), await who(await fork(thread))] == ["first", "server", "first"]
    assert await who(await fork(thread, **shell("forked"))) == "forked"
    await peer.call("thread/resume", {"threadId": thread})
    assert await who(thread) == "first"
    await peer.call("thread/resume", {"threadId": thread} | shell("second"))
    assert await who(thread) == "second"
    assert json.loads((await peer.turn(thread, "call mcp__t__env")).removeprefix("ran: "))["NOTES"] == "second"
    narrow = {"shell_environment_policy.exclude": ["WHO"]}
    assert await who(await peer.start_thread(config=narrow, **shell("third"))) == ""
    assert (await peer.call("command/exec", {"command": ["printenv", "WHO"]} | shell("exec")))["stdout"] == "exec\n"
    await peer.refused("thread/start", {"senpidEnvironment": {"A": "planted-secret\0"}})
    assert {headers["Authorization"] for headers in model.headers} == {"Bearer server-key"}

    server.process.terminate()
    written = [(await server.process.communicate())[1], json.dumps([peer.frames, model.requests]).encode()]
    written += [path.read_bytes() for path in site.folder.rglob("*") if path.is_file()]
    assert not any(b"planted-secret" in data for data in written)
