"""The service under a real systemd user manager."""

import asyncio
import json
import os
import signal
import socket
import sys
from pathlib import Path

import pytest
from websockets.exceptions import InvalidHandshake

from senpid.errors import SenpidError
from tests.support.codex import CODEX
from tests.support.daemon import SENPID, STAND_IN, is_alive
from tests.support.pages import ROOT, examples
from tests.support.peer import Peer
from tests.support.systemd import SystemdUser, needs_systemd
from tests.support.waiting import until, wait_until

pytestmark = [needs_systemd, pytest.mark.anyio]
EXAMPLES = examples("services.md")
KEY = "a-key-that-no-file-may-hold"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def go_idle(login):
    login.run("sleep")
    wait_until(lambda: login.unit("ActiveState") in ("inactive", "failed"))
    assert (login.unit("ActiveState"), login.unit("Result")) == ("inactive", "success")
    wait_until(lambda: not login.processes())


def answering_pid(login):
    try:
        return login.unit("ActiveState") == "active" and login.status()["pid"]
    except SenpidError:
        return None


async def test_idle_is_no_process_and_a_connection_brings_back_its_threads(login):
    tcp = f"ws://127.0.0.1:{free_port()}"
    found = login.install("--listen", tcp)
    assert (found["status"], found["backend"]["state"], found["socket_activated"]) == ("started", "running", True)
    assert login.unit("MainPID") == str(found["pid"])
    assert any("enable-linger" in warning["hint"] for warning in found["warnings"])
    wait_until(lambda: login.unit("StatusText") == "backend builtin is running")
    thread = login.json("ask", "say one")["thread"]
    go_idle(login)

    starts = login.log().count("starting as pid")
    assert "waiting on its socket" in login.run("status").stdout
    waiting = login.json("status", env={"XDG_RUNTIME_DIR": ""})  # as under cron
    assert (waiting["status"], waiting["pid"], waiting["listeners"]) == ("running", None, [tcp, login.url])
    assert login.run("url").stdout.strip() == login.url
    assert login.json("sleep")["waiting_on_socket"] and set(login.findings()) == {"lingering"}
    assert not login.processes() and login.log().count("starting as pid") == starts

    async with Peer(tcp, token=login.instance.token_file.read_text().strip()) as peer:
        await peer.call("thread/resume", {"threadId": thread})
        assert await peer.turn(thread, "recall") == "say one"
    go_idle(login)
    assert login.json("wake")["backend"]["state"] == "running"


async def test_a_reexec_keeps_the_watchdog_and_the_sockets_of_systemd(login, model):
    login.drop_in("[Service]\nWatchdogSec=4\n")
    found = login.install("--listen", f"ws://127.0.0.1:{free_port()}")
    async with login.peer() as peer:
        turn = await peer.start_turn(await peer.start_thread(), "hold on")
        after = json.loads((await login.arun("reexec", "--json")).stdout)
        fed = login.unit("WatchdogTimestampMonotonic")
        await until(lambda: login.unit("WatchdogTimestampMonotonic") != fed)
        model.release("on")
        assert (await peer.ending(turn))["status"] == "completed"
    assert (after["pid"], after["socket_activated"], login.unit("NRestarts")) == (found["pid"], True, "0")
    with login.spawn("events") as watcher:
        wait_until(lambda: login.status()["clients"])
        login.run("sleep")
        wait_until(lambda: login.unit("ActiveState") == "inactive")  # a watcher keeps nothing running
        watcher.terminate()
    assert login.json("reexec")["waiting_on_socket"] and not login.processes()
    assert login.json("ask", "say back")["text"] == "back"


async def test_an_idle_timeout_ends_it_and_no_client_is_lost_in_the_handover(login):
    login.install("--idle-timeout", "100ms", "--", *STAND_IN)
    for leaving in ("is sleeping", "leaving the sockets", "info: stopped"):
        seen = login.log().count(leaving)
        async with login.peer() as peer:
            assert await peer.call("echo", {"after": leaving}) == {"after": leaving}
        await until(lambda: login.log().count(leaving) > seen or not login.processes())  # noqa: B023
    await until(lambda: not login.processes())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_frozen_supervisor_is_replaced(login, number):
    if number == signal.SIGSTOP:
        login.drop_in("[Service]\nWatchdogSec=3\n")
    found = login.install()
    os.kill(found["pid"], number)
    wait_until(lambda: not is_alive(found["pid"]) and not is_alive(found["backend"]["pid"]))
    assert wait_until(lambda: answering_pid(login)) != found["pid"]
    assert int(login.unit("NRestarts")) > 0 and login.json("ask", "say back")["text"] == "back"


