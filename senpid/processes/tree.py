"""Ending what a backend started. `python -m senpid.processes.tree MARK SESSION` does it for a dead supervisor.

Every process of a backend inherits a mark in its environment, which proves whose it is after the
supervisor and its record have gone. Codex strips that mark from its MCP servers, which stay in its session.
"""

import os
import sys
import time
from collections.abc import Callable, Container
from contextlib import suppress
from typing import TYPE_CHECKING

from senpid.instance.paths import Instance

if TYPE_CHECKING:
    from psutil import Process

MARK_VARIABLE = "SENPID_TREE"
_GIVE_UP_SECONDS = 5.0  # a process stuck in the kernel outlives SIGKILL


def mark_prefix(instance: Instance) -> str:
    return f"{instance.key}:"


def new_mark(instance: Instance) -> str:
    return mark_prefix(instance) + os.urandom(8).hex()


def environment_of(process: "Process") -> dict[str, str]:
    """Empty where it cannot be read. On macOS that is so for Apple's own programs, and psutil can raise SystemError."""
    import psutil

    with suppress(psutil.AccessDenied, OSError, SystemError):
        return process.environ()
    return {}


def sweep(
    prefix: str, variable: str = MARK_VARIABLE, *, session: int | None = None, known: Container["Process"] = ()
) -> int:
    """Kill every process whose mark starts with `prefix`, that is in `session` or is `known`, and their descendants.

    Returns how many. A session's number is reused once it is empty, so only give one whose leader has just gone.
    """
    import psutil

    # The caller may itself be a command of that backend.
    spared = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}

    def marked() -> list["Process"]:
        found = []
        for pid in set(psutil.pids()) - spared:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                is_ours = os.getsid(pid) == session or process in known
                if is_ours or environment_of(process).get(variable, "").startswith(prefix):
                    found += [process, *process.children(recursive=True)]
        return found

    return kill_all(marked)


def kill_all(find: Callable[[], list["Process"]]) -> int:
    """Kill until `find` gives nothing alive, since a process can fork while others are being killed."""
    import psutil

    killed: set[Process] = set()
    deadline = time.monotonic() + _GIVE_UP_SECONDS
    while time.monotonic() < deadline:
        alive = False
        for process in {*find(), *killed}:
            with suppress(psutil.Error):
                process.kill()  # a zombie too, whose other threads may still run
                killed.add(process)
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    alive = True
        if not alive:
            break
        time.sleep(0.002)
    return len(killed)


if __name__ == "__main__":
    sweep(sys.argv[1], session=int(sys.argv[2]) if sys.argv[2].isdecimal() else None)
