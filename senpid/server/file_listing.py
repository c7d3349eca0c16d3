"""The paths under one root that no ignore rule hides. Only the folders that have changed are read again."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import rignore

from senpid.server.errors import refusal

MAX_PATHS = 1_000_000

_RULE_FILES = (".gitignore", ".ignore", ".git/info/exclude")
_RULES_UNDER = {name.partition("/")[0]: name for name in _RULE_FILES}  # by the entry of a folder that leads there
_SECOND = 1_000_000_000
_CLOCK_TICK = _SECOND // 50  # file times come from a clock that lags by up to a scheduler tick

Stamp = tuple[int, int]
_MISSING: Stamp = (0, 0)
_UNSETTLED: Stamp = (0, -1)


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return _MISSING
    return status.st_ino, status.st_ctime_ns


def _settled_stamp(path: str, began: int) -> Stamp:
    """A change during the walk, or in the same tick as its start, may have been missed."""
    _, at = stamp = _stamp(path)
    return stamp if at < began - (_CLOCK_TICK if at % _SECOND else 2 * _SECOND) else _UNSETTLED


def _ancestry(folder: str) -> list[str]:
    """The folder, and each that is above it."""
    parent = os.path.dirname(folder)
    return [folder] if parent == folder else [folder, *_ancestry(parent)]


def _outside_rules(root: str) -> list[str]:
    """The files beyond `root` that decide what is ignored in it, whether or not they exist now."""
    git_home = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
    inherited = [os.path.join(folder, name) for folder in _ancestry(root) for name in (*_RULE_FILES, ".git/config")]
    return [*inherited, f"{git_home}/ignore", f"{git_home}/config", os.path.expanduser("~/.gitconfig")]


def _walk(root: str, in_repository: bool, skip: Callable[[object], bool] | None) -> Iterator[str]:
    # Outside a repository, a parent's rules are someone else's: a home folder often ignores `*`.
    walker = rignore.walk(
        root,  # type: ignore[arg-type]  # it takes any path-like
        ignore_hidden=False,
        require_git=in_repository,
        read_parents_ignores=in_repository,
        overrides=["!.git"],
        should_exclude_entry=skip,
    )
    while True:
        try:
            yield from map(str, walker)
        except (OSError, ValueError):
            continue  # a folder that cannot be read, or a name that is no UTF-8; the walk goes on
        return


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads in a circle, or where we may not look
        return False


class _Folder:
    __slots__ = ("entries", "path", "rules", "stamp", "subfolders")

    def __init__(self, path: str, began: int) -> None:
        self.path = path
        self.entries: list[str] = []  # from the root
        found: list[os.DirEntry[str]] = []
        with suppress(OSError):
            found = list(os.scandir(path))
        self.subfolders = {entry.name for entry in found if _is_folder(entry)} or ()
        rules = [f"{path}/{_RULES_UNDER[entry.name]}" for entry in found if entry.name in _RULES_UNDER]
        self.rules = {file: _settled_stamp(file, began) for file in rules}
        self.stamp = _settled_stamp(path, began)


class Listing:
    """`paths` can change only if a folder or a file of rules does. Call `refresh` before each use."""

    def __init__(self, root: str) -> None:
        self.paths: list[str] = []
        self._root = root
        self._prefix = len(root.rstrip("/")) + 1
        self._folders: dict[str, _Folder] = {}  # by path from the root
        self._rules: dict[str, Stamp] = {}
        self._in_repository = False

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def refresh(self) -> bool:
        """Catch up with the disk. False if nothing had changed."""
        began, root = time.time_ns(), self._root
        in_repository = any(os.path.exists(f"{folder}/.git") for folder in _ancestry(root))
        same_rules = in_repository == self._in_repository and all(
            _stamp(file) == stamp for file, stamp in self._rules.items()
        )
        kept = dict(self._folders) if same_rules else {}
        changed = [name for name, folder in kept.items() if _stamp(folder.path) != folder.stamp]
        if kept and not changed:
            return False
        for name in changed:
            while kept.pop(name, None):  # the walk reaches it through its parents
                name = name.rpartition("/")[0]
        read = self._read(kept, in_repository, began)
        old = self._folders
        if kept and any(folder.rules != old[name].rules for name, folder in read.items() if name in old):
            kept, read = {}, self._read({}, in_repository, began)
        self._assemble(kept | read)
        self._in_repository = in_repository
        self._rules = {file: _settled_stamp(file, began) for file in _outside_rules(root)}
        for folder in self._folders.values():
            self._rules |= folder.rules
        return True

    def _read(self, kept: dict[str, _Folder], in_repository: bool, began: int) -> dict[str, _Folder]:
        """Walk all but the folders in `kept`."""
        read = {"": _Folder(self._root, began)}

        def skip(path: object) -> bool:
            name = str(path)[self._prefix :]
            if name in kept and (parent := read.get(name.rpartition("/")[0])):
                parent.entries.append(name)
                return True
            return False

        walk = _walk(self._root, in_repository, skip if kept else None) if os.path.isdir(self._root) else ()
        for count, path in enumerate(walk):
            if count % 4096 == 0:
                self._check_size(count)
            name = path[self._prefix :]
            above, _, last = name.rpartition("/")
            if name and (parent := read.get(above)):
                parent.entries.append(name)
                if last in parent.subfolders:
                    read[name] = _Folder(path, began)
        for folder in read.values():
            folder.entries.sort()
        return read

    def _assemble(self, known: dict[str, _Folder]) -> None:
        """Keep the folders that can still be reached, and list their entries, the shallowest first."""
        folders: dict[str, _Folder] = {}
        paths: list[str] = []
        reached = [""]
        for name in reached:
            folder = folders[name] = known[name]
            paths += folder.entries
            if folder.subfolders:
                reached += [entry for entry in folder.entries if entry in known]
        self._check_size(len(paths))
        self._folders, self.paths = folders, paths

    def _check_size(self, count: int) -> None:
        if count > MAX_PATHS:
            raise refusal(f"{self._root} holds more than {MAX_PATHS} paths; search a smaller folder")