@pytest.mark.parametrize("stop", ["senpid stop", "systemctl --user stop senpid.socket senpid.service"])
async def test_a_stop_lets_the_turn_finish_and_nothing_comes_back(login, model, stop):
    login.install()
    async with login.peer() as peer:
        turn = await peer.start_turn(await peer.start_thread(), "hold on")
        await peer.event("item/agentMessage/delta")
        stopping = asyncio.create_task(asyncio.to_thread(login.shell, stop))
        await until(lambda: login.status()["stopping"])
        model.release("on")
        assert (await peer.ending(turn))["status"] == "completed"
        await stopping
    assert not login.processes() and not login.instance.socket.exists()
    assert login.run("status", check=False).returncode == 3
    assert login.json("ask", "say again")["text"] == "again"
    assert login.unit("MainPID") == str(login.status()["pid"])


def test_the_manager_is_the_one_owner(login):
    detached = login.start("--hang-timeout", "45s")
    found = login.install()
    assert not is_alive(detached["pid"])
    assert json.loads(login.run("config", "show", "--json").stdout)["settings"]["hang_timeout"]["value"] == "45s"

    written = {path: path.lstat().st_mtime_ns for path in login.units.rglob("*")}
    again = login.install()
    assert (again["status"], again["pid"], again["service"]["changed"]) == ("already-running", found["pid"], False)
    assert written == {path: path.lstat().st_mtime_ns for path in login.units.rglob("*")}

    assert login.start("--hang-timeout", "1m")["ignored_flags"] == ["hang_timeout"]
    assert "belongs to the systemd service" in login.run("start", "--foreground", check=False).stderr
    login.systemctl("reload", "senpid")
    assert login.backend_pid() != found["backend"]["pid"] and "reloaded" in login.run("logs").stdout

    restarted = login.json("restart", "--listen", f"ws://127.0.0.1:{free_port()}")
    assert restarted["socket_activated"] and login.unit("MainPID") == str(restarted["pid"]) != str(found["pid"])

    link = Path(login.json("attach")["link"])
    os.kill(restarted["pid"], signal.SIGSTOP)
    assert login.json("stop")["status"] == "stopped" and not link.is_symlink()
    assert login.unit("ActiveState") == login.unit("ActiveState", "senpid.socket") == "inactive"
    racers = [login.spawn("start") for _ in range(3)]
    assert [(racer.communicate(), racer.returncode)[1] for racer in racers] == [0, 0, 0]
    assert login.unit("MainPID") == str(login.status()["pid"]) and login.status()["listen"] == restarted["listen"]
    go_idle(login)
    assert link.is_socket()


async def test_a_bad_config_refuses_clients_and_does_not_loop(login):
    login.install()
    go_idle(login)
    good = login.instance.config_file.read_text()
    login.configure(good + "colour = 1\n")
    with pytest.raises((InvalidHandshake, OSError)):
        async with login.peer():
            pass
    wait_until(lambda: login.unit("ActiveState") == "failed")
    invocation = login.unit("InvocationID")
    status = login.run("status", check=False)
    assert status.returncode == 1 and "colour" in status.stdout and "colour" in login.run("logs").stderr
    assert login.run("start", check=False).returncode == 78
    assert (login.unit("InvocationID"), login.unit("ExecMainStatus")) == (invocation, "78")
    login.configure(good)
    async with login.peer() as peer:
        assert await peer.start_thread()


def test_a_failed_install_leaves_the_instance_as_it_was(login):
    login.start("--hang-timeout", "45s")
    failed = login.run("service", "install", "--", *STAND_IN, "exit", check=False)
    assert failed.returncode == 1 and "flux capacitor" in failed.stderr
    assert not login.unit_files() and login.status()["backend"]["kind"] == "builtin"

    login.install()
    units = {name: (login.units / name).read_text() for name in login.unit_files()}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        failed = login.run("service", "install", "--listen", f"ws://127.0.0.1:{taken.getsockname()[1]}", check=False)
    assert "already in use" in failed.stderr and answering_pid(login)
    assert units == {name: (login.units / name).read_text() for name in login.unit_files()}


def test_a_free_port_makes_it_start_at_login(login):
    assert not login.install("--listen", "ws://127.0.0.1:0")["socket_activated"]
    assert "default.target.wants/senpid.service" in login.unit_files()
    assert login.json("restart", "--listen", "unix://")["socket_activated"]
    assert "default.target.wants/senpid.service" not in login.unit_files()


