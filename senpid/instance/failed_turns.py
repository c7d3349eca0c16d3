"""The ids of the latest turns that failed, one a line.

Backends store a turn that a crash has cut as interrupted. Only the supervisor saw it fail, and under systemd that
exits whenever it is idle. The causes are left out, since they can quote a model.
"""

from contextlib import suppress

from senpid.instance.files import open_private, write_private
from senpid.instance.paths import Instance

_MAX_BYTES = 128 * 1024  # over 3,000 ids


def add(instance: Instance, turn_id: str) -> None:
    """On a full disk the turn is not noted, and will read as interrupted."""
    path = instance.failed_turns_file
    with suppress(OSError):
        with open(path, "ab", opener=open_private) as file:
            file.write(f"{turn_id}\n".encode())
        if path.stat().st_size > _MAX_BYTES:
            write_private(path, path.read_bytes()[-_MAX_BYTES // 2 :].partition(b"\n")[2], durable=False)


def read(instance: Instance) -> set[str]:
    with suppress(OSError):
        return set(instance.failed_turns_file.read_text(errors="replace").splitlines())
    return set()
