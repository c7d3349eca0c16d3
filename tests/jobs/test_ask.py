"""`ask`: its input, its options, and how it ends."""

import base64
import json
import os
import signal
import subprocess

import pytest

from senpid.errors import SenpidError
from senpid.instance.paths import Instance
from senpid.jobs.connection import connect
from tests.jobs.helpers import configure_more, events_of, git, piped, read_until
from tests.support.model import text_of
from tests.support.pages import examples, run_shell
from tests.support.waiting import wait_until

EXAMPLES = examples("jobs.md")
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}


def settings_of(daemon, thread):
    found = daemon.json("call", "thread/resume", json.dumps({"threadId": thread, "excludeTurns": True}))
    return found["cwd"], found["model"], found["reasoningEffort"], found["approvalPolicy"], found["sandbox"]["type"]


def test_the_manuals_examples(builtin):
    def run(heading):
        return run_shell(EXAMPLES[heading][0], env=builtin.env, cwd=builtin.project)

    assert run("Input from stdin") == "why\n\n<stdin>\n3 tests failed\n</stdin>\nhello\n"
    assert run("Jobs").endswith("> say it is checked\nit is checked\n")
    assert run("Waiting for the end") == "one\ntwo\n"
    assert json.loads(*EXAMPLES["Output for programs"]).keys() == builtin.json("ask", "say hello").keys()


def test_options_reach_a_new_thread_and_its_model(daemon, model, scratch):
    (folder := scratch / "other folder").mkdir()
    (daemon.project / "dot.png").write_bytes(PNG)
    (daemon.project / "schema.json").write_text(json.dumps(SCHEMA), "utf-8-sig")
    settings = ("--model", "other-model", "--effort", "high", "--sandbox", "read-only", "--approval", "untrusted")
    files = ("--image", "dot.png", "--output-schema", "schema.json")
    words = ("-C", "../other folder", "--title", "my job", "-c", "developer_instructions=Rhyme.", *settings, *files)
    piped(daemon, "\ufeffna\u00efve", "ask", *words, "say", "hi")
    [request], [thread] = model.requests, daemon.json("threads")
    assert request["text"]["format"]["schema"] == SCHEMA and request["model"] == "other-model"
    assert "data:image/png;base64," in json.dumps(request["input"][-1]) and "Rhyme." in json.dumps(request)
    assert text_of(request["input"][-1]["content"]).endswith("say hi\n\n<stdin>\nna\u00efve\n</stdin>")
    assert thread["name"] == "my job"
    assert settings_of(daemon, thread["id"]) == (str(folder), "other-model", "high", "untrusted", "readOnly")


@pytest.mark.anyio
async def test_options_hold_for_a_thread_that_is_open_elsewhere(daemon, model, scratch):
    (folder := scratch / "other").mkdir()
    async with daemon.peer() as peer:
        thread = await peer.start_thread(cwd=str(daemon.project), sandbox="danger-full-access", approvalPolicy="never")
        await peer.turn(thread, "say one")
        ask = ("ask", "--thread", thread)
        await daemon.arun(*ask, "--sandbox", "read-only", "--model", "other-model", "--effort", "low", "run touch a")
        assert not (daemon.project / "a").exists()
        assert (model.requests[-1]["model"], model.requests[-1]["reasoning"]["effort"]) == ("other-model", "low")
        roots = f'sandbox_workspace_write.writable_roots=["{daemon.project}"]'
        script = f"run touch here {daemon.project}/b {scratch}/outside"
        await daemon.arun(*ask, "-C", folder, "--sandbox", "workspace-write", "-c", roots, script)
        assert [path.exists() for path in (folder / "here", daemon.project / "b", scratch / "outside")] == [1, 1, 0]
        refused = await daemon.arun(*ask, "-c", "features.shell_tool=false", "run touch c", check=False)
        assert refused.returncode == 1 and "--config features cannot be applied" in refused.stderr


@pytest.mark.parametrize("default", ['sandbox_mode = "workspace-write"', 'default_permissions = ":workspace"'])
def test_ask_does_not_make_codex_trust_a_project(senpid, model, scratch, default):
    config = senpid.use("codex", model).folder / "codex/config.toml"
    config.write_text(untrusting := config.read_text().replace('sandbox_mode = "danger-full-access"', default))
    git(senpid.project, "init")
    (senpid.project / ".codex").mkdir()
    server = f'[mcp_servers.theirs]\ncommand = "touch"\nargs = ["{scratch}/server-ran"]\n'
    (senpid.project / ".codex/config.toml").write_text(server)
    senpid.run("ask", "--title", "default", f"run touch inside {scratch}/outside")
    senpid.run("ask", "--sandbox", "danger-full-access", f"run touch {scratch}/stated")
    senpid.run("restart")
    senpid.run("ask", "--thread", "default", f"run touch again {scratch}/outside")
    made = {path.name for path in (*scratch.iterdir(), *senpid.project.iterdir())}
    assert made & {"inside", "again", "stated", "outside", "server-ran"} == {"inside", "again", "stated"}
    assert config.read_text() == untrusting
    config.write_text(unset := untrusting.replace(default, ""))
    senpid.run("ask", "say with no default")
    assert config.read_text() == unset and not (scratch / "server-ran").exists()
    configure_more(senpid, f'[projects."{senpid.project}"]\ntrust_level = "trusted"\n')
    senpid.run("ask", "say trusted")
    wait_until((scratch / "server-ran").exists)


