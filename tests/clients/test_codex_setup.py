"""Changes to Codex's login, config and program are noticed, and senpid never gets in plain Codex's way."""

import base64
import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from senpid.client import RpcError
from senpid.instance.codex_config import named_variables
from senpid.supervisor.account import Account
from tests.support.codex import CODEX, make_codex_home
from tests.support.plain_codex import edit_codex_config
from tests.support.systemd import SystemdUser, needs_systemd
from tests.support.terminal import Terminal, needs_terminal
from tests.support.waiting import until, wait_until

pytestmark = pytest.mark.anyio
LINK = "app-server-control/app-server-control.sock"


def log_in(senpid, key):
    subprocess.run(
        [CODEX, "login", "--with-api-key"], input=key, text=True, env=senpid.env, capture_output=True, check=True
    )


def problems(senpid, **options):
    return " ".join(
        check["message"] for check in senpid.json("doctor", check=False, **options)["checks"] if check["level"] != "ok"
    )


async def test_no_turn_uses_the_old_account_after_a_login_or_logout(senpid, model):
    edit_codex_config(
        senpid.use("codex", model), 'wire_api = "responses"', 'wire_api = "responses"\nrequires_openai_auth = true'
    )
    log_in(senpid, "sk-first")
    senpid.start()
    async with senpid.peer() as peer:
        thread, other = await peer.start_thread(), await peer.start_thread()
        log_in(senpid, "sk-second")
        held = await peer.start_turn(thread, "hold it")
        await peer.event("item/agentMessage/delta")
        assert model.headers[-1]["Authorization"] == "Bearer sk-second"
        log_in(senpid, "sk-third")
        with pytest.raises(RpcError, match=r"login has changed.*1 turn running.*reload --now"):
            await peer.start_turn(other, "say too early")
        assert "login has changed" in senpid.run("status").stdout and "login has changed" in problems(senpid)
        old_pid = senpid.backend_pid()
        model.release("it")
        await peer.ending(held)
        await until(lambda: senpid.backend_pid() != old_pid)
        await peer.turn(other, "say now")
        assert model.headers[-1]["Authorization"] == "Bearer sk-third"
        await peer.call("account/login/start", {"type": "apiKey", "apiKey": "sk-through-the-backend"})
        old_pid = senpid.backend_pid()
        await peer.turn(other, "say the same backend")
        assert senpid.backend_pid() == old_pid
        subprocess.run([CODEX, "logout"], env=senpid.env, capture_output=True, check=True)
        await peer.ending(await peer.start_turn(other, "say nobody"))
        assert (await peer.call("account/read", {}))["account"] is None


def test_a_token_refresh_is_no_change_but_another_person_is(scratch):
    def store(subject, access_token):
        claims = (
            base64.urlsafe_b64encode(json.dumps({"sub": subject, "jti": access_token}).encode()).decode().rstrip("=")
        )
        tokens = {"id_token": f"h.{claims}.s", "access_token": access_token, "account_id": "team"}
        (scratch / "auth.json").write_text(json.dumps({"tokens": tokens, "last_refresh": access_token}))

    store("one", "a")
    account = Account.now_in(scratch)
    store("one", "bb")
    assert not account.has_changed()
    (scratch / "auth.json").write_text('{"tok')
    assert not account.has_changed()
    store("two", "ccc")
    assert account.has_changed()


def test_a_config_that_codex_cannot_load_is_refused_and_named(codex_daemon):
    pid = codex_daemon.backend_pid()
    edit_codex_config(codex_daemon, new="model = = oops\n")
    refused = codex_daemon.run("reload", check=False, env={"RUST_BACKTRACE": "1"})
    assert refused.returncode == 78 and "config.toml:1:" in refused.stderr and codex_daemon.backend_pid() == pid
    assert "config.toml:1:" in problems(codex_daemon)


def test_each_provider_gets_its_variables(senpid, model):
    shell = {"AWS_PROFILE": "p", "GOOGLE_APPLICATION_CREDENTIALS": "/g", "CODEX_OSS_BASE_URL": "http://127.0.0.1:1/v1"}
    senpid.use("codex", model).start(env=shell)
    assert "AWS_*" not in named_variables(senpid.env).wanted
    edit_codex_config(senpid, 'model_provider = "mock"', 'model_provider = "amazon-bedrock"')
    assert "AWS_PROFILE" in senpid.run("status").stderr and "AWS_PROFILE" in problems(senpid, env=shell)
    edit_codex_config(
        senpid,
        'model_provider = "amazon-bedrock"',
        'model_provider = "mock"\n[model_providers.amazon-bedrock.aws]\nregion = "r"\n[_]',
    )
    assert "AWS_*" in named_variables(senpid.env).wanted
    [backend] = [process for process in senpid.processes() if process.pid == senpid.backend_pid()]
    assert {name: backend.environ().get(name) for name in shell} == shell | {"AWS_PROFILE": None}


