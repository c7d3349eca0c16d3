"""Where an instance's files are.

Nothing depends on TMPDIR or XDG_RUNTIME_DIR: a login shell, cron and a service disagree on them,
and would each start a daemon of their own.
"""

import os
import re
import sys
import zlib
from functools import cache, cached_property
from pathlib import Path

import platformdirs

from senpid.errors import UsageError

DEFAULT_NAME = "default"
MAX_SOCKET_PATH_BYTES = 100  # Senpi's limit; the kernels allow 103 and 107
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_LONGEST_SOCKET_NAME = "control.sock"


@cache
def host_key() -> str:
    """Tells apart the hosts that share a home folder. Host names alone change with the network."""
    if sys.platform == "darwin":
        import ctypes

        uuid = ctypes.create_string_buffer(16)
        ctypes.CDLL(None).gethostuuid(uuid, (ctypes.c_long * 2)(5, 0))
        identity = uuid.raw
    else:
        try:
            identity = Path("/etc/machine-id").read_bytes().strip()
        except OSError:
            identity = b""
    return f"{zlib.crc32(identity or os.fsencode(os.uname().nodename)):08x}"


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} is not an instance name: use up to 40 letters, digits, '-' and '_', "
            "starting with a letter or digit"
        )
    return name


class Instance:
    """One named daemon's paths. Making one touches nothing on disk."""

    def __init__(self, name: str, config_root: Path, state_root: Path, data_root: Path) -> None:
        self.name = check_name(name)
        self.config_root, self.state_root, self.data_root = config_root, state_root, data_root
        self.config_file = config_root / "config.toml"
        self.folder = state_root / "instances" / name
        self.data_folder = data_root / "instances" / name

    @classmethod
    def locate(cls, name: str | None = None) -> "Instance":
        """The instance of that name, else the one in SENPID_INSTANCE, else `default`."""
        if name is None:
            name = os.environ.get("SENPID_INSTANCE") or DEFAULT_NAME
        if home := os.environ.get("SENPID_HOME"):
            root = Path(os.path.abspath(os.path.expanduser(home)))
            return cls(name, root, root, root)
        folders = platformdirs.PlatformDirs("senpid")
        return cls(name, folders.user_config_path, folders.user_state_path, folders.user_data_path)

    def siblings(self) -> list["Instance"]:
        """Every instance that has run from these folders."""
        names = sorted(path.name for path in self.folder.parent.glob("*") if _NAME.fullmatch(path.name))
        return [self.named(name) for name in names]

    def named(self, name: str) -> "Instance":
        return Instance(name, self.config_root, self.state_root, self.data_root)

    def command(self, words: str) -> str:
        """The command line that a hint should show for this instance."""
        return f"`senpid {words}`" if self.name == DEFAULT_NAME else f"`senpid {words} -n {self.name}`"

    @cached_property
    def key(self) -> str:
        """Short, and the same for every spelling of this instance's folder."""
        import hashlib

        return hashlib.sha256(os.fsencode(os.path.realpath(self.folder))).hexdigest()[:16]

    @cached_property
    def socket_folder(self) -> Path:
        # Apart from the lock, so that deleting the sockets cannot let a second supervisor in.
        folder = Path(os.path.realpath(self.folder)) / host_key()
        if len(os.fsencode(folder / _LONGEST_SOCKET_NAME)) <= MAX_SOCKET_PATH_BYTES:
            return folder
        return Path(f"/tmp/senpid-{os.getuid()}-{self.key}")

    @property
    def socket(self) -> Path:
        return self.socket_folder / "app.sock"

    @property
    def control_socket(self) -> Path:
        return self.socket_folder / "control.sock"

    @property
    def backend_socket(self) -> Path:
        # In a folder of its own: unlike the others, we could not put it back if it were deleted.
        return Path(f"{self.socket_folder}-b/app.sock")

    @property
    def lock_file(self) -> Path:
        return self.folder / f"{host_key()}.lock"

    @property
    def record_file(self) -> Path:
        return self.folder / f"{host_key()}.json"

    @property
    def token_file(self) -> Path:
        return self.folder / "token"

    @property
    def log_file(self) -> Path:
        return self.folder / "senpid.log"

    @property
    def last_backend_file(self) -> Path:
        return self.folder / "backend.json"

    @property
    def last_program_link(self) -> Path:
        """To where the backend's program was last found."""
        return self.folder / f"{host_key()}.program"

    @property
    def rights_folder(self) -> Path:
        return self.folder / "rights"

    @property
    def failed_turns_file(self) -> Path:
        return self.folder / "failed-turns"

    @property
    def work_folder(self) -> Path:
        """The backend's working folder, and so that of a thread that names none."""
        return self.folder / "work"

    @property
    def store_file(self) -> Path:
        return self.data_folder / "threads.sqlite"

    def agent_store_file(self, kind: str) -> Path:
        """An ACP backend's threads are apart from the others, since no other agent could go on with them."""
        return self.data_folder / kind / "threads.sqlite"

    @property
    def private_folders(self) -> list[Path]:
        """What an agent's commands must neither read nor change, for every instance."""
        roots = [self.config_root, self.state_root, self.data_root]
        return list(dict.fromkeys([*roots, self.socket_folder, self.backend_socket.parent]))
