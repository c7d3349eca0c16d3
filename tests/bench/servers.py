"""What is measured: senpid, a bare backend, and the other ways to keep Codex running."""

import contextlib
import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from senpid.instance.backends import BUILTIN
from tests.bench.client import PATIENCE_SECONDS, PipeClient, SocketClient, Wrong, check, now
from tests.support.codex import CODEX
from tests.support.daemon import SENPID, Senpid, is_alive
from tests.support.waiting import wait_until

MIB = 1024 * 1024
SUPERVISORD = Path(sys.executable).with_name("supervisord")


class Server:
    """An app-server with a home of its own, which is also how its processes are told from all others."""

    def __init__(self, folder, kind, model):
        self.folder, self.kind = folder, kind
        self.site = Senpid(folder).use(kind, model)
        self.project, self.env = self.site.project, self.site.env
        self.url = f"unix://{folder}/app.sock"
        self._clients = contextlib.ExitStack()
        self._children = []
        self.codex = CODEX

    def use_codex(self, program):
        self.site.codex.unlink()
        self.site.codex.symlink_to(program)
        self.codex = program

    def spawn(self, *command, **options):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._children.append(subprocess.Popen(command, env=self.env, cwd=self.project, **quiet | options))
        return self._children[-1]

    def run(self, *command, expect=""):
        """Milliseconds that a command took. It must succeed, and print `expect`."""
        began = now()
        # With a timeout, Popen would poll for the exit, and so round the time up.
        process = self.spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate()[0].decode()
        took = now() - began
        check(process.returncode == 0 and expect in output, f"{command} exited {process.returncode}: {output[-500:]}")
        return took

    def connect(self, url=None, token=None, *, patience=PATIENCE_SECONDS, mute=()):
        """An initialized client, as soon as the server takes one."""
        deadline = now() + patience * 1000
        while True:
            try:
                return self._clients.enter_context(SocketClient(url or self.url, token)).initialize(mute)
            except (OSError, Wrong):
                check(now() < deadline, f"not in {patience:g} s")
                time.sleep(0.001)

    def pipe(self, *command):
        process = self.spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._clients.enter_context(PipeClient(process)).initialize()

    def disconnect(self):
        self._clients.close()

    def start(self):
        """Returns the milliseconds until `initialize` was answered, and that client."""
        began = now()
        self.launch()
        client = self.connect()
        return now() - began, client

    def thread_params(self):
        return {"cwd": str(self.project), "sandbox": "danger-full-access", "approvalPolicy": "never"}

    def thread(self, client):
        return client.call("thread/start", self.thread_params())["thread"]["id"]

    def used_thread(self, client, text="hello"):
        thread = self.thread(client)
        client.say(thread, text)
        return thread

    def backend(self):
        """The app-server's process."""
        words = {"app-server" if self.kind == "codex" else "senpid.server", "--listen"}
        return next(filter(None, self._of_each_process(lambda process: words <= set(process.cmdline()) and process)))

    def kill_backend(self):
        """Returns, once it is dead, when the signal was sent."""
        backend = self.backend()
        began = now()
        backend.send_signal(signal.SIGKILL)
        wait_for_exit(backend.pid)
        return began

    def recover(self, client, patience):
        """Milliseconds from SIGKILL until a request is answered again, on a new connection."""
        began = self.kill_backend()
        self.connect(patience=patience).call("thread/list", {"limit": 1})
        return now() - began

    def _of_each_process(self, read):
        """A process may end while it is being looked at."""
        for process in self.site.processes():
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                yield read(process)

    def memory(self):
        return sum(self._of_each_process(lambda process: process.memory_full_info().pss)) / MIB

    def peak_memory(self):
        return sum(self._of_each_process(lambda process: _status(process.pid, "VmHWM"))) / 1024

    def context_switches(self):
        tasks = [task.id for tasks in self._of_each_process(psutil.Process.threads) for task in tasks]
        return {task: _status(task, "voluntary_ctxt_switches") for task in tasks}

    def close(self):
        self.disconnect()
        while processes := self.site.processes():
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        for child in self._children:
            child.wait()


