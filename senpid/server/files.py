"""Fuzzy search of file names, over a cached walk that is checked against the disk at each query."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import frizbee
import rignore

from senpid.protocol.envelope import Json
from senpid.server.errors import refusal

MAX_RESULTS = 50
MAX_PATHS = 1_000_000
MAX_CACHED_ROOTS = 8

_RULE_FILES = (".gitignore", ".ignore", ".git/info/exclude")
_SECOND = 1_000_000_000
_CLOCK_TICK = _SECOND // 50  # file times come from a clock that lags by up to a scheduler tick


def _changed_at(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0


def _walk(root: Path) -> Iterator[str]:
    # Outside a repository, a parent's rules are someone else's: a home folder often ignores `*`.
    in_repository = any(os.path.exists(folder / ".git") for folder in (root, *root.parents))
    walker = rignore.walk(
        root,
        ignore_hidden=False,
        require_git=in_repository,
        read_parents_ignores=in_repository,
        overrides=["!.git"],
    )
    while True:
        try:
            yield from map(str, walker)
        except (OSError, ValueError):
            continue  # a folder that cannot be read, or a name that is no UTF-8; the walk goes on
        return


def _outside_rules(root: Path) -> list[str]:
    """The files beyond `root` that decide what is ignored in it, whether or not they exist now."""
    git_home = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
    inherited = [str(folder / name) for folder in (root, *root.parents) for name in (*_RULE_FILES, ".git/config")]
    return [*inherited, f"{git_home}/ignore", f"{git_home}/config", os.path.expanduser("~/.gitconfig")]


class Listing:
    """The paths under one root. They can change only if a folder or a file of rules does."""

    def __init__(self, root: str, given_up: Callable[[], bool]) -> None:
        began = time.time_ns()
        self.paths: list[str] = []
        self.folders: set[str] = set()
        watched = [root, *_outside_rules(Path(root))]
        prefix = len(root.rstrip("/")) + 1
        for path in _walk(Path(root)) if os.path.isdir(root) else ():
            name = path[prefix:]
            if not name:
                continue
            self.paths.append(name)
            if len(self.paths) % 4096 == 0 and given_up():
                raise refusal("the app-server is stopping")
            if len(self.paths) > MAX_PATHS:
                raise refusal(f"{root} holds more than {MAX_PATHS} paths; search a smaller folder")
            if os.path.isdir(path):
                self.folders.add(name)
                watched += [path, *filter(os.path.exists, (f"{path}/{rules}" for rules in _RULE_FILES))]
        self.paths.sort()
        self.haystacks = frizbee.Haystacks(self.paths)
        self._watched = watched
        self._stamps = list(map(_changed_at, watched))
        # A change during the walk, or in the same tick as its start, may have been missed.
        self._settled = all(at < began - (_CLOCK_TICK if at % _SECOND else 2 * _SECOND) for at in self._stamps)

    def is_current(self) -> bool:
        return self._settled and self._stamps == list(map(_changed_at, self._watched))


def _character_indices(path: str, byte_offsets: Sequence[int]) -> list[int]:
    encoded = path.encode()
    return sorted({len(encoded[:offset].decode(errors="ignore")) for offset in byte_offsets})


class FileSearch:
    """Works in one thread of its own, so that a long walk holds up nothing but other file searches."""

    def __init__(self) -> None:
        self._listings: dict[str, Listing] = {}  # least recently used first
        self._worker = ThreadPoolExecutor(1)
        self._closed = False

    async def search(self, query: str, roots: Sequence[str]) -> list[Json]:
        return await asyncio.get_running_loop().run_in_executor(self._worker, self._search, query, roots)

    def close(self) -> None:
        """Give up any walk that is under way."""
        self._closed = True

    def _listing(self, root: str) -> Listing:
        listing = self._listings.pop(root, None)
        if listing is None or not listing.is_current():
            listing = Listing(root, lambda: self._closed)
        self._listings[root] = listing
        if len(self._listings) > MAX_CACHED_ROOTS:
            del self._listings[next(iter(self._listings))]
        return listing

    def _search(self, query: str, roots: Sequence[str]) -> list[Json]:
        words = query.split()
        if not words:
            return []
        matcher = frizbee.Matcher.from_patterns(words, max_items=MAX_RESULTS, casing="ignore")
        found: list[Json] = []
        for root in dict.fromkeys(roots):
            listing = self._listing(os.path.realpath(root))
            best = [listing.paths[match.index] for match in matcher.match_list(listing.haystacks)]
            for match in matcher.match_list_indices(best):
                path = best[match.index]
                found.append(
                    {
                        "root": root,
                        "path": path,
                        "match_type": "directory" if path in listing.folders else "file",
                        "file_name": os.path.basename(path),
                        "score": match.score,
                        "indices": _character_indices(path, match.indices),
                    }
                )
        return sorted(found, key=lambda file: (-file["score"], file["path"]))[:MAX_RESULTS]
