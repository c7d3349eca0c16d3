"""The lock that a supervisor holds for its whole life: the only proof that one is alive."""

import fcntl
import os
import time
from contextlib import suppress
from typing import BinaryIO

from senpid.instance.files import open_private
from senpid.instance.paths import Instance

_ATTEMPTS = 10  # `is_locked` holds it for an instant


def acquire(instance: Instance) -> BinaryIO | None:
    """None if a supervisor has it. It is held until the file is closed, and so can be kept through an exec."""
    for _ in range(_ATTEMPTS):
        file = open(instance.lock_file, "ab", buffering=0, opener=open_private)  # noqa: SIM115
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if is_current(instance, file):
                return file
        file.close()
        time.sleep(0.01)
    return None


def is_current(instance: Instance, file: BinaryIO) -> bool:
    """False once the lock's file has been deleted or replaced."""
    with suppress(OSError):
        return os.path.samestat(os.fstat(file.fileno()), instance.lock_file.stat())
    return False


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
