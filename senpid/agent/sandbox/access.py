"""One table of rights by path, from which both the command sandbox and the file tools work.

The table is built in three steps: the writable roots are opened, the secrets are hidden, and whatever
could undo that is made read-only. A rule for the command opens its own roots, but no secret.

Commands can change the disk between two uses of the table. So a symlink inside a writable folder
is never allowed to widen a right, and nothing that a repository holds is taken on trust.
"""

import contextlib
import os
import shutil
from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import IntEnum
from pathlib import Path

from msgspec import Struct

from senpid.agent.sandbox import credentials, git
from senpid.agent.sandbox.paths import Disk, ancestors, real
from senpid.agent.settings import ReadOnly, ThreadSettings, WorkspaceWrite
from senpid.instance.agent_config import CommandRule, Permissions


class Right(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class Secrets(Struct, frozen=True):
    """What is hidden from every confined thread. `own` are senpid's files, which no setting can reveal."""

    config_folder: Path
    own: Sequence[Path]
    permissions: Permissions = Permissions()

    def user_folders(self) -> list[str]:
        """The hidden folders that hold the user's instructions and skills, which can be read."""
        return [str(self.config_folder), *map(os.path.expanduser, ("~/.codex", "~/.claude"))]


class Access:
    """Rights by real path. The deepest rule wins, and on the same path the strictest.

    It describes the disk as it is now, so make a new one for each use.
    """

    def __init__(
        self,
        settings: ThreadSettings,
        secrets: Secrets,
        environment: Mapping[str, str] = os.environ,
        rule: CommandRule | None = None,
    ) -> None:
        policy = settings.sandbox
        self.confined = settings.confined
        self.network = True
        self.rules: dict[Path, Right] = {}
        self.stand_ins: dict[Path, bytes] = {}  # what a command may find in place of a hidden file
        self.problems: list[str] = []
        self.forbidden: list[Path] = []  # read-only paths that do not exist, so that no mount can guard them
        self._by_identity: dict[Hashable, Right] = {}
        self._disk = Disk()
        self._set(Path("/"), Right.READ if self.confined else Right.WRITE)
        if not isinstance(policy, ReadOnly | WorkspaceWrite):
            return
        self.network = policy.network_access or bool(rule and rule.network_access)
        cwd = Path(settings.cwd)
        projects = [cwd, *(cwd / root for root in policy.writable_roots)] if isinstance(policy, WorkspaceWrite) else []
        granted = _rule_roots(rule, cwd) if rule else []
        roots = [*projects, *_temporary_folders(policy, environment)]
        # A read-only thread may have been able to write a moment ago.
        self._changeable = [self._disk.real(folder) for folder in (cwd, Path("/tmp"), *roots, *granted)]

        for root in roots:
            if os.path.isdir(root) and self._can_trust(root):
                self._set(self._disk.real(root), Right.WRITE)
        hidden = self._hide(cwd, secrets, environment)
        granted = [
            self._disk.real(root)
            for root in granted
            if self._can_trust(root) and self.right(self._disk.real(root)) is not Right.NONE
        ]
        for root in granted:
            self._set(root, Right.WRITE)

        config_folder = self._disk.real(secrets.config_folder)
        if self.right(config_folder.parent) is Right.WRITE:
            with contextlib.suppress(OSError):  # a mount needs a folder, and a command must not make it first
                config_folder.mkdir(0o700, parents=True)
        for path in hidden:
            self._protect(path)
        self._protect_git([*projects, *granted], git.own_metadata(self._disk.real(cwd)) if rule else [], granted)
        self.problems += self._read_only_roots(projects)

    def right(self, path: Path) -> Right:
        """The right to a path that holds no symlink."""
        return self._right_of(self._disk.lineage(path))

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
            if not (above := self._disk.lineage(path)[1:]) or right is Right.WRITE or right is not self._right_of(above)
        ]

    def pinned(self, layers: Iterable[tuple[Path, Right]]) -> set[Path]:
        """Writable folders that must not be renamed, since that would carry a rule's path away."""
        parents = {parent for path, _ in layers for parent in ancestors(str(path))[1:]}
        writable = {Path(parent) for parent in parents if self._right_of(self._disk.lineage(parent)) is Right.WRITE}
        return writable - self.rules.keys()

    def remove_forbidden(self) -> list[Path]:
        """Call when the command has ended. Returns what it had made."""
        made = [path for path in self.forbidden if os.path.lexists(path)]
        for path in made:
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            else:
                shutil.rmtree(path)
        return made

    def _right_of(self, lineage: Sequence[Hashable]) -> Right:
        return next(self._by_identity[identity] for identity in lineage if identity in self._by_identity)

    def _set(self, path: Path, right: Right) -> None:
        self.rules[path] = self._by_identity[self._disk.lineage(path)[0]] = right

    def _can_trust(self, path: Path) -> bool:
        """A command could have planted a link inside a root, to turn this path towards anywhere."""
        return not any(link.is_relative_to(root) for link in self._disk.links_to(path) for root in self._changeable)

    def _hide(self, cwd: Path, secrets: Secrets, environment: Mapping[str, str]) -> list[Path]:
        """Hide the secrets, open what is readable inside them, and return the secrets' paths."""
        allowed = [Path(os.path.expanduser(path)) for path in secrets.permissions.readable_paths]
        readable = [self._disk.real(path) for path in allowed if self._can_trust(path)]
        hidden = credentials.find(os.environ, environment)
        if allowed:
            hidden = [path for path in hidden if not any(map(path.is_relative_to, allowed))]
            hidden = [path for path in hidden if not any(map(self._disk.real(path).is_relative_to, readable))]
        self.stand_ins = {
            self._disk.real(path): credentials.STAND_INS[path.name]
            for path in hidden
            if path.name in credentials.STAND_INS
        }
        hidden += [cwd / os.path.expanduser(path) for path in secrets.permissions.hidden_paths]
        hidden += secrets.own
        for path in hidden:
            self._set(self._disk.real(path), Right.NONE)

        readable = [
            path for path in readable if not any(path.is_relative_to(self._disk.real(own)) for own in secrets.own)
        ]
        readable += [self._disk.real(Path(folder)) / "skills" for folder in secrets.user_folders()]
        if self._can_trust(cwd):
            readable += [git.repository_root(self._disk.real(cwd)) or self._disk.real(cwd), self._disk.real(cwd)]
        for path in readable:
            if (
                self.right(path) is Right.NONE
                and self._disk.lineage(path)[0] not in self._by_identity
                and path == self._disk.real(path)
            ):
                self._set(path, Right.READ)
        return hidden

    def _protect(self, path: Path) -> None:
        """Make `path` read-only, and with it the folder of any link by which it could be redirected."""
        for each in (self._disk.real(path), *(link.parent for link in self._disk.links_to(path))):
            if self.right(each) is Right.WRITE:
                self._set(each, Right.READ)

    def _protect_git(self, roots: Iterable[Path], own: Sequence[Path], granted: Sequence[Path]) -> None:
        """Repositories are read-only, unless a rule opens the thread's own. Its hooks and config never open."""
        opened = [folder for folder in own if folder in granted]
        for root in roots:
            for path in git.metadata_around(self._disk.real(root)):
                if self._disk.real(path) not in opened:
                    self._protect(path)
        for path in (folder / name for folder in opened for name in git.SENSITIVE):
            self._protect(path)
            if not os.path.lexists(path):
                self.forbidden.append(path)

    def _read_only_roots(self, roots: Iterable[Path]) -> Iterable[str]:
        for root in roots:
            if os.path.isdir(root) and self.right(self._disk.real(root)) is not Right.WRITE:
                why = "holds or leads to protected files"
                if not self._can_trust(root):
                    why = "is reached through a symlink that commands could change"
                yield f"The sandbox keeps {root} read-only, because it {why}."


def _rule_roots(rule: CommandRule, cwd: Path) -> list[Path]:
    """`.git` stands for the metadata of the thread's repository, wherever that is."""
    roots, metadata = [], git.own_metadata(real(cwd))
    for name in rule.writable_roots:
        path = cwd / os.path.expanduser(name)
        if os.path.normpath(name) == ".git":
            roots += metadata
        elif not any(real(path).is_relative_to(folder / part) for folder in metadata for part in git.SENSITIVE):
            roots.append(path)
    return [root for root in roots if os.path.exists(root)]


def _temporary_folders(policy: ReadOnly | WorkspaceWrite, environment: Mapping[str, str]) -> list[Path]:
    if isinstance(policy, ReadOnly):
        return []
    folders = [] if policy.exclude_slash_tmp else [Path("/tmp")]
    tmpdir = Path(environment.get("TMPDIR", ""))
    return [*folders, tmpdir] if tmpdir.is_absolute() and not policy.exclude_tmpdir_env_var else folders
