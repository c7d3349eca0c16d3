"""docs/guide.md, followed from top to bottom with the very commands on that page."""

import os
import re
import shlex
import sys

from tests.jobs.helpers import git
from tests.support import model as scripted
from tests.support.codex import CODEX, make_codex_home
from tests.support.installs import build_wheel
from tests.support.pages import examples
from tests.support.terminal import Terminal
from tests.support.waiting import wait_until

NEXT_VERSION = "99.0.0"
SCRIPTS = {
    "Bring CHANGELOG.md up to date": scripted.steps(
        "run echo news >> CHANGELOG.md", "escalate git commit -am 'Update the changelog'", "say It is committed."
    ),
    "What did you leave out?": "say Nothing.",
}


def teach_the_model(monkeypatch):
    """Have it take the guide's prompts for those scripts."""
    usual = scripted.script_of

    def script_of(item):
        text = scripted.text_of(item.get("content")) if item.get("role") == "user" else ""
        return next((script for prompt, script in SCRIPTS.items() if prompt in text), usual(item))

    monkeypatch.setattr(scripted, "script_of", script_of)


def equip(user, venv, model):
    """Give the user a repository, Codex, the senpid in `venv`, and stand-ins for pipx and the desktop."""
    (user.project / "CHANGELOG.md").write_text("old\n")
    (user.user_home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.org\n")
    for words in (("init",), ("add", "."), ("commit", "-m", "Start")):
        git(user.project, *words)
    trust = f'[projects."{user.project}"]\ntrust_level = "trusted"\n'
    user.env |= make_codex_home(user.folder / "codex", model.port, trust)

    (tools := user.folder / "tools").mkdir()
    (tools / "codex").symlink_to(CODEX)
    [packages] = venv.glob("lib/*/site-packages")
    unpack = [sys.executable, "-m", "zipfile", "-e", build_wheel(user.folder, NEXT_VERSION), packages]
    stand_ins = {
        "pipx": f'[ "$*" = "upgrade senpid" ] && {shlex.join(map(str, unpack))}',
        "notify-send": f"cat >> {user.folder}/told",
    }
    for name, script in stand_ins.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    user.env["PATH"] = os.pathsep.join([str(venv / "bin"), str(tools), user.env["PATH"]])


def follow(user):
    """The instance must be running, as the README leaves it."""
    page, told = examples("guide.md"), user.folder / "told"

    def in_a_terminal(script):
        return Terminal(user.folder, ["sh", "-ec", script], cwd=user.project, env=user.env)

    attach, codex = page.pop("Attach")
    user.shell(attach)
    with in_a_terminal(codex) as ui:
        if user.kind == "builtin":  # which keeps its own list of trusted projects
            ui.wait_for("Trust and continue")
            wait_until(lambda: "mock-model" in ui.screen() or ui.press("Enter"))  # it drops keys while it starts
        ui.wait_for("mock-model")
        ui.submit("run echo $((6*7))-in-$PWD")
        ui.wait_for(f"42-in-{user.project}")
        assert user.json("wait", "last")["status"] == "completed"

    setting, reload = page.pop("Get told")
    with user.instance.config_file.open("a") as config:
        config.write(setting)
    user.shell(reload)

    ask, top = page.pop("Leave a job")
    started = user.shell("exec 2>&1\n" + ask)
    wait_until(lambda: told.exists() and '"needs_input"' in told.read_text())
    with in_a_terminal(top) as screen:
        screen.wait_for("Update the changelog")
        screen.press("q")
        screen.wait_for("exited 0")

    approvals, shown, approve = page.pop("Approve")
    inbox = user.shell(approvals)
    assert shown.splitlines()[1] in inbox and "Update the changelog" in inbox
    user.shell(approve.replace(shown.split()[0], inbox.split()[0]))

    read, merge = page.pop("Read")
    assert re.match(r"It is committed\.\n.*echo news.*git commit", user.shell(read), re.S)
    wait_until(lambda: '"completed"' in told.read_text())
    branch = re.compile(r"senpid/changelog-\w+")
    assert user.shell(branch.sub(branch.search(started)[0], merge)).startswith("Nothing.\n")
    assert (user.project / "CHANGELOG.md").read_text() == "old\nnews\n"

    pid = user.status()["pid"]
    user.shell(*page.pop("Upgrade"))
    assert (user.status()["pid"], user.status()["version"]) == (pid, NEXT_VERSION)
    assert page == {}
