"""Where a path really leads, and which links it passes on the way."""

import os
from collections.abc import Iterator
from pathlib import Path

_MAX_LINKS = 40


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def links_to(path: Path) -> Iterator[Path]:
    """The real location of every symlink that resolving `path` passes through."""
    pending = [path]
    for _ in range(_MAX_LINKS):
        if not pending:
            return
        path = pending.pop()
        for step in (path, *path.parents):
            if os.path.islink(step):
                link = real(step.parent) / step.name
                yield link
                pending.append(link.parent / os.readlink(link))
