"""The lock that a supervisor holds for its whole life: the only proof that one is alive."""

import fcntl
import os
from typing import TYPE_CHECKING

from senpid.instance.paths import Instance

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PATIENCE_SECONDS = 0.1  # `is_locked` holds it for an instant


def acquire(instance: Instance) -> "BaseFileLock | None":
    """None if a supervisor has it. It is held until it is released or no longer referenced."""
    import filelock

    lock = filelock.FileLock(instance.lock_file, mode=0o600, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(timeout=_PATIENCE_SECONDS, poll_interval=0.01)
    except filelock.Timeout:
        return None
    return lock


def is_locked(instance: Instance) -> bool:
    """Unlike `acquire`, this creates nothing, and two callers cannot take each other for a supervisor."""
    try:
        descriptor = os.open(instance.lock_file, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
