"""Claude's adapter and opencode, as people use them. CI installs only the first."""

import contextlib
import json
import os

import pytest

from tests.acp.helpers import agents, items
from tests.acp.real_agents import obstacle, real_agent, shell_call
from tests.jobs.helpers import git
from tests.support.codex import CODEX, make_codex_home
from tests.support.daemon import SENPID, is_alive
from tests.support.model import call, steps
from tests.support.pages import examples, run_shell
from tests.support.peer import Peer
from tests.support.terminal import Terminal, needs_terminal
from tests.support.waiting import wait_until

# Each user has allowed one command and forbidden another.
OWN_RULES = {
    "claude": (".claude/settings.json", {"permissions": {"allow": ["Bash(mkdir:*)"], "deny": ["Bash(rm:*)"]}}),
    "opencode": (".config/opencode/opencode.json", {"permission": {"bash": {"mkdir *": "allow", "rm *": "deny"}}}),
}


@pytest.fixture(params=OWN_RULES)
def kind(request, senpid):
    if reason := obstacle(request.param):
        pytest.skip(reason)
    name, rules = OWN_RULES[request.param]
    (senpid.folder / "home" / name).parent.mkdir(parents=True)
    (senpid.folder / "home" / name).write_text(json.dumps(rules))
    with real_agent(request.param, senpid):
        senpid.start("--backend", request.param)
        yield request.param


def write(kind, path, text):
    if kind == "claude":
        return call("Write", file_path=str(path), content=text)
    return call("write", filePath=str(path), content=text)


def sleep(senpid):
    wait_until(lambda: not senpid.status()["awake_because"])
    senpid.run("sleep")
    assert not [each for each in senpid.processes() if "SENPID_COMMAND" in each.environ()]


@needs_terminal
def test_from_codexs_terminal_ui(senpid, model, kind):
    env = senpid.env | make_codex_home(senpid.folder / "codex", model.port) | {"TERM": "xterm-256color"}
    argv = [CODEX, "--no-alt-screen", "--remote", senpid.url, "-a", "on-request", "-s", "workspace-write"]
    with Terminal(senpid.folder, argv, cwd=senpid.project, env=env) as ui:
        wait_until(lambda: any(client["threads"] for client in senpid.status()["connections"]))
        ui.wait_for("default")
        sleep(senpid)  # before the thread has a turn
        ui.submit(shell_call(kind, "touch made; echo $((6*7))-approved"))
        ui.wait_for("Yes, proceed")
        assert "$ touch made; echo" in ui.screen() and not (senpid.project / "made").exists()
        ui.press("y")
        ui.wait_for("ran: 42-approved")

        sleep(senpid)
        ui.submit("recall after sleep")
        ui.wait_for("• call ")
        assert ui.screen().count("ran: 42-approved") == 1

        wait_until(lambda: not senpid.status()["awake_because"])
        ui.submit("hold for ever")
        wait_until(lambda: "held" in senpid.run("show", "last").stdout)
        [agent] = agents(senpid)
        family = [each.pid for each in agent.children(recursive=True)]
        agent.kill()
        ui.wait_for("killed by SIGKILL")
        wait_until(lambda: not any(map(is_alive, family)))
        ui.submit("recall after the kill")
        ui.wait_for("| recall after sleep")


