"""The git worktrees of jobs. senpid makes them, and never deletes one or its branch.

They lie in `senpid-worktrees/INSTANCE/REPOSITORY/JOB`, beside senpid's data folder. Inside it, `remove --purge`
would delete them, and the built-in agent's sandbox would hide them from their own job.
"""

import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import platformdirs

from senpid.errors import SenpidError, UsageError
from senpid.instance.paths import Instance
from senpid.progress import Progress

# A git hook has these set, and they would lead git to the hook's own index and files.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_PREFIX")


class Worktree(NamedTuple):
    path: str
    branch: str
    folder: str  # the same place within it as the job was started from


def repository_of(folder: str) -> Path | None:
    return next((place for place in (Path(folder), *Path(folder).parents) if os.path.exists(place / ".git")), None)


def _root(instance: Instance) -> Path:
    return Path(os.path.realpath(platformdirs.user_data_dir("senpid-worktrees")), instance.name)


def _shelf(instance: Instance, repository: Path) -> Path:
    return _root(instance) / f"{repository.name}-{zlib.crc32(os.fsencode(repository)):08x}"


def source_of(folder: str) -> Path:
    """The repository that a worktree for `folder` would be made from. Raises UsageError if there is none."""
    repository = repository_of(folder)
    if repository is None:
        raise UsageError(f"--worktree needs a git repository, and {folder} is in none")
    if _git(repository, "rev-parse", "--verify", "--quiet", "HEAD", allow=1) == "":
        raise UsageError(f"--worktree starts from HEAD, and {repository} has no commit yet", "commit first")
    return repository


def create(instance: Instance, repository: Path, folder: str, title: str | None, progress: Progress) -> Worktree:
    """A new worktree and branch, from the HEAD of the repository that holds `folder`."""
    import filelock

    if _git(repository, "--no-optional-locks", "status", "--porcelain"):
        progress(f"warning: {repository} has uncommitted changes, which the worktree will not have")
    words = "-".join(re.findall(r"[a-z0-9]+", (title or "").lower()))[:40].rstrip("-")
    name = f"{words or 'job'}-{os.urandom(3).hex()}"
    path, branch = _shelf(instance, repository) / name, f"senpid/{name}"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    # git fails when it reads a worktree that another `git worktree add` has half made.
    with filelock.FileLock(path.parent / ".lock"):
        _git(repository, "worktree", "add", "--quiet", "-b", branch, str(path), "HEAD")
    inside = path / Path(folder).relative_to(repository)
    inside.mkdir(parents=True, exist_ok=True)  # git has no folder without a tracked file
    progress(f"worktree: {path} (branch {branch})")
    progress(f"to remove it: {removal_command(path)}")
    return Worktree(str(path), branch, str(inside))


def folders_like(instance: Instance, folder: str) -> list[str]:
    """The same place as `folder` in each worktree that was made from its repository, the newest first."""
    if repository := repository_of(folder):
        made = sorted(_shelf(instance, repository).glob("*/.git"), key=os.path.getmtime, reverse=True)
        return [str(mark.parent / Path(folder).relative_to(repository)) for mark in made]
    return []


def remaining(instance: Instance) -> list[Path]:
    return sorted(mark.parent for mark in _root(instance).glob("*/*/.git"))


def removal_command(path: Path) -> str:
    import shlex

    return shlex.join(["git", "-C", str(path), "worktree", "remove", "."])


def _git(repository: Path, *words: str, allow: int = 0) -> str:
    import subprocess

    environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *words], cwd=repository, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError:
        raise SenpidError("--worktree needs git, which is not on PATH") from None
    if done.returncode not in (0, allow):
        raise SenpidError(f"git could not make a worktree of {repository}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
