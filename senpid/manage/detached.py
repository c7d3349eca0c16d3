"""Starting and stopping a supervisor that no service manager owns."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NoReturn

from senpid.errors import SenpidError
from senpid.instance.flags import Flags
from senpid.instance.lock import is_locked
from senpid.instance.paths import Instance
from senpid.instance.record import identity, recorded_pid
from senpid.instance.status import instance_status
from senpid.manage.control import Refused, Silent, Unreachable, read_outcome
from senpid.manage.status import SLOW_SECONDS, await_answer, join_running, reach
from senpid.processes import tree
from senpid.progress import Progress
from senpid.protocol.types import Json

_EXIT_SECONDS = 60.0
_QUIET_SECONDS = 2.0  # a wait longer than this is explained


def supervisor_command(instance: Instance, flags: Flags, *, foreground: bool) -> list[str]:
    # -P keeps the current folder, which is some project's, off the import path.
    command = [sys.executable, "-P", "-m", "senpid.supervisor", instance.name, json.dumps(flags)]
    return [*command, "--foreground"] if foreground else command


def become_supervisor(instance: Instance, flags: Flags) -> NoReturn:
    """Keep this pid, which a service manager or container watches, and shed the CLI's memory."""
    command = supervisor_command(instance, flags, foreground=True)
    os.execve(command[0], command, _supervisor_environment(instance))


def _supervisor_environment(instance: Instance) -> dict[str, str]:
    environment = dict(os.environ)
    environment.pop(tree.MARK_VARIABLE, None)
    if environment.get("SENPID_HOME"):
        environment["SENPID_HOME"] = str(instance.state_root)
    return environment


def _leave_the_unit() -> list[str]:
    """What to run the supervisor with, if we are the command of a systemd user unit or a step of its script.

    When such a unit ends, as a timer's does straight after `ask --detach`, systemd kills all that it has started.
    """
    is_units_command = os.environ.get("SYSTEMD_EXEC_PID") in (str(os.getpid()), str(os.getppid()))
    if is_units_command and "MANAGERPID" in os.environ:  # which only a user's manager sets
        from shutil import which

        if program := which("systemd-run") or which("systemd-run", path=os.defpath):
            return [program, "--user", "--scope", "--quiet", "--collect", "--"]
    return []


def start(instance: Instance, flags: Flags, progress: Progress, *, on_demand: bool = False) -> Json:
    """Returns once the backend has answered through the public socket.

    `on_demand` says that the caller only needs an instance, and has no intention of owning it.
    """
    prefix = _leave_the_unit() if on_demand else []
    while True:
        try:
            return join_running(instance, flags, progress)
        except Unreachable:
            try:
                return _spawn(instance, flags, progress, prefix) | {"status": "started"}
            except Refused as refusal:
                if refusal.kind != "locked":  # else another start has won, and we wait for its daemon
                    raise


def _spawn(instance: Instance, flags: Flags, progress: Progress, prefix: list[str]) -> Json:
    child = subprocess.Popen(
        [*prefix, *supervisor_command(instance, flags, foreground=False)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=_supervisor_environment(instance),
        start_new_session=True,
    )
    output = child.stdout
    assert output

    def lines() -> Iterator[bytes]:
        if not select.select([output], [], [], _QUIET_SECONDS)[0]:
            progress(f"waiting for the backend to answer; {instance.command('logs -f')} shows what it says")
        yield from output

    stray_lines = ["it said nothing"]
    with output:
        try:
            started = read_outcome(lines(), stray_lines.append)
        except Refused:
            child.wait()
            raise
    if started is None:
        if child.wait() == 0:
            raise SenpidError(f"instance {instance.name} was stopped while it started")
        raise SenpidError(f"the supervisor died while it started: {stray_lines[-1]}", f"see {instance.command('logs')}")
    child.returncode = 0  # it is meant to outlive us, which Popen would warn of
    return started


def stop(instance: Instance, progress: Progress, *, timeout: float | None, now: bool) -> Json:
    """Returns once the supervisor and all that it started have gone."""
    if suspended := recorded_pid(instance):
        with suppress(ProcessLookupError):
            os.kill(suspended, signal.SIGCONT)  # as after Ctrl-Z, when it could still end its turns properly
    try:
        pid = await_answer(instance, progress, extra_seconds=0.1 if now else SLOW_SECONDS)["pid"]
        known_as = identity(pid)
        reach(instance, "stop", progress, timeout=timeout, now=now)
    except Unreachable:
        _sweep(instance)
        return instance_status(instance, "not-running")
    except Silent:
        pid = recorded_pid(instance)
        if pid is None:
            raise SenpidError(
                f"a process holds {instance.lock_file} and does not answer, and the record does not say which",
                "find it with `fuser` or `lsof`, and end it",
            ) from None
        progress(f"the supervisor does not answer; killing pid {pid}")
        known_as = identity(pid)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    # Its pid means nothing here if it runs in another pid namespace.
    _wait_until(lambda: identity(pid) != known_as if known_as else not is_locked(instance), instance, progress)
    _sweep(instance)
    return instance_status(instance, "stopped")


def _wait_until(gone: Callable[[], bool], instance: Instance, progress: Progress) -> None:
    began, explained = time.monotonic(), False
    while not gone():
        waited = time.monotonic() - began
        if waited > _EXIT_SECONDS:
            raise SenpidError(f"instance {instance.name} did not exit", f"see {instance.command('logs')}")
        if waited > _QUIET_SECONDS and not explained:
            progress("waiting for the backend to exit")
            explained = True
        time.sleep(0.001 + waited / 50)


def _sweep(instance: Instance) -> None:
    """A record with no supervisor means that one was killed, and may have left processes."""
    if instance.record_file.exists():
        from senpid.instance.lock import acquire

        if lock := acquire(instance):
            tree.sweep(tree.mark_prefix(instance))
            instance.record_file.unlink(missing_ok=True)
            lock.close()