@pytest.mark.anyio
async def test_jobs_and_rights(senpid, kind):
    project = senpid.project
    work = steps(
        shell_call(kind, "mkdir allowed"), shell_call(kind, "rm -r allowed"), write(kind, project / "a", "new\n")
    )
    thread = senpid.run("ask", "--detach", work).stdout.strip()
    [asked] = wait_until(lambda: senpid.json("approvals"))
    assert f"add: {project}/a\n  +new" in asked["text"] and not (project / "a").exists()
    senpid.run("approve", "--for-session", asked["id"])
    senpid.run("wait", thread)
    assert (project / "a").read_text() == "new\n" and (project / "allowed").exists()

    senpid.kind = "builtin"  # so that its frames are checked against Codex's schema
    async with senpid.peer() as peer:
        # With these rights everything would be allowed, but for plan mode.
        planning = await peer.start_thread(cwd=str(project), sandbox="danger-full-access", approvalPolicy="never")
        await peer.turn(planning, "say planning", collaborationMode={"mode": "plan", "settings": {"model": "default"}})
        await senpid.arun("sleep")
        await peer.turn(planning, write(kind, project / "b", "no"))
        assert not (project / "b").exists()
        default = {"mode": "default", "settings": {"model": "default"}}
        await peer.turn(planning, write(kind, project / "b", "yes"), collaborationMode=default)
        assert (project / "b").read_text() == "yes"

        await peer.turn(planning, shell_call(kind, "mkdir c"), sandboxPolicy={"type": "readOnly"})
        assert not (project / "c").exists()  # though the user's rule allows it
        assert await peer.turn(planning, "/tmp is full\n\nsay no command") == "no command"


@pytest.mark.anyio
async def test_claude_from_the_manual_to_a_wrong_key(senpid):
    if reason := obstacle("claude"):
        pytest.skip(reason)
    git(senpid.project, "init", "-q")
    git(senpid.project, "commit", "-q", "--allow-empty", "-m", "Begin")
    (senpid.project / "hay").write_text("needle\n")
    with real_agent("claude", senpid):
        env = senpid.env | {"PATH": f"{senpid.env['PATH']}:{os.path.dirname(SENPID)}"}
        _, first_answer = examples("acp.md")["A first answer from Claude"]
        output = run_shell(first_answer, env=env, cwd=senpid.project)
        assert "\nhello\n" in output and "speaks ACP" in output

        async with Peer(senpid.run("url", "-n", "claude").stdout.strip()) as peer:
            thread = await peer.start_thread(cwd=str(senpid.project), sandbox="read-only", approvalPolicy="never")
            aside = call("Agent", description="Aside", prompt="say hi", isolation="worktree")
            outside = call("Grep", pattern="x", path=str(senpid.folder))
            work = steps(call("EnterWorktree", name="x"), aside, outside, call("Grep", pattern="needle"))
            assert (await peer.turn(thread, work)).endswith("hay")
            assert [item["status"] for item in items(peer, "mcpToolCall")] == ["failed"] * 3 + ["completed"]
            assert not (senpid.project / ".claude").exists()

            await peer.start_turn(thread, "fail 401")
            retry = (await peer.event("error", willRetry=True))["params"]["error"]
            assert "HTTP 401" in retry["additionalDetails"] and "ANTHROPIC_API_KEY" in retry["additionalDetails"]


@needs_terminal
def test_top_shows_codex_and_each_agent_together(senpid, model):
    kinds = [kind for kind in OWN_RULES if not obstacle(kind)]
    if not kinds:
        pytest.skip(obstacle("claude"))
    senpid.use("codex", model).run("ask", "--detach", "--title", "of-codex", "hold on")
    with contextlib.ExitStack() as stack:
        for kind in kinds:
            stack.enter_context(real_agent(kind, senpid))
            senpid.start("-n", kind, "--backend", kind)
            senpid.run("ask", "-n", kind, "--detach", "--title", f"of-{kind}", shell_call(kind, f"touch {kind}"))
            wait_until(lambda kind=kind: senpid.json("approvals", "-n", kind), 90)  # opencode's first start is slow
        top = stack.enter_context(Terminal(senpid.folder, [SENPID, "top"], cwd=senpid.project, env=senpid.env))

        def shows(*words):
            return any(set(words) <= set(line.split()) for line in top.visible().splitlines())

        wait_until(lambda: shows("working", "of-codex", "default"))
        for kind in kinds:
            wait_until(lambda kind=kind: shows("waiting", f"of-{kind}", kind))
        top.press("/", f"of-{kinds[0]}", "Enter")
        wait_until(lambda: not shows("of-codex"))
        top.press("a")
        top.wait_for("Allow it?")
        top.press("y")
        wait_until((senpid.project / kinds[0]).exists)
