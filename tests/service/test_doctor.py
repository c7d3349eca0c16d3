"""`doctor` and `remove`, without a service."""

import http.server
import os
import pty
import socket
import threading

import pytest

from tests.support.daemon import MODEL_CONFIG

KEY = "the-daemons-own-key"


@pytest.fixture
def refusing_port():
    """An endpoint that rejects every key, and quotes it."""

    class Refuser(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401, explain=f"bad key: {self.headers['Authorization'].split()[1]}")

    with http.server.HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_it_names_what_differs_from_the_daemon_and_wakes_nothing(user, refusing_port):
    user.configure(MODEL_CONFIG.format(port=refusing_port) + 'api_key_env = "MY_KEY"\n')
    user.start(env={"MY_KEY": KEY})
    user.run("sleep")
    user.instance.token_file.chmod(0o644)
    report = user.run("doctor", env={"MY_KEY": "the-shells-own-key", "https_proxy": "http://127.0.0.1:9"}, check=False)
    assert report.returncode == 1 and "own-key" not in report.stdout + report.stderr
    assert "differ in MY_KEY, https_proxy" in report.stdout and "401" in report.stdout
    assert f"chmod go= {user.instance.token_file}" in report.stdout.replace("'", "")
    assert user.state() == "sleeping"


def test_it_finds_a_model_that_is_down_or_misnamed_and_a_bad_config(user, model):
    user.configure(MODEL_CONFIG.format(port=model.port).replace("mock-model", "mock-modle"))
    assert "it has mock-model" in user.findings()["model"]["message"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        user.configure(MODEL_CONFIG.format(port=closed.getsockname()[1]))
        assert "cannot reach" in user.findings()["model"]["message"]
    user.configure("[modle]\n")
    assert "did you mean 'model'" in user.findings()["config"]["message"]
    assert not user.instance.folder.exists()


def test_it_gives_codexs_version_or_why_it_cannot_run(senpid, model):
    senpid.use("codex", model)
    assert "codex-cli 0.173.0" in senpid.run("doctor").stdout
    senpid.codex.unlink()
    senpid.codex.write_text("#!/usr/bin/env no-such-node\n")
    senpid.codex.chmod(0o755)
    report = senpid.run("doctor", check=False)
    assert report.returncode == 1 and "no-such-node" in report.stdout


def test_purge_asks_and_touches_no_other_instance(user):
    user.start()
    user.run("token", "path", "-n", "other")
    assert "add --yes" in user.run("remove", "--purge", check=False).stderr

    def answered(answer):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        try:
            return user.run("remove", "--purge", stdin=terminal, check=False).returncode
        finally:
            os.close(keyboard)
            os.close(terminal)

    assert answered(b"n\n") == 1 and user.state() == "running"
    assert user.json("remove")["deleted"] == [] and user.instance.store_file.exists() and not user.processes()
    assert answered(b"y\n") == 0
    assert [each.name for each in user.instance.siblings()] == ["other"] and not user.instance.data_folder.exists()
    assert user.json("remove", "--purge")["status"] == "not-found"
