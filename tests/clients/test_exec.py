"""`ask --events` and `senpid-codex exec`, against `codex exec` and Codex's TypeScript SDK."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from tests.jobs.helpers import MCP_SERVER, events_of, git, mcp_call, read_until
from tests.support.codex import CODEX
from tests.support.daemon import SENPID, Command
from tests.support.model import Verbatim, call, steps
from tests.support.pages import examples, run_shell
from tests.support.waiting import wait_until

SHELL_EXAMPLE, SDK_EXAMPLE = examples("clients.md")["Scripts and the TypeScript SDK"]
SENPID_CODEX = f"{SENPID}-codex"
PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
SDK = "@openai/codex-sdk@0.169.0"
ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@pytest.fixture(scope="session")
def sdk_modules():
    """Installed once for the virtualenv, without the Codex binary that it would bring."""
    if not (shutil.which("npm") and shutil.which("node")):
        pytest.skip("needs npm")
    folder = Path(sys.prefix, "npm", SDK.rpartition("/")[2])
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "lock"):
        if not (folder / "done").exists():
            quiet = ("--omit=optional", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
            subprocess.run(["npm", "install", *quiet, "--cache", folder / "cache", "--prefix", folder, SDK], check=True)
            (folder / "done").touch()
    return folder / "node_modules"


def run(senpid, *argv, stdin=""):
    return subprocess.run(argv, env=senpid.env, cwd=senpid.project, input=stdin, capture_output=True, text=True)


def web_search():
    """A reply in which the model's server has searched the web."""
    item = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "q"}}
    events = [{"type": f"response.output_item.{stage}", "item": item} for stage in ("added", "done")]
    events.append({"type": "response.completed", "response": {"id": "r"}})
    return Verbatim(tuple(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events))


def test_events_match_those_of_codex_exec(senpid, model):
    senpid.use("codex", model, "[tools.update_plan]\nenabled = true\n").start()
    git(senpid.project, "init")
    plans = [call("update_plan", plan=[{"step": "look", "status": status}]) for status in ("pending", "completed")]
    tools = (
        mcp_call(senpid, "echo", text="x"),
        mcp_call(senpid, "fail"),
        call("multi_agent_v1.wait_agent", targets=["0" * 32]),
    )
    work = steps("run sleep 0.2; echo \u00e9; exit 3", "write a.txt hello", *plans, *tools, "think hard")

    server = [word for line in MCP_SERVER.splitlines()[1:] for word in ("-c", f"mcp_servers.t.{line}")]

    def events(*program, resume):
        (senpid.project / "a.txt").unlink(missing_ok=True)
        done = [run(senpid, *program, *server, work), run(senpid, *program, "fail 400")]
        model.inject(web_search())
        done.append(run(senpid, *program, resume, events_of(done[1].stdout)[0]["thread_id"], "say again"))
        return [(each.returncode, events_of(ID.sub("ID", each.stdout))) for each in done]

    theirs = events(CODEX, "exec", "--json", resume="resume")
    kinds = {event["item"]["type"] for _, turn in theirs for event in turn if "item" in event}
    assert kinds >= {"command_execution", "file_change", "todo_list", "mcp_tool_call", "collab_tool_call", "web_search"}
    assert events(SENPID, "ask", "--events", resume="--thread") == theirs


def test_the_typescript_sdk_runs_two_turns_of_one_thread(sdk_modules, daemon, model):
    (daemon.project / "node_modules").symlink_to(sdk_modules)
    (daemon.project / "example.mjs").write_text(SDK_EXAMPLE)
    done = run(daemon, "node", "example.mjs")
    [thread] = daemon.json("threads")
    assert done.stdout == f"hello\nsay hello {thread['id']}\n", done.stderr
    assert [request["reasoning"]["effort"] for request in model.requests] == ["high", "high"]


def test_exec_as_scripts_use_it(daemon, model, scratch):
    assert "--skip-git-repo-check" in run(daemon, SENPID_CODEX, "exec", "say hi").stderr
    first, *second = run_shell(SHELL_EXAMPLE, env=daemon.env, cwd=daemon.project).splitlines()
    assert first == "done" and json.loads(second[-2])["item"]["text"] == "more"

    git(daemon.project, "init")
    (extra := scratch / "extra").mkdir()
    script = steps(f"run touch here {extra}/added {scratch}/outside", f"escalate touch {scratch}/outside", "say last")
    options = ("-s", "workspace-write", "--add-dir", "../extra", "-o", "answer", "--ephemeral")
    done = run(daemon, SENPID_CODEX, "-c", 'approval_policy="on-request"', "exec", *options, stdin=script)
    assert (done.stdout, (daemon.project / "answer").read_text()) == ("last\n", "last") and "asks" not in done.stderr
    assert [path.exists() for path in (daemon.project / "here", extra / "added", scratch / "outside")] == [1, 1, 0]
    assert len(daemon.json("threads")) == 1

    # The SDK aborts a turn with SIGTERM.
    with Command([SENPID_CODEX, "exec", "--json", "hold on"], env=daemon.env, cwd=daemon.project, **PIPES) as aborted:
        read_until(aborted.stdout, "turn.started")
        aborted.send_signal(signal.SIGTERM)
        assert aborted.wait() == 130
    wait_until(lambda: not daemon.status()["active_turns"])


def test_exec_is_read_only_by_default_as_in_codex(senpid, model):
    done = run(senpid.use("builtin", model), SENPID_CODEX, "exec", "--skip-git-repo-check", "run touch a")
    assert "Read-only" in done.stdout and not (senpid.project / "a").exists()