def test_the_manuals_examples_install_take_a_key_and_leave_nothing(login, model):
    config = login.instance.config_file.read_text() + 'api_key_env = "OPENAI_API_KEY"\n'
    login.configure(config)
    login.env["OPENAI_API_KEY"] = KEY
    login.drop_in("[Service]\nNice=1\n")
    [install] = EXAMPLES["Install"]
    assert "is running" in login.shell(install)
    assert "OPENAI_API_KEY" in login.run("service", "install").stderr
    assert {"model", "environment"} <= set(login.findings())

    setting, save_key = EXAMPLES["Environment and keys"]
    login.configure(config + setting)
    login.shell(save_key)
    [doctor] = EXAMPLES["Doctor"]
    assert "offers mock-model" in login.shell(doctor)
    login.run("ask", "say hello")
    assert model.headers[-1]["Authorization"] == f"Bearer {KEY}"
    holders = [path for path in login.user_home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert holders == [login.home / "env"]

    [uninstall, purge] = EXAMPLES["Uninstall and remove"][0].splitlines()
    login.shell(uninstall)
    assert login.unit_files() == ["senpid.service.d/test.conf"] and not login.processes()
    assert not login.systemctl("list-units", "--all", "--no-legend", "senpid*")
    assert login.instance.store_file.exists() and not login.instance.socket_folder.exists()
    assert "has no service" in login.shell(uninstall)
    login.shell(purge)
    assert not login.instance.folder.exists() and not login.instance.data_folder.exists()
    assert login.instance.config_file.exists()


def test_it_starts_from_a_home_with_awkward_characters(scratch, model):
    with SystemdUser(scratch, "a b%h${X}'\"\\é") as login:
        login.use("builtin", model)
        (login.user_home / "venv").symlink_to(sys.prefix)
        login.program = [login.user_home / "venv/bin/python", "-P", "-m", "senpid_cli"]
        found = login.install()
        assert found["socket_activated"] and found["listen"].startswith(f"unix://{login.user_home}/")
        assert login.verify(*found["service"]["files"]) == (0, "")
        assert found["backend"]["binary"] == str(login.program[0])
        login.systemctl("reload", "senpid")
        go_idle(login)
        assert login.json("ask", "say hello")["text"] == "hello"


def test_a_codex_that_needs_the_shells_path_starts(scratch, model):
    with SystemdUser(scratch) as login:
        login.use("codex", model)
        login.codex.unlink()
        for script, text in ((login.codex, "#!/usr/bin/env nodeish"), (scratch / "bin/nodeish", "#!/bin/sh\nshift")):
            script.write_text(f'{text}\nexec {CODEX} "$@"\n')
            script.chmod(0o755)
        login.install()
        thread = login.json("ask", "say one")["thread"]
        go_idle(login)
        assert login.json("ask", "--thread", thread, "recall")["text"] == "say one"


def test_folders_that_only_the_shell_knows_of_are_followed(login, scratch):
    elsewhere = {"XDG_CONFIG_HOME": str(scratch / "config"), "SENPID_HOME": str(scratch / "other")}
    login.systemctl("set-environment", f"XDG_STATE_HOME={scratch}/the-managers")
    usual, other = login.install(), login.install(env=elsewhere)
    assert usual["listen"] == login.url and other["listen"].startswith(f"unix://{scratch}/other/")
    assert "service" not in login.findings(env=elsewhere)
    login.run("remove", env=elsewhere)
    assert answering_pid(login) == usual["pid"] and not is_alive(other["pid"])
    assert login.unit_files() == ["senpid.service", "senpid.socket", "sockets.target.wants/senpid.socket"]


def test_doctor_finds_a_broken_service_and_install_mends_it(login):
    login.install()
    go_idle(login)
    login.instance.socket.unlink()
    assert login.json("status", check=False)["status"] == "not-running"
    login.systemctl("disable", "senpid.socket")
    assert "disabled" in login.findings()["service"]["message"]
    login.install()
    assert "sockets.target.wants/senpid.socket" in login.unit_files()
    (login.units / "senpid.socket").unlink()
    assert "missing" in login.findings()["service"]["message"]
    login.install()
    assert set(login.findings()) == {"lingering"}


def test_the_packaged_unit_owns_the_instance_and_is_never_deleted(login):
    unit = login.units / "senpid.service"
    unit.parent.mkdir(parents=True, exist_ok=True)
    unit.write_text(Path(ROOT, "systemd/senpid.service").read_text().replace("/usr/bin/senpid", SENPID))
    assert login.verify(unit) == (0, "")
    login.systemctl("enable", "senpid")
    assert str(login.start()["pid"]) == login.unit("MainPID")
    assert str(login.json("restart")["pid"]) == login.unit("MainPID")
    assert "takes no flags" in login.run("restart", "--idle-timeout", "1h", check=False).stderr
    assert "was not written by" in login.run("service", "install", check=False).stderr
    assert "was not installed by" in login.run("service", "uninstall", check=False).stderr
    assert unit.exists() and answering_pid(login)
