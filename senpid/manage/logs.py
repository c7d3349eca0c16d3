"""Reading an instance's log."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from senpid.errors import SenpidError
from senpid.instance.paths import Instance

_POLL_SECONDS = 0.2


def _open(path: Path) -> TextIO:
    return open(path, encoding="utf-8", errors="replace")


def read_log(instance: Instance, count: int, *, follow: bool) -> Iterator[str]:
    """The last `count` lines and then, with `follow`, each new one, across rotations."""
    path = instance.log_file
    if not path.exists():
        raise SenpidError(f"instance {instance.name} has no log yet", f"run {instance.command('start')}")
    latest: deque[str] = deque(maxlen=count)
    with suppress(FileNotFoundError), _open(path.with_name(f"{path.name}.1")) as older:
        latest.extend(older)
    file = _open(path)
    try:
        latest.extend(file)
        yield from latest
        while follow:
            time.sleep(_POLL_SECONDS)
            with suppress(FileNotFoundError):
                rotated = not os.path.samestat(os.fstat(file.fileno()), path.stat())
                yield from file.readlines()
                if rotated:
                    file, finished = _open(path), file
                    finished.close()
    finally:
        file.close()
