"""`start`, `status` and `stop` can be trusted whatever state the machine is in."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time

import psutil
import pytest

from senpid.instance.lock import is_locked
from tests.support.daemon import STAND_IN, Senpid, command_line, is_alive
from tests.support.waiting import wait_until


def whoami(senpid, **options):
    return json.loads(senpid.run("call", "whoami", **options).stdout)


def running(senpid, word):
    return [process for process in senpid.processes() if any(word in part for part in command_line(process)[:5])]


def test_the_status_object_through_a_whole_life(senpid):
    absent = senpid.run("status", "--json", check=False)
    assert (absent.returncode, json.loads(absent.stdout)["status"]) == (3, "not-running")
    assert not senpid.home.exists()

    started = senpid.start_stand_in("--listen", "ws://127.0.0.1:0")
    assert started["status"] == "started"
    assert started["listen"].startswith("ws://127.0.0.1:") and not started["listen"].endswith(":0")
    assert started["listeners"] == [started["listen"], senpid.url]
    backend = started["backend"]
    assert (backend["kind"], backend["state"], backend["version"]) == ("command", "running", "1.2.3")
    assert backend["pid"] == whoami(senpid)["pid"] and backend["memory_bytes"] > 1_000_000
    assert senpid.run("status").stdout.splitlines()[0] == "senpid default is running"
    assert senpid.run("url").stdout == f"{senpid.url}\n"
    assert senpid.run("url", "--tcp").stdout == f"{started['listen']}\n"

    again = senpid.run("start", "--json", "--hang-timeout", "5s")
    assert json.loads(again.stdout)["status"] == "already-running" and "--hang-timeout" in again.stderr
    assert senpid.run("start", "--hang-timeout", "1m").stderr == ""

    assert senpid.json("stop")["status"] == "stopped"
    assert senpid.processes() == []
    assert senpid.json("stop")["status"] == "not-running"


def test_twenty_starts_at_once_make_one_daemon(senpid):
    starts = [senpid.spawn("start", "--json", "--", *STAND_IN) for _ in range(20)]
    outcomes = [json.loads(start.communicate()[0]) for start in starts]
    assert [start.returncode for start in starts] == [0] * 20
    assert sorted(outcome["status"] for outcome in outcomes) == ["already-running"] * 19 + ["started"]
    assert len(running(senpid, "senpid.supervisor")) == len(running(senpid, "stand_in.py")) == 1


def test_the_backend_and_its_strays_end_with_a_killed_supervisor(senpid):
    os.kill(senpid.start_stand_in(faults=["strays"])["pid"], signal.SIGKILL)
    wait_until(lambda: not senpid.processes())
    assert senpid.run("status", check=False).returncode == 3
    assert senpid.start()["status"] == "started"


@pytest.mark.parametrize("command", ["start", "stop"])
def test_what_a_killed_supervisor_and_its_guard_left_is_swept(senpid, command):
    supervisor = psutil.Process(senpid.start_stand_in(faults=["strays"])["pid"])
    old_tree = [process.pid for process in senpid.processes()]
    [guard] = running(senpid, "senpid-guard")
    guard.kill()
    supervisor.kill()
    wait_until(lambda: not is_locked(senpid.instance))
    senpid.instance.record_file.write_text("garbage")
    assert sum(map(is_alive, old_tree)) == 4
    senpid.run(command)
    assert not any(map(is_alive, old_tree))


@pytest.mark.parametrize("record", ["", "\0garbage", "[]", '{"pid": 999999999}', '{"pid": %d}', '{"pid": -1}'])
def test_a_bad_record_misleads_nobody_and_harms_no_stranger(senpid, record):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={}) as stranger:
        senpid.instance.folder.mkdir(parents=True)
        for command, word in (("status", "not-running"), ("stop", "not-running"), ("start", "started")):
            senpid.instance.record_file.write_text(record.replace("%d", str(stranger.pid)))
            words = ["--", *STAND_IN] if command == "start" else []
            assert senpid.json(command, *words, check=False)["status"] == word
        senpid.instance.record_file.write_text(record.replace("%d", str(stranger.pid)))
        assert senpid.json("status")["status"] == "running"
        assert senpid.json("stop")["status"] == "stopped"
        assert stranger.poll() is None


def test_a_frozen_supervisor_is_unknown_and_can_be_stopped(senpid):
    pid = senpid.start_stand_in()["pid"]
    os.kill(pid, signal.SIGSTOP)
    asking = senpid.spawn("status", "--json")
    assert json.loads(asking.communicate()[0])["pid"] == pid and asking.returncode == 4
    assert senpid.json("stop")["status"] == "stopped"
    wait_until(lambda: not senpid.processes())


def test_a_supervisor_that_is_stuck_is_killed_by_stop_now(senpid):
    stuck = (
        "import signal; from senpid.instance import Instance; from senpid.supervisor.resources import Resources; "
        "held = Resources(Instance.locate(), {}).__enter__(); print(flush=True); signal.pause()"
    )
    with subprocess.Popen([sys.executable, "-c", stuck], env=senpid.env, stdout=subprocess.PIPE) as supervisor:
        supervisor.stdout.readline()
        assert "killing pid" in senpid.run("stop", "--now").stderr
        assert supervisor.wait() == -signal.SIGKILL


def test_the_same_daemon_is_found_from_any_environment(senpid, scratch):
    xdg = {"SENPID_HOME": ""}
    try:
        pid = senpid.start_stand_in(env=xdg | {"LC_ALL": "C", "TZ": "Asia/Tokyo", "TMPDIR": str(scratch)})["pid"]
        other = xdg | {"LC_ALL": "C.UTF-8", "TZ": "America/Lima", "XDG_RUNTIME_DIR": str(senpid.project)}
        assert senpid.json("status", env=other)["pid"] == senpid.start(env=other)["pid"] == pid
    finally:
        senpid.run("stop", env=xdg)


def test_it_outlives_its_pipes_and_its_folder(senpid, scratch):
    doomed = scratch / "doomed"
    doomed.mkdir()
    (doomed / "json.py").write_text("raise SystemExit('a project file was imported')")
    senpid.start_stand_in(cwd=doomed)  # reads both pipes to their end
    shutil.rmtree(doomed)
    senpid.kill_backend()
    assert whoami(senpid)["cwd"] == str(senpid.instance.work_folder)


@pytest.mark.parametrize(
    ("words", "causes"),
    [
        (["--", "no-such-program", "{socket}"], ["'no-such-program' is not on PATH"]),
        (["--", *STAND_IN, "exit"], ["exited with status 1", "the flux capacitor is missing"]),
        (["--start-timeout", "3s", "--", *STAND_IN, "deaf", "strays"], ["did not listen", "still warming up"]),
    ],
    ids=["missing", "exits", "deaf"],
)
def test_a_backend_that_cannot_start_is_explained(senpid, words, causes):
    failed = senpid.run("start", "--json", *words, check=False)
    outcome = json.loads(failed.stdout)
    assert failed.returncode != 0 and outcome["status"] == "error"
    assert all(cause in outcome["message"] and cause in failed.stderr for cause in causes), outcome
    assert senpid.processes() == []


def test_a_taken_port_is_explained(senpid):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        url = f"ws://127.0.0.1:{holder.getsockname()[1]}"
        senpid.configure(f'[instances.default]\nlisten = ["{url}"]\n')
        failed = senpid.run("start", "--", *STAND_IN, check=False)
        assert failed.returncode == 1 and f"{url}: the address is already in use" in failed.stderr
        assert senpid.json("status", check=False)["status"] == "running-unmanaged"
    assert senpid.processes() == []


def test_another_servers_socket_is_never_replaced(senpid):
    senpid.instance.socket_folder.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as theirs:
        theirs.bind(str(senpid.instance.socket))
        theirs.listen()
        inode = senpid.instance.socket.stat().st_ino
        assert senpid.start_stand_in(check=False)["status"] == "running-unmanaged"
        assert senpid.instance.socket.stat().st_ino == inode
    assert senpid.start_stand_in()["status"] == "started"


def test_a_frozen_backend_is_reported_and_replaced_after_the_hang_timeout(senpid):
    pid = senpid.start_stand_in("--hang-timeout", "6s")["backend"]["pid"]
    frozen_at = time.monotonic()
    os.kill(pid, signal.SIGSTOP)
    first = senpid.run("status", "--json", check=False)
    assert (first.returncode, json.loads(first.stdout)["backend"]["state"]) == (1, "unresponsive")
    wait_until(lambda: not is_alive(pid))
    assert time.monotonic() - frozen_at >= 6
    wait_until(lambda: senpid.state() == "running")
    assert whoami(senpid)["pid"] != pid and senpid.status()["backend"]["restarts"] == 1


def test_a_backend_that_thaws_in_time_is_kept(senpid):
    pid = senpid.start_stand_in()["backend"]["pid"]
    os.kill(pid, signal.SIGSTOP)
    assert senpid.state() == "unresponsive"
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: senpid.state() == "running")
    assert senpid.backend_pid() == pid


def test_stop_ends_a_stubborn_backend_and_its_strays(senpid):
    senpid.start_stand_in(faults=["stubborn", "strays"])
    assert len(senpid.processes()) == 6
    senpid.run("stop")
    assert senpid.processes() == []


def test_a_crash_ends_the_strays_too(senpid):
    senpid.start_stand_in(faults=["strays"])
    strays = [process.pid for process in senpid.processes() if "signal.pause()" in " ".join(command_line(process))]
    assert len(strays) == 3
    senpid.kill_backend()
    wait_until(lambda: senpid.state() == "running")
    assert not any(map(psutil.pid_exists, strays))


def test_repeated_crashes_end_in_failed_and_a_request_tries_again(senpid, scratch):
    broken = scratch / "broken"
    senpid.start_stand_in(faults=[f"exit-if={broken}"])
    broken.touch()
    senpid.kill_backend()
    waiting = senpid.run("call", "echo", check=False)
    assert waiting.returncode == 1 and "flux capacitor" in waiting.stderr
    failed = senpid.run("status", check=False)
    assert failed.returncode == 1 and "has failed" in failed.stdout and "flux capacitor" in failed.stdout
    assert senpid.run("wake", check=False).returncode == 1
    broken.unlink()
    assert json.loads(senpid.run("call", "echo", '{"a": 1}').stdout) == {"a": 1}


@pytest.mark.parametrize("victim", ["socket", "socket_folder", "folder"])
def test_a_deleted_socket_comes_back(senpid, victim):
    pid = senpid.start_stand_in()["pid"]
    subprocess.run(["rm", "-r", getattr(senpid.instance, victim)], check=True)
    wait_until(senpid.instance.socket.exists)
    assert senpid.start()["pid"] == pid and is_locked(senpid.instance)
    assert whoami(senpid)["pid"] == senpid.backend_pid()


def test_a_long_home_with_spaces_and_accents_works(scratch, model):
    home = scratch / ("çà et là " * 12) / ("長" * 20)
    assert len(os.fsencode(home)) >= 200
    with Senpid(scratch, home) as senpid:
        senpid.use("codex", model).start()
        assert senpid.run("ask", "say bonjour").stdout == "bonjour\n"
        assert len(os.fsencode(senpid.instance.socket)) <= 100
    assert not senpid.instance.socket_folder.exists()


def test_files_are_private_whatever_the_umask_and_the_backend_keeps_it(senpid):
    senpid.start_stand_in(umask=0)
    assert whoami(senpid)["umask"] == 0
    ours = [path for path in [senpid.home, *senpid.home.rglob("*")] if path != senpid.instance.backend_socket]
    ours.remove(senpid.instance.last_program_link)
    assert len(ours) > 10
    assert {stat.S_IMODE(path.stat().st_mode) for path in ours} == {0o600, 0o700}


def test_restart_keeps_the_running_flags_and_survives_a_mistake(senpid):
    first = senpid.start_stand_in("--idle-timeout", "7m", "--listen", "ws://127.0.0.1:0")
    assert senpid.run("restart", "--hang-timeout", "soon", check=False).returncode != 0
    assert senpid.status()["pid"] == first["pid"]
    second = senpid.json("restart", "--idle-timeout", "9m")
    assert second["pid"] != first["pid"] and second["idle_timeout"] == "9m" and second["listen"].startswith("ws:")


def test_instances_are_separate_and_remember_their_backend(senpid):
    senpid.start_stand_in("-n", "one")
    senpid.run("stop", "-n", "one")
    assert senpid.start(env={"SENPID_INSTANCE": "one"})["backend"]["kind"] == "command"
    assert senpid.start()["backend"]["kind"] == "builtin"
    senpid.run("stop")
    assert [(found["name"], found["status"]) for found in senpid.json("list")] == [
        ("default", "not-running"),
        ("one", "running"),
    ]


def test_foreground_logs_to_stderr_and_stops_on_sigterm(senpid):
    with senpid.spawn("start", "--foreground", "--", *STAND_IN) as process:
        next(line for line in process.stderr if "ready on" in line)
        assert senpid.status()["pid"] == process.pid
        second = senpid.run("start", "--foreground", check=False)
        assert second.returncode == 1 and "already running" in second.stderr
        process.terminate()
        assert "stopped" in process.stderr.read() and process.wait() == 0
    assert senpid.processes() == []


def test_stop_ends_a_start_that_is_still_waiting(senpid):
    with senpid.spawn("start", "--", *STAND_IN, "deaf") as start:
        assert "waiting for the backend" in start.stderr.readline()
        assert senpid.state() == "starting"
        assert senpid.json("stop")["status"] == "stopped"
        assert start.wait() == 1
    assert senpid.processes() == []


def test_status_imports_nothing_heavy(senpid):
    senpid.start_stand_in()
    command = [sys.executable, "-X", "importtime", "-m", "senpid_cli", "status"]
    report = subprocess.run(command, env=senpid.env, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in report.splitlines()}
    assert "click" in imported and not imported & {"asyncio", "websockets", "filelock", "psutil", "msgspec"}
