"""One table of rights by path, from which both the command sandbox and the file tools work."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path

from msgspec import Struct

from senpid.agent.settings import ReadOnly, ThreadSettings, WorkspaceWrite

_MAX_LINKS = 40


class Right(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class OwnPaths(Struct, frozen=True):
    """senpid's files. The config's folder is among `hidden`, but its skills can always be read."""

    config_folder: Path
    hidden: Sequence[Path]


class Access:
    """Rights by real path. The deepest rule wins, and on the same path the strictest.

    It describes the disk as it is now, so make a new one for each use.
    """

    def __init__(self, settings: ThreadSettings, own: OwnPaths) -> None:
        policy = settings.sandbox
        self.confined = settings.confined
        self.network = True
        self.rules = {Path("/"): Right.READ if self.confined else Right.WRITE}
        self.problems: list[str] = []
        if not isinstance(policy, ReadOnly | WorkspaceWrite):
            return
        self.network = policy.network_access
        cwd = Path(settings.cwd)
        projects = [cwd, *(cwd / root for root in policy.writable_roots)] if isinstance(policy, WorkspaceWrite) else []
        roots = projects + _temporary_folders(policy)

        # A command could have planted a link inside a root, to turn another root towards anywhere.
        real_roots = [real(root) for root in roots]
        distrusted = []
        for root, target in zip(roots, real_roots, strict=True):
            if any(link.is_relative_to(other) for link in _links_to(root) for other in real_roots):
                distrusted.append(root)
            elif target.is_dir():
                self.rules[target] = Right.WRITE
        for path in own.hidden:
            self.rules[real(path)] = Right.NONE
        for path in (cwd, own.config_folder / "skills"):
            if path not in distrusted and self.right(real(path)) is Right.NONE:
                self.rules.setdefault(real(path), Right.READ)

        config_folder = real(own.config_folder)
        if self.right(config_folder.parent) is Right.WRITE:
            with contextlib.suppress(OSError):  # a mount needs a folder, and a command must not make it first
                config_folder.mkdir(0o700, parents=True)
        for path in (*own.hidden, *_git_folders(projects)):
            self._protect(path)
        for root, target in zip(projects, real_roots, strict=False):
            if target.is_dir() and self.right(target) is not Right.WRITE:
                why = (
                    "is reached through a symlink that commands could change"
                    if root in distrusted
                    else "holds or leads to protected files"
                )
                self.problems.append(f"The sandbox keeps {root} read-only, because it {why}.")

    def right(self, path: Path) -> Right:
        """The right to a path that holds no symlink."""
        name = _prefix(path)
        matches = ((_prefix(rule), right) for rule, right in self.rules.items())
        return min((-len(rule), right) for rule, right in matches if name.startswith(rule))[1]

    def tool_right(self, path: Path) -> Right:
        """The same for the file tools, which run in the server and so would see its own /proc."""
        if not self.confined:
            return Right.WRITE
        if path.is_relative_to("/proc"):
            return Right.NONE
        in_git = any(part.casefold() == ".git" for part in path.parts)
        return min(self.right(path), Right.READ if in_git else Right.WRITE)

    def layers(self) -> list[tuple[Path, Right]]:
        """The rules that change something, outermost first."""
        return [
            (path, right)
            for path, right in sorted(self.rules.items())
            if path == path.parent or right is Right.WRITE or right is not self.right(path.parent)
        ]

    def pinned(self) -> set[Path]:
        """Writable folders that must not be renamed, since that would carry a rule's path away."""
        parents = {parent for path, _ in self.layers() for parent in path.parents}
        return {parent for parent in parents - self.rules.keys() if self.right(parent) is Right.WRITE}

    def _protect(self, path: Path) -> None:
        """Make `path` read-only, and with it the folder of any link by which it could be redirected."""
        for each in (real(path), *(link.parent for link in _links_to(path))):
            if self.right(each) is Right.WRITE:
                self.rules[each] = Right.READ


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def repository_root(folder: Path) -> Path | None:
    return next(_repositories_around(folder), None)


def _repositories_around(folder: Path) -> Iterator[Path]:
    return (each for each in (folder, *folder.parents) if os.path.lexists(f"{each}/.git"))


def _prefix(path: Path) -> str:
    """What the name of everything at or under `path` starts with. macOS ignores case."""
    name = str(path).rstrip("/") + "/"
    return name.casefold() if sys.platform == "darwin" else name


def _temporary_folders(policy: ReadOnly | WorkspaceWrite) -> list[Path]:
    if isinstance(policy, ReadOnly):
        return []
    folders = [] if policy.exclude_slash_tmp else [Path("/tmp")]
    tmpdir = Path(os.environ.get("TMPDIR", ""))
    return [*folders, tmpdir] if tmpdir.is_absolute() and not policy.exclude_tmpdir_env_var else folders


def _links_to(path: Path) -> Iterator[Path]:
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


def _git_folders(projects: Iterable[Path]) -> Iterator[Path]:
    """Git runs what its hooks and config name, outside any sandbox."""
    for project in projects:
        for root in _repositories_around(real(project)):
            yield root / ".git"
            if git_dir := _pointer(root / ".git", "gitdir: "):  # a worktree or a submodule
                yield git_dir
                if common := _pointer(git_dir / "commondir", ""):
                    yield common


def _pointer(file: Path, prefix: str) -> Path | None:
    if not os.path.isfile(file):
        return None
    with contextlib.suppress(OSError, ValueError), file.open("rb") as stream:
        target = file.parent / os.fsdecode(stream.readline(4096)).strip().removeprefix(prefix)
        return target if target.exists() else None
    return None
