"""Files that live in memory, for handing secrets to another process. Linux only."""

import functools
import os
from typing import Any

_MFD_CLOEXEC = 1


def memory_file(data: bytes = b"") -> int:
    """Its descriptor. Python from conda-forge has no `os.memfd_create`, so this calls the C library."""
    import ctypes

    descriptor: int = _c_library().memfd_create(b"senpid", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.pwrite(descriptor, data, 0)
    return descriptor


@functools.cache
def _c_library() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)
