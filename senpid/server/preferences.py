"""The choices that a person makes in a client: which projects to trust, and which skills to leave out.

They are kept apart from the config, which senpid never rewrites.
"""

import fcntl
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from senpid.agent.sandbox.git import own_metadata, repository_root
from senpid.errors import ConfigError, SenpidError, describe
from senpid.instance.files import open_private, read_text, write_private

log = logging.getLogger(__name__)

TrustLevel = Literal["trusted", "untrusted"]


class Choices(Struct):
    projects: dict[str, TrustLevel] = {}
    disabled_skills: list[str] = []  # names and paths

    def trusts(self, cwd: str) -> bool:
        """As in Codex, a choice is about one folder, or about the repository whose root that is, with its worktrees."""
        if not self.projects:
            return False
        folders = [Path(cwd), Path(os.path.realpath(cwd))]
        main = [metadata.parent for metadata in own_metadata(folders[1]) if metadata.name == ".git"]
        names = [str(folder) for folder in (*folders, *map(repository_root, folders), *main)]
        return next((self.projects[name] == "trusted" for name in names if name in self.projects), False)


class Preferences:
    """Several servers may share the file, so it is read at each use."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> Choices:
        """A file that cannot be read trusts nothing."""
        try:
            return self._load()
        except ConfigError as error:
            log.warning("%s", error)
            return Choices()

    def update(self, change: Callable[[Choices], None]) -> None:
        try:
            with open(f"{self.path}.lock", "wb", opener=open_private) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                choices = self._load()
                change(choices)
                write_private(self.path, msgspec.json.format(msgspec.json.encode(choices)) + b"\n")
        except OSError as error:
            raise SenpidError(f"cannot save the choice: {describe(error)}") from None

    def _load(self) -> Choices:
        if not os.path.exists(self.path):
            return Choices()
        try:
            return msgspec.json.decode(read_text(self.path, "preferences file"), type=Choices)
        except msgspec.DecodeError as error:
            raise ConfigError(f"{self.path} cannot be read: {error}", "correct it, or delete it") from None
