"""Planted secrets stay where they were put, and another user gets at nothing."""

import contextlib
import json
import os
import socket

import psutil
import pytest

from senpid.client import RpcError
from tests.support.daemon import command_line
from tests.support.peer import Peer

pytestmark = pytest.mark.anyio
KEY = "planted-model-key-8f3a1c"
IN_APPROVAL = "planted-approval-secret-77d2"
NOBODY = 65534


@pytest.mark.parametrize("kind", ["codex", "builtin"])
async def test_no_secret_shows_in_logs_status_errors_units_or_argv(senpid, model, kind):
    senpid.use(kind, model, 'env_key = "MODEL_KEY"\n')
    if kind == "builtin":
        senpid.configure(senpid.instance.config_file.read_text() + 'api_key_env = "MODEL_KEY"\n')
    token = senpid.run("token", "show").stdout.strip()
    senpid.env |= {"MODEL_KEY": KEY, "OPENAI_LEFT_OVER": token}
    url = senpid.start("--listen", "ws://127.0.0.1:0")["listen"]
    shown = []
    async with Peer(url, token=token) as peer:
        thread = await peer.start_thread(approvalPolicy="on-request", sandbox="read-only")
        if kind == "builtin":  # Codex's own errors pass as they came
            shown.append(json.dumps(await peer.ending(await peer.start_turn(thread, "fail 401"))))
        turn = await peer.start_turn(thread, f"escalate curl -u me:{IN_APPROVAL}")
        await peer.event("item/commandExecution/requestApproval")
        shown += [" ".join(command_line(process)) for process in senpid.processes()]
        environment = psutil.Process(senpid.backend_pid()).environ()
        assert environment["MODEL_KEY"] == KEY and token not in str(environment)
        commands = ["status -v", "status -v --json", "list", "sleep", "config show", "doctor", "call config/read"]
        for words in [*commands, "service show --manager systemd", "service show --manager launchd"]:
            output = await senpid.arun(*words.split(), check=False)
            assert output.returncode != 2, output.stderr
            shown += [output.stdout, output.stderr]
        senpid.kill_backend()
        shown.append(json.dumps(await peer.ending(turn)))
    shown += [senpid.run("logs").stdout, senpid.instance.record_file.read_text()]
    assert [text for text in shown if any(secret in text for secret in (token, KEY, IN_APPROVAL))] == []


async def test_what_a_backend_prints_is_redacted_in_the_log_and_in_errors(senpid, scratch):
    senpid.start_stand_in(env={"SOME_API_KEY": KEY}, faults=[f"exit-if={scratch}/broken"])
    token = senpid.run("token", "show").stdout.strip()
    async with senpid.peer() as peer:
        await peer.call("shout", {"text": f"using {KEY} and {token}"})
        with pytest.raises(RpcError):
            await peer.call("die")
    shown = senpid.log() + senpid.run("status", "--json").stdout
    assert "using [redacted] and [redacted]" in shown and KEY not in shown and token not in shown


def test_a_sandboxed_command_cannot_read_a_token_file_of_the_users(senpid, model):
    (path := senpid.folder / "my-token").write_text("planted-own-token")
    path.chmod(0o600)
    (senpid.folder / "public").write_text("anyone-may-read")
    senpid.use("builtin", model).start("--listen", "ws://127.0.0.1:0", "--ws-auth", path)
    answer = senpid.run("ask", f"run cat {path} {senpid.folder}/public").stdout
    assert "anyone-may-read" in answer and "planted-own-token" not in answer


@contextlib.contextmanager
def as_another_user():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to become another user")
def test_another_user_can_read_no_file_and_use_no_socket(senpid, model):
    extra = senpid.folder / "extra.sock"
    senpid.use("builtin", model).start("--listen", f"unix://{extra}", umask=0)
    senpid.run("ask", "say something private")
    senpid.folder.chmod(0o755)
    senpid.home.chmod(0o755)
    ours = [extra, *(senpid.home / "instances").rglob("*")]
    sockets, files = [path for path in ours if path.is_socket()], [path for path in ours if path.is_file()]
    assert len(sockets) == 4 and len(files) >= 5
    with as_another_user():
        assert senpid.instance.config_file.read_text()  # the test's own file, to show that the way is open
        for path in files:
            with pytest.raises(PermissionError):
                path.read_bytes()
        for path in sockets:
            with socket.socket(socket.AF_UNIX) as sock, pytest.raises(PermissionError):
                sock.connect(str(path))
