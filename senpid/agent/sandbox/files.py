"""Reading and writing a path whose rights were checked, without following any link.

Callers resolve a path, check the result and pass that here. Each step of it is then opened with
O_NOFOLLOW, so a link that appears after the check makes the operation fail, not go elsewhere.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from senpid.agent.sandbox.access import Access, Right
from senpid.agent.sandbox.paths import real

MAX_PATH_CHARS = 4096
MAX_FILE_BYTES = 8 * 1024 * 1024

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class Snapshot(Struct, frozen=True):
    data: bytes
    mode: int


def readable(path: Path, access: Access) -> Path:
    """The real path, if the file tools may read it."""
    if len(str(path)) > MAX_PATH_CHARS:
        raise OSError(errno.ENAMETOOLONG, "the path is too long")
    target = real(path)
    if access.tool_right(target) is Right.NONE:
        raise PermissionError(errno.EACCES, "hidden by the sandbox", str(path))
    return target


def load(path: Path, limit: int = MAX_FILE_BYTES) -> Snapshot:
    with _folder_of(path) as folder:
        return _load(folder, path, limit)


def store(path: Path, before: Snapshot | None, data: bytes | None) -> None:
    """Replace, create or (with no data) delete a file in one step, if it still is as `before`."""
    with _folder_of(path, create=before is None) as folder:
        try:
            current = _load(folder, path, MAX_FILE_BYTES)
        except FileNotFoundError:
            current = None
        if current != before:
            raise OSError(errno.EBUSY, "changed in the meantime; read it again")
        if data is None:
            os.unlink(path.name, dir_fd=folder)
            return
        draft = f".senpid-{os.urandom(8).hex()}"
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if before else 0o666, dir_fd=folder)
        try:
            with open(descriptor, "wb") as stream:
                stream.write(data)
                if before:
                    old = os.stat(path.name, dir_fd=folder, follow_symlinks=False)
                    with contextlib.suppress(PermissionError):
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                    os.fchmod(descriptor, before.mode)
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise


def _load(folder: int, path: Path, limit: int) -> Snapshot:
    # Opening a device or a FIFO can block or have effects, so look first; and again, in case of a swap.
    _check_kind(os.stat(path.name or ".", dir_fd=folder, follow_symlinks=False))
    with open(os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as stream:
        status = os.fstat(stream.fileno())
        _check_kind(status)
        data = b"" if status.st_size > limit else stream.read(limit + 1)
    if max(status.st_size, len(data)) > limit:
        raise OSError(errno.EFBIG, f"larger than {limit >> 20} MiB")
    return Snapshot(data, status.st_mode & 0o777)


def _check_kind(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file")


@contextlib.contextmanager
def _folder_of(path: Path, create: bool = False) -> Iterator[int]:
    folder = os.open("/", _FOLDER)
    try:
        for name in path.parent.parts[1:]:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
            os.close(outer)
        yield folder
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        os.close(folder)
