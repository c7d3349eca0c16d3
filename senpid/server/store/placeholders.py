"""The file that a thread's `path` names.

Codex keeps each thread in a file, and its clients rely on that. They hide a thread that has no path or
shares one, and will not move a thread to another folder unless its file exists. So each thread has a
path, and a note is there while it is loaded. A client can do the store no harm through that file.
"""

import os
from contextlib import suppress
from pathlib import Path

from senpid.instance.files import open_private


class Placeholders:
    def __init__(self, store: Path) -> None:
        self._folder = str(store.with_name("loaded"))
        self._note = f"senpid keeps this thread in {store}\n"

    def path(self, thread_id: str) -> str:
        return f"{self._folder}/{thread_id}.txt"

    def create(self, thread_id: str) -> None:
        """Or renew its time, if it is there."""
        with suppress(OSError):
            with suppress(FileNotFoundError):
                os.utime(self.path(thread_id))
                return
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with open(self.path(thread_id), "wb", opener=open_private) as file:
                file.write(os.fsencode(self._note))

    def remove(self, thread_id: str) -> None:
        with suppress(OSError):
            os.unlink(self.path(thread_id))
