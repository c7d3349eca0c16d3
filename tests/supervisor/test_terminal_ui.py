"""Codex's own terminal UI, through senpid."""

import venv

from tests.support.codex import CODEX
from tests.support.daemon import SENPID, command_line
from tests.support.terminal import Terminal, needs_terminal
from tests.support.waiting import wait_until

pytestmark = needs_terminal
READY = "mock-model"


def codex_ui(daemon, folder, *flags, env=None):
    config = daemon.folder / "codex" / "config.toml"
    config.write_text(f'{config.read_text()}\n[projects."{folder}"]\ntrust_level = "trusted"\n')
    argv = [CODEX, "--no-alt-screen", "--remote", daemon.run("url").stdout.strip(), *flags]
    return Terminal(daemon.folder, argv, cwd=folder, env=daemon.env | (env or {}))


def rest(daemon):
    wait_until(lambda: not daemon.status()["awake_because"])


def test_the_ui_keeps_its_thread_through_sleep_crash_and_reload(codex_daemon):
    with codex_ui(codex_daemon, codex_daemon.project, "-a", "on-request", "-s", "read-only") as ui:
        ui.wait_for(READY)
        wait_until(lambda: any(client["threads"] for client in codex_daemon.status()["connections"]))
        codex_daemon.run("sleep")  # before its thread has a turn
        ui.submit("escalate echo $((6*7))-approved")
        ui.wait_for("Yes, proceed")
        ui.press("y")
        ui.wait_for("42-approved", 2)
        rest(codex_daemon)

        codex_daemon.run("sleep")
        assert not [process for process in codex_daemon.processes() if "app-server" in command_line(process)]
        ui.submit("recall after sleep")
        ui.wait_for("• escalate echo")
        rest(codex_daemon)

        ui.submit("hold for ever")
        wait_until(lambda: any("hold for ever" in str(request) for request in codex_daemon.model.requests))
        codex_daemon.kill_backend()
        ui.wait_for("killed by SIGKILL")
        ui.submit("recall after crash")
        ui.wait_for("| recall after sleep | hold for ever")
        rest(codex_daemon)

        codex_daemon.run("reload")
        ui.submit("recall after reload")
        ui.wait_for("| recall after crash")
        assert "exited" not in ui.screen().splitlines()[-1] and codex_daemon.status()["clients"] == 1


def test_each_project_gets_its_own_folder_and_not_the_others_environment(senpid, model):
    senpid.use("codex", model)
    shells = {}
    for name in ("apples", "pears"):
        venv.create(senpid.folder / name / ".venv", symlinks=True)
        shells[name] = {
            "VIRTUAL_ENV": f"{senpid.folder}/{name}/.venv",
            "PATH": f"{senpid.folder}/{name}/.venv/bin:{senpid.env['PATH']}",
            "FRUIT": name,
        }
    senpid.start(env=shells["apples"], cwd=senpid.folder / "apples")
    for name, other in (("apples", "pears"), ("pears", "apples")):
        with codex_ui(senpid, senpid.folder / name, env=shells[name]) as ui:
            ui.wait_for(READY)
            ui.submit("run env > env.tmp; mv env.tmp env.txt")
            wait_until((seen := senpid.folder / name / "env.txt").exists)
        assert "PATH=" in seen.read_text() and other not in seen.read_text()


def test_ask_asks_for_approval_at_the_terminal(senpid, model):
    senpid.use("builtin", model).start()
    for key, outcome in (("y", "42-ran"), ("n", "declined")):
        argv = [SENPID, "ask", "escalate echo $((6*7))-ran"]
        with Terminal(senpid.folder, argv, cwd=senpid.project, env=senpid.env) as terminal:
            terminal.wait_for("[y/N]")
            terminal.press(key, "Enter")
            terminal.wait_for("exited 0")
            assert outcome in terminal.screen() and ("42-ran" in terminal.screen()) == (key == "y")
