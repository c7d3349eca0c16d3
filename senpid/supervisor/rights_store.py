"""Each thread's rights on disk, so that they outlast the supervisor."""

import hashlib
import logging
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from senpid.errors import describe
from senpid.instance.files import make_private_folder, open_private, write_private
from senpid.protocol.envelope import UNREADABLE
from senpid.supervisor.relay.rights import Rights, UnreadableRights

log = logging.getLogger(__name__)

FORMAT = 1


class _Stored(msgspec.Struct):
    format: int
    rights: msgspec.Raw


class RightsFolder:
    """One file a thread. No file means a thread that senpid never saw, so a doubtful one is never removed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, thread_id: str) -> Rights | None:
        path = self._path(thread_id)
        try:
            stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
            if stored.format != FORMAT:
                raise UnreadableRights(f"{path} is from a newer senpid")
            return msgspec.json.decode(stored.rights, type=Rights)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UnreadableRights(describe(error)) from None
        except UNREADABLE:
            raise UnreadableRights(f"{path} is damaged") from None

    def save(self, thread_id: str, rights: Rights) -> None:
        path = self._path(thread_id)
        try:
            make_private_folder(self._folder)
            write_private(path, msgspec.json.encode({"format": FORMAT, "rights": rights.for_storage()}))
        except OSError as error:
            log.error("cannot record a thread's rights in %s", describe(error))
            # An empty file fits on a full disk, and reads as damaged, where the old one might be too wide.
            with suppress(OSError), open(path, "wb", opener=open_private):
                pass

    def delete(self, thread_id: str) -> None:
        with suppress(OSError):
            self._path(thread_id).unlink()

    def _path(self, thread_id: str) -> Path:
        plain = re.fullmatch(r"[A-Za-z0-9_-]{1,100}", thread_id)
        return self._folder / f"{thread_id if plain else hashlib.sha256(thread_id.encode()).hexdigest()}.json"
