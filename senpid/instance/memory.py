"""A long-lived process's memory: how much it has, and giving back what it no longer needs."""

import gc
import sys
from contextlib import suppress
from glob import glob
from pathlib import Path


def give_back_memory() -> None:
    gc.collect()
    if sys.platform == "linux":
        import ctypes

        # glibc keeps freed pages until it is asked. musl has no such call, and needs none.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def children_of(pid: int) -> list[int]:
    """Empty once it has gone. psutil would read every process of the machine, which is too slow for `status`."""
    children: list[int] = []
    if listings := glob(f"/proc/{pid}/task/*/children"):
        for listing in listings:
            with suppress(OSError):
                children += map(int, Path(listing).read_bytes().split())
        return children
    import psutil

    with suppress(psutil.Error):
        children = [child.pid for child in psutil.Process(pid).children()]
    return children


def resident_bytes_of_tree(pid: int) -> int:
    import psutil

    total, waiting = 0, [pid]
    while waiting:
        member = waiting.pop()
        with suppress(psutil.Error):
            total += psutil.Process(member).memory_info().rss
            waiting += children_of(member)
    return total
