"""A long-lived process's memory: how much it has, and giving back what it no longer needs."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from glob import glob
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process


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


def _over_tree(pid: int, measure: "Callable[[Process], int]") -> Iterator[int]:
    import psutil

    waiting = [pid]
    while waiting:
        member = waiting.pop()
        with suppress(psutil.Error):
            yield measure(psutil.Process(member))
            waiting += children_of(member)


def resident_bytes_of_tree(pid: int) -> int:
    return sum(_over_tree(pid, lambda process: process.memory_info().rss))


def descriptors_of_tree(pid: int) -> int:
    """Of the first two: Codex from npm is a wrapper around the real program."""
    return max(islice(_over_tree(pid, lambda process: process.num_fds()), 2), default=0)
