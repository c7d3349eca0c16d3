"""A senpid instance in a private home, driven through its real command line."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from senpid.instance.paths import Instance
from senpid.manage import control
from tests.support import schema
from tests.support.codex import CODEX, make_codex_home
from tests.support.own_environment import show_environment
from tests.support.peer import Peer
from tests.support.waiting import wait_until

SENPID = str(Path(sys.executable).with_name("senpid"))
STAND_IN = (sys.executable, str(Path(__file__).with_name("stand_in.py")), "{socket}")
MODEL_CONFIG = '[model]\nname = "mock-model"\nbase_url = "http://127.0.0.1:{port}/v1"\napi = "responses"\n'


def command_line(process):
    """Empty for a process that has ended since it was found."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Command(subprocess.Popen):
    def __exit__(self, failure, *details):
        if failure:
            self.kill()  # or a test that has failed or timed out would wait for it for ever
        super().__exit__(failure, *details)


class Senpid:
    """`with Senpid(folder) as senpid:` ends every process that it caused, and fails if `stop` left any."""

    def __init__(self, folder, home=None):
        show_environment({})
        self.folder = folder
        self.home = home or folder / "senpid"
        self.project = folder / "project"
        self.project.mkdir(exist_ok=True)
        self.instance = Instance("default", self.home, self.home, self.home)
        self.url = f"unix://{self.instance.socket}"
        self.kind = None
        self.checks_frames = False  # against Codex's schema, at the end
        self._checked_peers = []
        # Whatever a test starts has this HOME, which is how its processes are told from all others.
        self.env = os.environ | {"SENPID_HOME": str(self.home), "HOME": str(folder / "home"), "SHELL": "/bin/sh"}
        (folder / "home").mkdir(exist_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, failure, *details):
        try:
            for instance in self.instance.siblings():
                self.run("stop", "--now", "-n", instance.name, check=failure is None)
            if failure is None:
                wait_until(lambda: not self.processes(), 10)
                assert "Traceback" not in self.log()
                for peer in self._checked_peers:
                    schema.check_peer(peer)
        finally:
            for process in self.processes():
                with contextlib.suppress(psutil.Error):
                    print("left running:", process.status(), command_line(process))
                    process.kill()
            if failure or sys.exception():
                print(self.log()[-6000:])

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("HOME") == self.env["HOME"] and process.pid != os.getpid():
                    found.append(process)
        return found

    def kill_processes(self, word):
        """Those of this home that have `word` among their arguments."""
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                if word in process.cmdline():
                    process.kill()

    def log(self):
        return self.instance.log_file.read_text() if self.instance.log_file.exists() else ""

    def configure(self, text):
        self.home.mkdir(parents=True, exist_ok=True)
        self.instance.config_file.write_text(text)

    def use(self, kind, model, codex_config=""):
        """Set up a real backend, `codex` or `builtin`, on the scripted model."""
        self.kind, self.model = kind, model
        if kind == "codex":
            self.env |= make_codex_home(self.folder / "codex", model.port, codex_config)
            self.codex = self.folder / "bin" / "codex"
            self.codex.parent.mkdir(exist_ok=True)
            self.codex.symlink_to(CODEX)
            self.env["PATH"] = f"{self.codex.parent}{os.pathsep}{self.env['PATH']}"
            self.configure('[instances.default]\nbackend = "codex"\n')
        else:
            self.configure(MODEL_CONFIG.format(port=model.port))
        return self

    def spawn(self, *words, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.project, "text": True} | pipes | options
        return Command([SENPID, *map(str, words)], env=self.env | (env or {}), **options)

    def run(self, *words, check=True, **options):
        with self.spawn(*words, **options) as process:
            stdout, stderr = process.communicate(timeout=90)
        assert "Traceback" not in stderr and "has a bug" not in stderr, stderr
        assert not check or process.returncode == 0, f"senpid {words} exited {process.returncode}: {stderr}"
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    async def arun(self, *words, **options):
        """The same, while the test's clients go on reading."""
        return await asyncio.to_thread(self.run, *words, **options)

    def json(self, command, *words, **options):
        return json.loads(self.run(command, "--json", *words, **options).stdout)

    def start(self, *words, **options):
        return self.json("start", *words, **options)

    def start_stand_in(self, *flags, faults=(), **options):
        return self.start(*flags, "--", *STAND_IN, *faults, **options)

    def status(self):
        """Straight from the control socket, which is quicker to poll than the CLI."""
        return control.send(self.instance, "status", max_silence=30, verbose=True)

    def state(self):
        return self.status()["backend"]["state"]

    def backend_pid(self):
        return self.status()["backend"]["pid"]

    def kill_backend(self):
        """Returns once the supervisor has noticed."""
        pid = self.backend_pid()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: self.backend_pid() != pid)

    def peer(self, **options):
        peer = Peer(self.url, **options)
        if self.kind == "builtin" and self.checks_frames:
            self._checked_peers.append(peer)
        return peer
