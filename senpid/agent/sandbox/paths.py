"""Where a path really leads, and which links it passes on the way."""

import functools
import os
import stat
import unicodedata
from collections.abc import Hashable, Iterator
from pathlib import Path

_MAX_LINKS = 40


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


@functools.lru_cache(1024)
def ancestors(path: str) -> tuple[str, ...]:
    """The path, and then each folder above it, by name alone. `Path.parents` is too slow to use at every request."""
    start = Path(path)
    return tuple(map(str, (start, *start.parents)))


class Disk:
    """Looks at each name once, since many paths share their folders. So it is good for a moment only."""

    def __init__(self) -> None:
        self._lineages: dict[str, tuple[Hashable, ...]] = {}
        self._through_links: set[str] = set()

    def lineage(self, path: Path | str) -> tuple[Hashable, ...]:
        """What tells the file from all others, and then the same for each folder above it.

        A name will not do. One file can have several real paths: on macOS through a firmlink, or in another case.
        """
        unknown = [str(path)]
        if known := self._lineages.get(unknown[0]):
            return known
        while unknown[-1] not in self._lineages and (parent := os.path.dirname(unknown[-1])) != unknown[-1]:
            unknown.append(parent)
        for name in reversed(unknown):
            if name in self._lineages:
                continue
            parent, last = os.path.split(name)
            above = self._lineages[parent] if last else ()
            try:
                status = os.lstat(name)
                identity: Hashable = status.st_dev, status.st_ino
                is_link = stat.S_ISLNK(status.st_mode)
            except OSError:
                identity, is_link = (above[0], unicodedata.normalize("NFD", last).casefold()), False
            self._lineages[name] = (identity, *above)
            if is_link or last == ".." or parent in self._through_links:
                self._through_links.add(name)
        return self._lineages[unknown[0]]

    def real(self, path: Path) -> Path:
        return path if self._is_plain(path) else real(path)

    def links_to(self, path: Path) -> Iterator[Path]:
        """The real location of every symlink that resolving `path` passes through."""
        pending = [] if self._is_plain(path) else [path]
        for _ in range(_MAX_LINKS):
            if not pending:
                return
            path = pending.pop()
            for step in (path, *path.parents):
                if os.path.islink(step):
                    link = real(step.parent) / step.name
                    yield link
                    pending.append(link.parent / os.readlink(link))

    def _is_plain(self, path: Path) -> bool:
        self.lineage(path)
        return str(path) not in self._through_links
