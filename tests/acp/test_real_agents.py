"""Claude's adapter and opencode, as people use them. CI installs only the first."""

import json

import pytest

from tests.acp.helpers import agents
from tests.acp.real_agents import obstacle, real_agent, shell_call
from tests.support.codex import CODEX, make_codex_home
from tests.support.daemon import is_alive
from tests.support.model import call, steps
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
