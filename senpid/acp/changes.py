"""An agent's diffs, as the changes of a `fileChange` item.

ACP's diff is an old and a new text. Agents differ in whether those are whole files or only the part that was
replaced, and some give no old text for a file that they overwrite. A person must see what they approve, so the
file on disk settles it.
"""

from pathlib import Path
from typing import NamedTuple

from senpid.acp.messages import ToolContent
from senpid.agent.diff import hunks
from senpid.agent.items import Change, ChangeKind
from senpid.agent.sandbox import files
from senpid.agent.sandbox.paths import real

_MAX_FILE_BYTES = 1024 * 1024  # it is read and compared on the event loop


class Edit(NamedTuple):
    path: Path
    before: str | None  # None if there was no file
    after: str | None  # None if it is deleted
    is_whole: bool  # or else those are only a part of the file

    def as_change(self) -> Change:
        if self.before is None:
            return Change(str(self.path), ChangeKind("add"), self.after or "")
        if self.after is None:
            return Change(str(self.path), ChangeKind("delete"), self.before)
        ending = "" if self.is_whole else "\n"
        return Change(str(self.path), ChangeKind("update"), hunks(self.before + ending, self.after + ending))


def proposed(diff: ToolContent, cwd: str, deletes: bool) -> Edit:
    """One that has not been made yet."""
    path, old, new = Path(cwd, diff.path), diff.old_text, diff.new_text or ""
    try:
        now = _text(path)
    except FileNotFoundError:
        return Edit(path, old or None, new, is_whole=not old)
    if now is None:
        return Edit(path, old or "", None if deletes else new, is_whole=False)
    if old and old not in now:
        return Edit(path, old, new, is_whole=False)
    # An old text that occurs several times can only be meant for them all.
    return Edit(path, now, None if deletes else now.replace(old, new) if old else new, is_whole=True)


def made(diff: ToolContent, cwd: str, deletes: bool) -> Edit:
    """One that senpid hears of afterwards."""
    path, old, new = Path(cwd, diff.path), diff.old_text, diff.new_text or ""
    if old is None or deletes:
        return Edit(path, old, None if deletes else new, is_whole=True)
    try:
        now = _text(path)
    except FileNotFoundError:
        now = None
    if now and new and now.count(new) == 1:
        return Edit(path, now.replace(new, old), now, is_whole=True)
    return Edit(path, old, new, is_whole=False)


def _text(path: Path) -> str | None:
    """None for a file that is large, or no text, or cannot be read."""
    try:
        return files.load(real(path), _MAX_FILE_BYTES).data.decode()
    except FileNotFoundError:
        raise
    except (OSError, ValueError):
        return None
