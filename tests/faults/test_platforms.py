"""Facts of other platforms, imitated in each of senpid's processes by a `sitecustomize` module."""

import os
import signal
import sys

import psutil
import pytest

from senpid.instance.record import identity
from senpid.supervisor.peers import describe
from tests.support.daemon import is_alive
from tests.support.waiting import wait_until

# conda-forge builds Python against an old C library.
CONDA = "import os; vars(os).pop('memfd_create', None)"

# No process adopts orphans there, and psutil gives no environment for Apple's own programs, or raises SystemError.
MACOS = """
import sys, types, psutil
from senpid.agent import process as commands
from senpid.supervisor import children, process

def environ(self, real=psutil.Process.environ):
    if self.name() in ("sh", "init", "systemd"):
        raise SystemError("<built-in function proc_environ> returned a result with an exception set")
    return {} if self.name() == "sleep" else real(self)

psutil.Process.environ = environ
commands.sys = children.sys = process.sys = types.SimpleNamespace(**vars(sys) | {"platform": "darwin"})
"""


def start_as(platform, senpid):
    folder = senpid.folder / "platform"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(platform)
    senpid.env["PYTHONPATH"] = str(folder)
    senpid.configure(f'{senpid.instance.config_file.read_text()}[instances.default.env]\nPYTHONPATH = "{folder}"\n')
    return senpid.start()


def test_the_supervisor_is_replaced_on_a_python_without_memfd_create(senpid, model):
    started = start_as(CONDA, senpid.use("builtin", model))
    replaced = senpid.json("reexec")
    assert (replaced["pid"], replaced["reexecs"]) == (started["pid"], 1)


@pytest.mark.parametrize("ending", ["stop", "backend killed", "supervisor killed"])
@pytest.mark.parametrize("kind", ["codex", "builtin"])
def test_on_macos_a_process_with_no_readable_environment_ends_with_the_backend(senpid, model, kind, ending):
    started = start_as(MACOS, senpid.use(kind, model))
    # Codex itself ends what a finished command has left, so its command must still run.
    script = "run sleep 300 >/dev/null 2>&1 & echo $! > next; mv next pid" + ("; wait" if kind == "codex" else "")
    senpid.run("ask", "--sandbox", "danger-full-access", *(["--detach"] if kind == "codex" else []), script)
    wait_until((senpid.project / "pid").exists)
    orphan = int((senpid.project / "pid").read_text())
    if kind == "codex":
        senpid.status()  # a health probe, as comes every few seconds
    assert is_alive(orphan)
    if ending == "stop":
        senpid.run("stop", "--now")
    else:
        os.kill(senpid.backend_pid() if ending == "backend killed" else started["pid"], signal.SIGKILL)
    wait_until(lambda: not is_alive(orphan))


@pytest.mark.parametrize("error", [SystemError(), OSError(0, "Undefined error")])
def test_on_macos_a_command_line_that_psutil_fails_to_read_counts_as_unknown(monkeypatch, error):
    def fail(process):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(psutil.Process, "name", lambda process: "codex")
        patch.setattr(psutil.Process, "cmdline", fail)
        patch.setattr(sys, "platform", "darwin")
        assert identity(os.getpid()) is None
        assert describe(os.getpid(), with_environment=True).cwd is None