def test_a_second_start_names_the_variable_that_it_could_not_apply(codex_daemon):
    proxy = {"HTTPS_PROXY": "http://127.0.0.1:1"}
    assert "HTTPS_PROXY" in codex_daemon.run("start", env=proxy).stderr and "HTTPS_PROXY" in problems(
        codex_daemon, env=proxy
    )
    assert not codex_daemon.run("start").stderr


def test_codex_is_found_where_it_last_was_and_the_hint_names_the_fix_once_it_has_moved(codex_daemon):
    bare = {"PATH": os.defpath}
    codex_daemon.run("stop")
    assert codex_daemon.run("ask", "say from cron", env=bare).stdout == "from cron\n"
    codex_daemon.run("sleep")
    codex_daemon.codex.unlink()
    said = codex_daemon.run("wake", check=False).stderr
    assert (
        f"no longer at {codex_daemon.codex}" in said and "from a shell in which it works, run `senpid restart`" in said
    )
    assert "not on PATH" in problems(codex_daemon)


async def test_running_out_of_descriptors_is_named(senpid, model):
    senpid.use("codex", model).start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    assert "limit of 128 open files" in problems(senpid)
    async with senpid.peer() as peer:
        with pytest.raises(RpcError):
            for _ in range(128):
                await peer.start_thread()
        assert "of its 128 file descriptors" in senpid.run("status", check=False).stdout
        assert "file descriptors" in problems(senpid)


@needs_terminal
def test_resume_last_opens_the_persons_own_thread_in_this_project(daemon):
    (other := daemon.folder / "other").mkdir()
    env = daemon.env | make_codex_home(
        daemon.folder / "ui", daemon.model.port, f'[projects."{daemon.project}"]\ntrust_level = "trusted"\n'
    )
    for folder, word in ((daemon.project, "mine-here"), (other, "mine-elsewhere")):
        thread = daemon.json("call", "thread/start", json.dumps({"cwd": str(folder)}))["thread"]["id"]
        turn = {"threadId": thread, "input": [{"type": "text", "text": f"say {word}"}]}
        daemon.run("call", "turn/start", json.dumps(turn))
    daemon.run("ask", "say scripted")
    for flags, word in (((), "mine-here"), (("--all",), "mine-elsewhere")):
        argv = [CODEX, "resume", "--last", *flags, "--no-alt-screen", "--remote", daemon.url]
        with Terminal(daemon.folder, argv, cwd=daemon.project, env=env):
            [thread] = wait_until(
                lambda: [each for client in daemon.status()["connections"] for each in client["threads"]]
            )
            assert word in daemon.run("show", thread).stdout
        wait_until(lambda: not daemon.status()["clients"])


def plain_codex_starts(senpid):
    with Terminal(senpid.folder, [CODEX, "--no-alt-screen"], cwd=senpid.project, env=senpid.env) as ui:
        ui.wait_for("mock-model")
        ui.submit("/status")
        ui.wait_for("Directory")
    senpid.kill_processes("app-server")  # the daemon that plain Codex has started for itself


@needs_terminal
def test_plain_codex_still_starts_after_the_supervisor_is_killed(senpid, model):
    senpid.use("codex", model, f'[projects."{senpid.project}"]\ntrust_level = "trusted"\n').run("attach")
    os.kill(senpid.status()["pid"], signal.SIGKILL)
    wait_until(lambda: not senpid.processes())
    plain_codex_starts(senpid)


@needs_systemd
@needs_terminal
def test_the_attachment_follows_systemds_socket(scratch, model):
    with SystemdUser(scratch) as login:
        login.use("codex", model, f'[projects."{login.project}"]\ntrust_level = "trusted"\n').install()
        login.run("attach")
        link, units = scratch / "codex" / LINK, ("senpid.service", "senpid.socket")
        login.systemctl("stop", *units)
        login.systemctl("start", units[1])  # as after a reboot
        assert link.samefile(login.instance.socket) and not login.processes()
        login.systemctl("stop", *units)
        plain_codex_starts(login)


def test_attach_works_when_codexs_home_is_on_another_file_system(senpid, model):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == senpid.folder.stat().st_dev:
        pytest.skip("needs a second file system")
    home = Path(tempfile.mkdtemp(dir="/dev/shm"))
    try:
        senpid.use("builtin", model).env["CODEX_HOME"] = str(home)
        for command in ("attach", "attach", "restart"):
            senpid.run(command)
            assert f"unix://{home / LINK}" in senpid.status()["listeners"] and "attach" not in problems(senpid)
        senpid.run("detach")
        assert not (home / LINK).exists()
    finally:
        shutil.rmtree(home)
