"""The servers that a scenario is played against, each new, in a folder of its own."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from senpid.manage import control
from tests.support.codex import make_codex_home
from tests.support.daemon import MODEL_CONFIG, Senpid
from tests.support.model import ScriptedModel
from tests.support.waiting import DEADLINE, wait_until

DIRECT, RELAYED, SLEEPING, BUILTIN = "codex", "through senpid", "with sleeps", "built-in"

# Nothing else of the caller's environment reaches a server: no key, no proxy, no config.
_INHERITED = ("PATH", "TMPDIR")


@dataclass
class Server:
    url: str
    folder: Path
    model: ScriptedModel
    sleep: Callable[[], str | None] | None = None  # returns why it stayed awake, if it did

    @property
    def project(self):
        return self.folder / "project"


@contextlib.contextmanager
def serve(target, codex):
    folder = Path(tempfile.mkdtemp(prefix="p", dir="/var/tmp")).resolve()
    try:
        for name in ("home", "project"):
            (folder / name).mkdir()
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        env |= {"HOME": str(folder / "home"), "SENPID_HOME": str(folder / "senpid"), "SHELL": "/bin/bash"}
        with ScriptedModel() as model:
            env |= make_codex_home(folder / "codex", model.port)
            with _STARTERS[target](Server(f"unix://{folder}/app.sock", folder, model), env, codex) as server:
                yield server
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _accepts(url):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(url.removeprefix("unix://")) == 0


@contextlib.contextmanager
def _bare(command, server, env):
    log = server.folder / "stderr"
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen([*command, "--listen", server.url], cwd=server.project, env=env, **streams)
    try:
        wait_until(lambda: process.poll() is not None or _accepts(server.url))
        assert process.poll() is None, f"{command[0]} exited: {log.read_text()}"
        yield server
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)  # Codex waits for a turn that a failed scenario left running
        process.kill()
        process.wait()
    assert "Traceback" not in log.read_text(), log.read_text()


def _direct(server, env, codex):
    return _bare([codex, "app-server"], server, env)


def _builtin(server, env, codex):
    home = Path(env["SENPID_HOME"])
    home.mkdir(mode=0o700)
    (home / "config.toml").write_text(MODEL_CONFIG.format(port=server.model.port))
    return _bare([sys.executable, "-m", "senpid.server"], server, env)


@contextlib.contextmanager
def _relayed(server, env, codex, sleeps=False):
    with Senpid(server.folder) as senpid:

        def sleep():
            try:
                backend = control.send(senpid.instance, "sleep", max_silence=DEADLINE)["backend"]
            except control.Refused as refusal:
                return str(refusal)
            assert (backend["state"], backend["pid"]) == ("sleeping", None), backend
            return None

        senpid.env = env
        senpid.start("--backend", "codex", "--", codex, "app-server", "--listen", "unix://{socket}")
        yield Server(senpid.url, server.folder, server.model, sleep if sleeps else None)


def _sleeping(server, env, codex):
    return _relayed(server, env, codex, sleeps=True)


_STARTERS = {DIRECT: _direct, RELAYED: _relayed, SLEEPING: _sleeping, BUILTIN: _builtin}
