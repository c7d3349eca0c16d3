"""Facts about the process at the other end of a Unix socket."""

import hashlib
import os
from contextlib import suppress

from senpid.processes.tree import environment_of
from senpid.relay.events import Process
from senpid.supervisor.process import as_text

# Whoever is behind one of these is elsewhere, and its own folder and variables are nobody's choice.
_FORWARDERS = frozenset({"sshd", "sshd-session", "ssh", "socat", "systemd-socket-proxyd", "systemd-socket-"})
_MAX_ENVIRONMENT_CHARS = 1024 * 1024


def describe(pid: int, *, with_environment: bool) -> Process:
    import psutil

    with suppress(psutil.Error, OSError, SystemError):  # the last comes from a command line that macOS hides
        process = psutil.Process(pid)
        if (name := process.name()) in _FORWARDERS:
            return Process()
        cwd: str | None = process.cwd()
        if not cwd or cwd == "/" or not (os.path.isdir(cwd) and cwd.isprintable()):
            cwd = None  # no place where a thread could work
        lists_all = name.startswith("codex") and "--all" in process.cmdline()
        variables = _usable(environment_of(process)) if with_environment else {}
        digest = hashlib.sha256(repr(sorted(variables.items())).encode()).hexdigest()[:32] if variables else ""
        return Process(cwd, lists_all, digest, variables)
    return Process()


def _usable(environ: dict[str, str]) -> dict[str, str]:
    variables = as_text(environ)
    return variables if sum(map(len, variables.values())) <= _MAX_ENVIRONMENT_CHARS else {}
