"""What the commands print, and what they refuse."""

import json
import os
import pty
import signal
import subprocess
import uuid

import pytest

from senpid import __version__
from senpid_cli.main import COMMANDS
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("words", "value"),
    [
        (["--listen", "ws://localhost:80"], "'ws://localhost:80'"),
        (["--listen", "ws://0.0.0.0:80", "--ws-auth", "off"], "'ws://0.0.0.0:80'"),
        (["-n", "../x"], "'../x'"),
        (["--idle-timeout", "10"], "'10'"),
        (["--backend", "vim"], "'vim'"),
        ([], "line 2"),
    ],
)
def test_a_bad_value_is_one_line_and_starts_nothing(senpid, words, value):
    if not words:
        senpid.configure("[model]\nname = \n")
    failed = senpid.run("start", "--json", *words, check=False)
    [line] = failed.stderr.splitlines()
    assert failed.returncode in (2, 78) and value in line and value in json.loads(failed.stdout)["message"]
    assert not senpid.instance.folder.exists() and senpid.processes() == []


def test_version_help_and_usage_errors(senpid):
    assert senpid.run("--version").stdout == f"senpid {__version__}\n"
    for name, (_, summary) in COMMANDS.items():
        shown = " ".join(senpid.run(name, "--help").stdout.split())
        assert "Example" in shown and summary in shown, name
    mistake = senpid.run("status", "--json", "--loud", check=False)
    assert mistake.returncode == 2 and "--loud" in json.loads(mistake.stdout)["message"]
    for words in (["url"], ["sleep"], ["call", "x"], ["threads"]):
        absent = senpid.run(*words, check=False)
        assert (absent.returncode, absent.stdout) == (3, "") and "senpid start" in absent.stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_is_for_terminals_only(senpid, no_color, coloured):
    ours, theirs = pty.openpty()
    senpid.spawn("status", stdout=theirs, stderr=theirs, env={"NO_COLOR": no_color}).wait()
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"not running" in shown and (b"\x1b[" in shown) == coloured
    assert "\x1b" not in senpid.run("status", check=False).stdout


def test_config_show_gives_sources_and_paths_and_no_secret(senpid):
    rules = '[permissions]\nrules = [{ command = "git commit" }]\n'
    senpid.configure(rules + '[instances.default]\nidle_timeout = "1h"\nenv = { KEY = "hunter2" }')
    senpid.start_stand_in("--hang-timeout", "90s")
    shown = json.loads(senpid.run("config", "show", "--json").stdout)
    assert [shown["settings"][f"{name}_timeout"] for name in ("idle", "hang", "start")] == [
        {"value": "1h", "source": "config"},
        {"value": "90s", "source": "flag"},
        {"value": "2m", "source": "default"},
    ]
    assert shown["settings"]["permissions.rules"]["value"][0]["command"] == "git commit"
    assert shown["settings"]["permissions.sandbox_mode"] == {"value": "workspace-write", "source": "default"}
    assert shown["paths"]["token"] == senpid.run("token", "path").stdout.strip()
    assert "hunter2" not in json.dumps(shown) + senpid.run("config", "show").stdout


def test_logs_follow_the_backend_without_its_control_characters(senpid):
    senpid.start_stand_in()
    with senpid.spawn("logs", "-f") as follower:
        assert "starting as pid" in follower.stdout.readline()
        senpid.run("call", "shout", json.dumps({"text": "\x1b[31mred\x1b[0m \x1b]0;title\x07"}))
        assert next(line for line in follower.stdout if "red" in line).endswith("backend: red \\x1b]0;title\\x07\n")
        follower.send_signal(signal.SIGINT)
        assert follower.wait() == 0


def test_ask_streams_continues_a_thread_and_threads_lists_it(daemon):
    first = daemon.run("ask", "stream", "3")
    thread = first.stderr.splitlines()[0].removeprefix("thread: ")
    assert first.stdout == "0 1 2 \n"
    assert daemon.json("ask", "--thread", thread, "recall")["text"] == "stream 3"
    assert [(found["id"], found["cwd"]) for found in daemon.json("threads")] == [(thread, str(daemon.project))]
    assert thread in daemon.run("threads").stdout
    assert "senpid threads" in daemon.run("ask", "--thread", str(uuid.uuid4()), "hi", check=False).stderr
    failed = daemon.run("ask", "fail 400", check=False)
    assert failed.returncode == 1 and "error:" in failed.stderr


def test_model_output_cannot_drive_the_terminal(daemon):
    shown = daemon.run("ask", "say \x1b]52;c;x\x07\x1b[2J\rdone").stdout + daemon.run("threads").stdout
    assert "done" in shown and not {"\x1b", "\x07", "\r"} & set(shown)


def test_ask_gives_its_thread_the_callers_tools(daemon):
    environment = {"VIRTUAL_ENV": "/opt/project-env", "PATH": f"/opt/project-env/bin:{os.defpath}"}
    assert "env=/opt/project-env" in daemon.run("ask", "run echo env=$VIRTUAL_ENV", env=environment).stdout
    assert "project-env" not in daemon.run("ask", "run echo env=$VIRTUAL_ENV", env={"VIRTUAL_ENV": ""}).stdout


def test_ask_starts_the_daemon_and_declines_without_a_terminal(senpid, model):
    asked = senpid.use("builtin", model).run("ask", f"escalate touch {senpid.folder}/outside")
    assert "declined without asking" in asked.stderr and not (senpid.folder / "outside").exists()


def test_ask_with_no_model_says_what_to_set(senpid):
    failed = senpid.run("ask", "hi", check=False)
    assert failed.returncode == 1 and f"{senpid.instance.config_file}" in failed.stderr and "base_url" in failed.stderr


def test_ctrl_c_interrupts_the_turn_of_ask(daemon):
    with daemon.spawn("ask", "-", stdin=subprocess.PIPE) as ask:
        ask.stdin.write("hold for ever")
        ask.stdin.close()
        assert ask.stdout.read(4) == "held"
        ask.send_signal(signal.SIGINT)
        assert ask.wait() == 130 and "interrupted" in ask.stderr.read()
    wait_until(lambda: daemon.status()["active_turns"] == 0)


def test_call_reports_bad_json_and_error_replies(codex_daemon):
    assert "not JSON" in codex_daemon.run("call", "thread/list", "{limit: 1}", check=False).stderr
    refused = codex_daemon.json("call", "thread/read", '{"threadId": 5}', check=False)
    assert refused["status"] == "error" and refused["error"]["code"] == -32600
