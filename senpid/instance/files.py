"""Files and folders that are private from the moment they exist, whatever the umask."""

import os
import stat
from pathlib import Path

from senpid.errors import ConfigError, describe

MAX_TEXT_FILE_BYTES = 1024 * 1024


def make_private_folder(folder: Path) -> None:
    """Create a folder and its missing parents with mode 0700, and check that it is ours."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(0o700, exist_ok=True)
    # lstat, because in /tmp another user could have planted a link to a folder of ours.
    if folder.lstat().st_uid != os.getuid():
        raise ConfigError(f"{folder} belongs to another user", "remove it, or set SENPID_HOME elsewhere")
    if stat.S_IMODE(folder.stat().st_mode) != 0o700:
        folder.chmod(0o700)


def open_private(path: str | Path, flags: int) -> int:
    """An `opener` for `open` that gives the file mode 0600."""
    descriptor = os.open(path, flags, 0o600)
    os.fchmod(descriptor, 0o600)
    return descriptor


def write_private(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace a file in one step. `durable` also makes the content survive a power cut."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(draft, "wb", opener=open_private) as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def fingerprint(path: str | Path) -> tuple[int, ...]:
    """Changes when a file is written or replaced, or a link to it is moved. npm gives all files one mtime."""
    try:
        facts = os.stat(path)
    except OSError:
        return ()
    return facts.st_ino, facts.st_size, facts.st_ctime_ns


def read_text(path: Path, what: str) -> str:
    """A small file that a person wrote, less its BOM and with plain line ends."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_FILE_BYTES + 1)
    except UnicodeDecodeError:
        raise ConfigError(f"the {what} {path} is not UTF-8: save it as UTF-8") from None
    except OSError as error:
        raise ConfigError(f"cannot read the {what} {describe(error)}") from None
    if len(text) > MAX_TEXT_FILE_BYTES:
        raise ConfigError(f"the {what} {path} is larger than 1 MiB: check that it is the right file")
    return text
