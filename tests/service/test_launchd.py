"""The agent, under a stand-in launchctl."""

import os
import plistlib
import signal
from pathlib import Path

from senpid.instance.lock import is_locked
from senpid.instance.record import recorded_pid
from tests.support.daemon import SENPID, STAND_IN, is_alive
from tests.support.pages import ROOT
from tests.support.waiting import wait_until

LAUNCHD = ("--manager", "launchd")


def loaded(mac):
    return [job.parent.name for job in mac.launchd.glob("*/*.job")]


def runs(mac):
    return sum(len(tally.read_text()) for tally in mac.launchd.glob("*/*.runs"))


def test_the_life_of_an_agent(mac):
    detached = mac.start()
    (mac.launchd / "gui/local.senpid.disabled").touch()
    found = mac.install(*LAUNCHD, umask=0)
    assert loaded(mac) == ["gui"] and not is_alive(detached["pid"]) and not found["warnings"]
    assert mac.plist.stat().st_mode & 0o777 == 0o644
    assert mac.install(*LAUNCHD)["pid"] == found["pid"] and runs(mac) == 1
    thread = mac.json("ask", "say one")["thread"]
    assert mac.json("reexec")["pid"] == found["pid"] and runs(mac) == 1

    os.kill(found["pid"], signal.SIGKILL)
    wait_until(lambda: recorded_pid(mac.instance) not in (None, found["pid"]))
    restarted = mac.json("restart", "--idle-timeout", "1h")  # through the race after `bootout`
    assert restarted["idle_timeout"] == "1h" and runs(mac) == 3
    assert mac.json("ask", "--thread", thread, "recall")["text"] == "say one"

    assert mac.json("stop")["status"] == "stopped"
    assert not loaded(mac) and not is_locked(mac.instance)
    mac.run("service", "uninstall")
    assert not mac.plist.exists() and mac.instance.store_file.exists()


def test_over_ssh_alone_it_runs_in_the_user_domain_and_is_found_there_later(mac):
    (mac.launchd / "gui").rmdir()
    [warning] = mac.install(*LAUNCHD)["warnings"]
    assert "reboot" in warning["message"] and loaded(mac) == ["user"]
    assert plistlib.loads(mac.plist.read_bytes())["LimitLoadToSessionType"] == "Background"
    (mac.launchd / "gui").mkdir()
    mac.run("restart")
    assert loaded(mac) == ["gui"]


def test_a_permanent_error_is_reported_and_not_retried(mac, scratch):
    broken = scratch / "broken"
    mac.install(*LAUNCHD, "--", *STAND_IN, f"exit-if={broken}")
    broken.touch()
    failed = mac.run("restart", check=False)
    assert failed.returncode == 1 and "flux capacitor" in failed.stderr
    status = mac.run("status", check=False)
    assert status.returncode == 3 and "flux capacitor" in status.stdout

    mac.run("stop")
    mac.configure("colour = 1\n")
    mac.shell(f"until launchctl bootstrap gui/{os.getuid()} {mac.plist}; do :; done")  # as at login
    wait_until(lambda: "colour" in mac.json("status", check=False).get("message", ""))
    wait_until(lambda: len(mac.processes()) == 1)  # only launchd itself
    assert "colour" in mac.run("logs").stderr and runs(mac) == 3


def test_the_packaged_plist_owns_the_instance(mac):
    agent = plistlib.loads(Path(ROOT, "launchd/local.senpid.plist").read_bytes())
    agent["EnvironmentVariables"]["PATH"] = os.path.dirname(SENPID)
    mac.plist.parent.mkdir(parents=True)
    mac.plist.write_bytes(plistlib.dumps(agent))
    mac.plist.chmod(0o644)
    assert mac.start()["status"] == "started" and loaded(mac) == ["gui"]
    mac.run("stop")
    assert not loaded(mac)


def test_setup_says_how_a_service_gets_a_new_models_key(mac, model):
    mac.install(*LAUNCHD)
    setup, key = ("setup", "--url", model.base_url, "--key-env", "MY_KEY", "--as", "keyed"), {"MY_KEY": "sk-mine"}
    assert f"put MY_KEY=... in {mac.home / 'env'}" in mac.run(*setup, env=key).stderr
    (mac.home / "env").write_text("MY_KEY=sk-mine\n")
    mac.configure(mac.instance.config_file.read_text() + '[instances.default]\nenv_file = "env"\n')
    assert "MY_KEY" not in mac.run(*setup, env=key).stderr
    assert mac.json("ask", "--model", "keyed", "say hello")["text"] == "hello"
    assert model.headers[-1]["authorization"] == "Bearer sk-mine"