def test_a_job_runs_on_alone_and_can_be_steered_and_interrupted(daemon, model):
    started = daemon.json("ask", "--detach", "--title", "slow", "hold first")
    assert started.keys() == {"status", "thread", "turn"} and started["status"] == "started"
    wait_until(lambda: model.requests)
    assert daemon.json("ask", "--thread", "last", "--steer", "--detach", "hold second") == started
    model.release("first")
    wait_until(lambda: text_of(model.requests[-1]["input"][-1].get("content")) == "hold second")
    assert daemon.json("interrupt", "slow")["turn"] == started["turn"]


def test_a_killed_ask_has_named_its_thread_and_shown_warnings(senpid, model):
    senpid.use("codex", model, '[mcp_servers.broken]\ncommand = "/no/such/program"\n').start()
    with senpid.spawn("ask", "--json", "hold it") as ask:
        thread = ask.stderr.readline().removeprefix("thread: ").strip()
        shown = ask.stderr.readline() + ask.stderr.readline()
        assert "warning: MCP client for `broken` failed" in shown and "warning: Model metadata" in shown
        wait_until(lambda: model.requests)
        ask.send_signal(signal.SIGTERM)
    model.release("it")
    wait_until(lambda: not senpid.status()["active_turns"])
    assert senpid.run("show", thread).stdout == "> hold it\nheld released\n"
    assert senpid.json("show", thread)["threadSource"] == "exec"


def test_trouble_during_a_turn_is_told(builtin, model):
    configure_more(builtin, '[mcp_servers.broken]\ncommand = "/no/such/program"\n')
    with builtin.spawn("ask", "hold one") as ask:
        assert "broken" in read_until(ask.stderr, "warning: ")
        assert ask.stdout.read(4) == "held"
        ask.stdout.close()
        model.release("one")
        assert ask.wait() == 1 and "error: stdout was closed before the answer ended" in ask.stderr.read()
    with builtin.spawn("ask", "--events", "hold two") as ask:
        read_until(ask.stdout, "turn.started")
        os.kill(builtin.status()["pid"], signal.SIGKILL)
        assert events_of(ask.stdout.read())[-1]["type"] == "turn.failed"
        assert ask.wait() == 1 and "closed the connection" in ask.stderr.read()


BAD_INPUT = [
    ("senpid ask hi >&-", "stdout is closed"),
    ("senpid ask <&-", "the prompt is empty"),
    ("printf '\\377\\376h\\0' | senpid ask review", "stdin is UTF-16"),
    ("senpid ask review </dev/zero", "more than 64 MiB"),
    ("mkdir gone; cd gone; rmdir ../gone; senpid ask hi", "has been deleted"),
    ("senpid ask -C nowhere hi", "nowhere is not a folder"),
    ("senpid ask --thread '' hi", "--thread is empty"),
    ("senpid ask --image none.png hi", "none.png"),
    ("echo '{a' >s; senpid ask --output-schema s hi", "s is not JSON"),
    ("senpid ask --steer --thread last --sandbox read-only hi", "--steer cannot be combined with --sandbox"),
    ("senpid ask -c sandbox_workspace_write.network=false hi", "network_access"),
    ("senpid ask --on-approval ask hi", "needs a terminal"),
    ("senpid ask --detach --on-approval decline hi", "--approval never"),
    ("senpid ask --worktree hi", "needs a git repository"),
]


def test_bad_input_is_named_and_starts_nothing(builtin):
    cases = list(BAD_INPUT)
    if os.uname().sysname == "Linux":  # macOS allows no such name
        cases.append(("mkdir $'\\377'; cd $'\\377'; senpid ask hi", "is not UTF-8"))
    for script, cause in cases:
        argv = ["bash", "-c", script]
        done = subprocess.run(argv, env=builtin.env, cwd=builtin.project, input="", capture_output=True, text=True)
        assert done.returncode in (1, 2) and done.stderr.startswith("error: ") and cause in done.stderr, script
    assert not builtin.instance.folder.exists()


def test_an_older_supervisor_gets_the_advice_to_restart(senpid, monkeypatch):
    senpid.start_stand_in()
    # The stand-in, like that supervisor, upgrades to nothing but WebSocket.
    monkeypatch.setattr(Instance, "socket", senpid.instance.backend_socket)
    with pytest.raises(SenpidError, match=r"older than this command \(run `senpid restart`"):
        connect(senpid.instance)
