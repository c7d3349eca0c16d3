"""Codex's terminal UI, by each route in the manual."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from senpid.service.attachment import codex_socket
from tests.support.codex import make_codex_home
from tests.support.pages import examples, run_shell
from tests.support.sshd import Sshd, needs_sshd
from tests.support.terminal import Terminal, needs_terminal
from tests.support.waiting import wait_until

EXAMPLES = examples("clients.md")
REMOTE, ATTACH = EXAMPLES["Codex's terminal UI"]


@pytest.fixture
def codex(senpid, model):
    """An instance for Codex that is not started, and a project that Codex trusts."""
    return senpid.use("codex", model, f'[projects."{senpid.project}"]\ntrust_level = "trusted"\n')


def terminal(senpid, script, **env):
    return Terminal(senpid.folder, ["sh", "-ec", script], cwd=senpid.project, env=senpid.env | env)


def works_in_the_project(ui, senpid):
    ui.wait_for("mock-model")
    ui.submit("run pwd > here.tmp; mv here.tmp here")
    wait_until((here := senpid.project / "here").exists)
    assert here.read_text().strip() == str(senpid.project)
    here.unlink()


@needs_terminal
def test_codex_connects_by_url_and_plain_codex_attaches(codex):
    codex.start()  # out here, since the terminal has no network to reach the model by
    with terminal(codex, REMOTE) as ui:
        works_in_the_project(ui, codex)
    wait_until(lambda: not codex.status()["clients"])
    with terminal(codex, ATTACH) as ui:
        works_in_the_project(ui, codex)
        assert any(client["threads"] for client in codex.status()["connections"])
        wait_until(lambda: not codex.status()["active_turns"])
        ui.submit("/quit")
        ui.wait_for("exited 0")
    assert not os.path.lexists(codex.folder / "codex/app-server-control/app-server-control.sock")


def test_attach_replaces_no_live_socket_and_detach_removes_only_its_own(senpid, model, scratch, monkeypatch):
    senpid.use("builtin", model).env |= make_codex_home(scratch / "c", model.port)
    monkeypatch.setenv("CODEX_HOME", str(scratch / "c"))
    link = codex_socket()
    link.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as theirs:
        theirs.bind(str(link))
        theirs.listen()
        assert "a server is listening" in senpid.run("attach", check=False).stderr and not link.is_symlink()
    senpid.run("attach")
    assert link.samefile(senpid.instance.socket) and not link.is_symlink()
    assert "attached to instance default" in senpid.run("attach", "-n", "other", check=False).stderr
    senpid.run("stop")
    assert not os.path.lexists(link)
    senpid.start(env={"CODEX_HOME": "/elsewhere"})
    assert link.is_socket()
    assert senpid.json("remove", env={"CODEX_HOME": "/elsewhere"})["detached"] == str(link)
    assert not link.parent.exists()

    senpid.run("attach")
    link.unlink()
    link.symlink_to("someone-elses")
    senpid.run("detach")
    assert link.is_symlink()


@needs_terminal
@needs_sshd
def test_both_ssh_recipes(codex, scratch):
    stdio, forward, connect = EXAMPLES["Over SSH"]
    requests = EXAMPLES["JSON lines"][0].partition("\n")[2].removesuffix("END\n")
    requests += '{"id": 3, "method": "thread/start", "params": {}}'
    laptop = scratch / "laptop"
    local = make_codex_home(laptop / "codex", codex.model.port) | {"project": str(codex.project)}
    with Sshd(scratch / "ssh", codex.env) as sshd:
        env = {"HOME": codex.env["HOME"], "PATH": f"{sshd.bin}:{os.defpath}"}
        # It returns although it has started a daemon, which therefore holds none of its descriptors.
        frames = map(json.loads, run_shell(stdio, env=env, cwd=laptop, stdin=requests).splitlines())
        results = {frame["id"]: frame["result"] for frame in frames if "id" in frame}
        assert results[2]["data"] == [] and results[3]["cwd"] == str(codex.instance.work_folder)
        subprocess.run(["sh", "-ec", forward], env=env, cwd=laptop, stdin=subprocess.DEVNULL, check=True)
        with Terminal(scratch, ["sh", "-ec", connect], cwd=laptop, env=codex.env | local) as ui:
            works_in_the_project(ui, codex)


@needs_terminal
@pytest.mark.skipif(not (os.geteuid() == 0 and shutil.which("ip")), reason="needs root")
def test_codex_connects_over_tcp_with_the_token(codex):
    listen, connect = EXAMPLES["Over TCP"]
    # The terminal has a loopback of its own, so the model and the daemon run in there too.
    model = f"{sys.executable} {sys.modules[type(codex.model).__module__].__file__} {codex.model.port}"
    with terminal(codex, f"ip link set lo up; {model} & {listen}{connect}") as ui:
        works_in_the_project(ui, codex)
        assert [client["transport"] for client in codex.status()["connections"]] == ["tcp"]
        codex.run("stop", "--now")
