"""Telling whether the files that this process was loaded from are still the ones on disk."""

import importlib
import os
import sys

# Imported elsewhere at first use, by when an upgrade may have replaced them.
_NEEDED_LATER = ("ctypes", "datetime", "difflib", "dotenv.parser", "psutil", "tempfile", "tomllib")


def _version_of(path: str) -> tuple[int, ...]:
    """Without the time of the last status change, which moves when uv links the file into another virtualenv."""
    try:
        facts = os.stat(path)
    except OSError:
        return ()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


class Code:
    """Make it once senpid's modules are imported."""

    def __init__(self) -> None:
        ours = [module.__file__ for name, module in sys.modules.items() if name.partition(".")[0] == "senpid"]
        self._versions = {path: _version_of(path) for path in (*ours, sys.executable) if path}

    def has_changed(self) -> bool:
        return any(_version_of(path) != version for path, version in self._versions.items())


def import_the_rest() -> None:
    for name in _NEEDED_LATER:
        importlib.import_module(name)
