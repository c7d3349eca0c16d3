"""What senpid needs of a service manager."""

import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, NamedTuple

from senpid.errors import SenpidError, describe
from senpid.instance.address import Address
from senpid.instance.paths import Instance, host_key

_SIGNATURE = "Written by `senpid service install` for "
_SIGNED = re.compile(re.escape(_SIGNATURE.encode()) + rb"([0-9a-f]+)")


class Job(NamedTuple):
    """What goes into a service's files. A portable job says nothing of one user or host."""

    python: str | None = None  # None makes it portable
    environment: Mapping[str, str] = {}
    addresses: tuple[Address, ...] = ()
    start_timeout: float = 120.0


class ServiceState(NamedTuple):
    """What the manager knows of an instance that has no supervisor just now."""

    listening: bool = False  # a connection would start one
    starting: bool = False
    failure: str | None = None  # why the last one did not start


def tag_of(instance: Instance) -> str:
    """Tells this instance's files from those of its namesakes in other folders and on other hosts."""
    return instance.key[:8] + host_key()


def signer_of(path: Path) -> str | None:
    """The tag of the instance that a file was written for; None if it is missing or someone else's work."""
    with suppress(OSError):
        if signed := _SIGNED.search(path.read_bytes()):
            return signed[1].decode()
    return None


def run_tool(*argv: str, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """A tool that cannot be run fails like one that ran."""
    try:
        return subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return subprocess.CompletedProcess(argv, 127, "", describe(error))


class Manager(ABC):
    """One instance's service. `label` is its name there, and `folder` holds its files."""

    kind: ClassVar[str]

    def __init__(self, instance: Instance, label: str, folder: Path | None = None) -> None:
        self.instance, self.label = instance, label
        self.folder = folder or self.usual_folder()

    @property
    def signature(self) -> str:
        return f"{_SIGNATURE}{tag_of(self.instance)}, and rewritten when its settings change."

    def launcher(self, python: str) -> list[str]:
        return [python, "-P", "-m", "senpid.manage.service_main", self.instance.name]

    def delete_files(self) -> None:
        for path in self.paths:
            if signer_of(path) == tag_of(self.instance):
                path.unlink()

    @staticmethod
    @abstractmethod
    def usual_folder() -> Path: ...

    @property
    @abstractmethod
    def paths(self) -> list[Path]:
        """Every file that the service can have, the main one first."""

    @abstractmethod
    def render(self, job: Job) -> dict[Path, str]: ...

    @abstractmethod
    def is_enabled(self) -> bool:
        """Whether it starts at login. Quick when it has no files."""

    @abstractmethod
    def require(self) -> None:
        """Raises SenpidError unless the manager takes commands."""

    @abstractmethod
    def enable(self) -> None:
        """Make the manager read the files, and start the service at each login."""

    @abstractmethod
    def remove(self) -> None:
        """Undo `enable`, and delete our files. Works without the manager."""

    @abstractmethod
    def start(self, job: Job) -> None:
        """Returns once the supervisor is ready. Raises SenpidError with the cause."""

    @abstractmethod
    def stop(self) -> None:
        """Returns once nothing runs or listens, and nothing will before the next login."""

    @abstractmethod
    def state(self) -> ServiceState: ...

    @abstractmethod
    def environment(self) -> dict[str, str]:
        """The variables that the manager gives every service."""

    def keep_attached(self, python: str | None) -> None:  # noqa: B027
        """Where the manager makes the instance's socket, have it link Codex's path to each new one. None ends that."""

    @abstractmethod
    def caveat(self) -> SenpidError | None:
        """Why the service will not always be there, and the cure."""
