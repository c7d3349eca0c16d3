"""The log: private, rotated, and free of control characters."""

import logging
import sys
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from senpid.instance.files import open_private
from senpid.instance.text import printable

MAX_LOG_BYTES = 5 * 1024 * 1024
OLD_LOGS = 2


class _PrivateLog(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=open_private)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        record.source = "backend" if record.name == "backend" else record.levelname.lower()
        # Further lines are indented, so that outside text cannot pass for an entry of its own.
        return printable(super().format(record)).replace("\n", "\n    ")


def log_to(path: Path, *, stderr: bool) -> None:
    logging.raiseExceptions = False  # a full disk must not stop the relay
    handlers: list[logging.Handler] = [_PrivateLog(path, maxBytes=MAX_LOG_BYTES, backupCount=OLD_LOGS, delay=True)]
    if stderr:
        handlers.append(logging.StreamHandler(sys.stderr))
    for handler in handlers:
        handler.setFormatter(_Formatter("{asctime} {source}: {message}", style="{"))
    logging.basicConfig(level=logging.INFO, handlers=handlers)


def reopen_log() -> None:
    """After the file was deleted."""
    for handler in logging.root.handlers:
        if isinstance(handler, _PrivateLog) and handler.stream:
            stream, handler.stream = handler.stream, None
            stream.close()
