"""Facts about the process at the other end of a Unix socket."""

import os
from contextlib import suppress


def folder_of(pid: int | None) -> str | None:
    """A client's working folder, if that is a place where a thread could work."""
    import psutil

    with suppress(psutil.Error, OSError):
        cwd = psutil.Process(pid).cwd() if pid else ""
        if cwd != "/" and os.path.isdir(cwd) and cwd.isprintable():
            return cwd
    return None
