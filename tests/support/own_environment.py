"""What senpid sees as this process's environment.

A thread gets the environment that its client was started with. For the clients in a test, that would be the
test run's, with the user's real HOME. So it is overwritten where the kernel reads it.
"""

import ctypes
import os
import sys
from pathlib import Path


def show_environment(variables):
    """With none, this process's threads get the instance's baseline. `os.environ` and children are not affected."""
    if sys.platform != "linux":
        return
    os.environ.update(os.environ.copy())  # the C library then has copies of its own
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    block = b"".join(os.fsencode(f"{name}={value}\0") for name, value in variables.items())
    assert len(block) <= end - start, "they do not fit"
    ctypes.memmove(start, block.ljust(end - start, b"\0"), end - start)
