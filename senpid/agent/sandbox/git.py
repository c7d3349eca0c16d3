"""Where a repository keeps its metadata, and which parts of it can make git run a program.

Git runs what its hooks and config name, outside any sandbox, the next time the user calls it. So a
command may change them neither directly nor by pointing git at another folder.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from senpid.agent.sandbox.paths import ancestors, real

# `commondir` and `gitdir` redirect git. `modules` and `worktrees` hold more folders like this one.
SENSITIVE = ("hooks", "config", "config.worktree", "commondir", "gitdir", "modules", "worktrees")


def repository_root(folder: Path) -> Path | None:
    return next(_repositories_around(folder), None)


def is_repository(folder: str) -> bool:
    """As for git, an empty `.git` folder makes none. Codex's sandbox has one in /tmp while its commands run."""
    path = f"{folder}/.git"
    if not os.path.lexists(path):
        return False
    try:
        return os.path.islink(path) or bool(os.listdir(path))
    except OSError as error:  # a file counts, and so does a folder that we cannot read
        return not isinstance(error, FileNotFoundError)


def metadata_around(folder: Path) -> Iterator[Path]:
    """All that git would use in any repository around `folder`, wherever their files say that it is."""
    for root in _repositories_around(folder):
        yield root / ".git"
        if git_dir := _pointer(root / ".git", "gitdir: "):  # a worktree or a submodule
            yield git_dir
            if common := _pointer(git_dir / "commondir", ""):
                yield common


def own_metadata(folder: Path) -> list[Path]:
    """The folders that a commit in `folder` writes to.

    A `.git` file can name any folder at all. It is believed only if git's own layout bears it out.
    """
    root = repository_root(folder)
    if root is None or os.path.islink(root / ".git"):
        return []
    if os.path.isdir(root / ".git"):
        return [root / ".git"]
    if (pointer := _pointer(root / ".git", "gitdir: ")) is None:
        return []
    git_dir = real(pointer)
    if any(git_dir.is_relative_to(outer / ".git/modules") for outer in _repositories_around(root.parent)):
        return [git_dir]
    common, back = git_dir.parent.parent, _pointer(git_dir / "gitdir", "")
    is_worktree = git_dir.parent.name == "worktrees" and back is not None and real(back) == root / ".git"
    return [common, git_dir] if is_worktree and os.path.isfile(common / "HEAD") else []


def _repositories_around(folder: Path) -> Iterator[Path]:
    return (Path(each) for each in ancestors(str(folder)) if is_repository(each))


def _pointer(file: Path, prefix: str) -> Path | None:
    if not os.path.isfile(file):
        return None
    with contextlib.suppress(OSError, ValueError), file.open("rb") as stream:
        target = file.parent / os.fsdecode(stream.readline(4096)).strip().removeprefix(prefix)
        return target if target.exists() else None
    return None