def _status(task, key):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for line in Path(f"/proc/{task}/status").read_text().splitlines():
            if line.startswith(key):
                return int(line.split()[1])
    return 0


def wait_for_exit(pid):
    while is_alive(pid):
        time.sleep(0.0005)


class Bare(Server):
    """A backend with nothing in front of it."""

    def launch(self):
        program = (self.codex, "app-server") if self.kind == "codex" else BUILTIN.command[:-2]
        # In a session of its own, as senpid's is: Linux shares out the processors by session.
        self._process = self.spawn(*program, "--listen", self.url, start_new_session=True)

    def stop(self):
        self.disconnect()
        self._process.terminate()
        self._process.wait()

    def recover(self, client, patience):
        """The same, if it is started again at once."""
        began = self.kill_backend()
        self._process.wait()
        self.start()[1].call("thread/list", {"limit": 1})
        return now() - began


class Managed(Server):
    """`stop_command` ends the app-server; `quit_command`, which is not timed, ends a manager that outlives it."""

    quit_command = None

    def launch(self):
        self._starting = self.spawn(*self.start_command)

    def start(self):
        started = super().start()
        check(self._starting.wait() == 0, f"{self.start_command} failed")
        return started

    def stop(self):
        self.disconnect()
        backend = self.backend()
        began = now()
        self.run(*self.stop_command)
        wait_for_exit(backend.pid)
        took = now() - began
        if self.quit_command:
            self.run(*self.quit_command)
            wait_until(lambda: not self.site.processes())
        return took


class Supervised(Managed):
    start_command, stop_command = (SENPID, "start"), (SENPID, "stop")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.url = self.site.url

    def senpid(self, *words, expect=""):
        return self.run(SENPID, *words, expect=expect)

    def status(self):
        return self.senpid("status", expect="running")

    def recover(self, client, patience):
        """The same, but on the connection that the client had before."""
        began = self.kill_backend()
        try:
            client.call("thread/list", {"limit": 1})
        except Wrong:  # it may have been passed on before the death was noticed
            client.call("thread/list", {"limit": 1})
        return now() - began


class CodexDaemon(Managed):
    start_command, stop_command = ((CODEX, "app-server", "daemon", verb) for verb in ("start", "stop"))

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.url = f"unix://{self.env['CODEX_HOME']}/app-server-control/app-server-control.sock"

    def status(self):
        return self.run(CODEX, "app-server", "daemon", "version", expect='"running"')


class Supervisord(Managed):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        config = self.folder / "supervisord.conf"
        config.write_text(
            f"[supervisord]\nlogfile={self.folder}/log\npidfile={self.folder}/pid\nchildlogdir={self.folder}\n"
            f"[unix_http_server]\nfile={self.folder}/control.sock\n"
            f"[supervisorctl]\nserverurl=unix://{self.folder}/control.sock\n"
            "[rpcinterface:supervisor]\nsupervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
            f"[program:codex]\ncommand={shlex.join([CODEX, 'app-server', '--listen', self.url])}\n"
            "startsecs=0\nautorestart=true\n"
        )
        self._control = (SUPERVISORD.with_name("supervisorctl"), "-c", config)
        self.start_command = (SUPERVISORD, "-c", config)
        self.stop_command, self.quit_command = (*self._control, "stop", "codex"), (*self._control, "shutdown")

    def status(self):
        return self.run(*self._control, "status", expect="RUNNING")


class Pm2(Managed):
    stop_command, quit_command = ("pm2", "stop", "codex"), ("pm2", "kill")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.env |= {"PM2_HOME": str(self.folder / "pm2"), "PM2_DISCRETE_MODE": "1", "PM2_DISABLE_VERSION_CHECK": "1"}
        app = {"name": "codex", "script": CODEX, "args": ["app-server", "--listen", self.url], "interpreter": "none"}
        config = self.folder / "pm2.json"
        config.write_text(json.dumps({"apps": [app]}))
        self.start_command = ("pm2", "start", config)

    def status(self):
        return self.run("pm2", "status", expect="online")
