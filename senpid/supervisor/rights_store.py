"""Each thread's rights on disk, so that they outlast the supervisor."""

import hashlib
import logging
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from senpid.errors import describe
from senpid.instance.files import make_private_folder, open_private, write_private
from senpid.protocol.envelope import UNREADABLE
from senpid.relay.permissions import Rights
from senpid.supervisor import rollouts

log = logging.getLogger(__name__)

FORMAT = 1
_PRUNE_AGE_SECONDS = 24 * 3600


class UnreadableRights(Exception):
    """A thread has a record, but it cannot be read."""


class _Stored(msgspec.Struct, omit_defaults=True):
    format: int
    rights: msgspec.Raw
    rollout: str = ""  # Codex's file of the thread
    rollout_size: int = 0  # what lies beyond is newer than this record


class RightsFolder:
    """One file a thread. No file means a thread that senpid never saw, so a doubtful one is never removed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, thread_id: str, rollout: str, known: Rights | None) -> Rights | None:
        """The record, brought up to date with the rollout. Raises UnreadableRights.

        `known` is the relay's copy. It has the MCP servers that are never stored, and stands in for a lost file.
        """
        path = self._path(thread_id)
        try:
            stored = self._read(path)
            recorded = msgspec.json.decode(stored.rights, type=Rights) if stored else None
        except (UnreadableRights, *UNREADABLE) as error:
            if known is None:
                raise error if isinstance(error, UnreadableRights) else UnreadableRights(f"{path} is damaged") from None
            stored = recorded = None
        rights = replace(recorded, config=known.config) if recorded and known else recorded or known
        if rights is None:
            return None
        rollout = rollout or (stored.rollout if stored else "")
        latest = rollouts.latest_settings(rollout, stored.rollout_size if stored and stored.rollout == rollout else 0)
        current = rights.outgrown_by(latest) if latest else rights
        if current != rights or stored is None or stored.rollout != rollout:
            self.save(thread_id, current, rollout)
        return current

    def _read(self, path: Path) -> _Stored | None:
        try:
            stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UnreadableRights(describe(error)) from None
        if stored.format != FORMAT:
            raise UnreadableRights(f"{path} is from a newer senpid")
        return stored

    def save(self, thread_id: str, rights: Rights, rollout: str) -> None:
        path = self._path(thread_id)
        encoded = msgspec.Raw(msgspec.json.encode(rights.for_storage()))
        try:
            make_private_folder(self._folder)
            write_private(path, msgspec.json.encode(_Stored(FORMAT, encoded, rollout, rollouts.size_of(rollout))))
        except OSError as error:
            log.error("cannot record a thread's rights in %s", describe(error))
            # An empty file fits on a full disk, and reads as damaged, where the old one might be too wide.
            with suppress(OSError), open(path, "wb", opener=open_private):
                pass

    def delete(self, thread_id: str) -> None:
        with suppress(OSError):
            self._path(thread_id).unlink()

    def prune(self) -> None:
        """Remove the records of threads that were deleted behind our back."""
        stored_ids: dict[str, set[str] | None] = {}
        for path in self._folder.glob("*.json"):
            with suppress(OSError, UnreadableRights, *UNREADABLE):
                stored = self._read(path) if time.time() - path.stat().st_mtime > _PRUNE_AGE_SECONDS else None
                if stored and stored.rollout and not os.path.exists(stored.rollout):
                    home = stored.rollout.partition("sessions/")[0]
                    if home not in stored_ids:
                        stored_ids[home] = rollouts.stored_ids(stored.rollout)
                    if (ids := stored_ids[home]) is not None and path.stem not in ids:
                        path.unlink()

    def _path(self, thread_id: str) -> Path:
        plain = re.fullmatch(r"[A-Za-z0-9_-]{1,100}", thread_id)
        return self._folder / f"{thread_id if plain else hashlib.sha256(thread_id.encode()).hexdigest()}.json"
