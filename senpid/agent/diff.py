"""Unified diffs in the form that `git apply` takes."""

import difflib
import os
import re
from pathlib import Path

from senpid.agent.sandbox.files import Snapshot

_CONTEXT = 3
_MAX_COMPARISONS = 25_000_000  # difflib is quadratic at worst; past this the changed span is one hunk
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f\x7f"\\]')


class TurnDiff:
    """Each file's first and latest content in one turn, in the order of their first change."""

    def __init__(self) -> None:
        self._original: dict[Path, Snapshot | None] = {}
        self._patches: dict[Path, str] = {}

    def record(self, root: Path, path: Path, before: Snapshot | None, after: bytes | None) -> str:
        """Note one change, and return the whole patch, with names relative to `root`."""
        original = self._original.setdefault(path, before)
        self._patches[path] = file_patch(os.path.relpath(path, root), original, after)
        return "".join(self._patches.values())


def split_lines(text: str) -> list[str]:
    """Lines as git sees them: only LF ends one."""
    return _LINE.findall(text)


def file_patch(name: str, before: Snapshot | None, after: bytes | None) -> str:
    if (before.data if before else None) == after:
        return ""
    old, new = _quote(f"a/{name}"), _quote(f"b/{name}")
    header = f"diff --git {old} {new}\n"
    if " " in name:  # git ends such a name with a tab
        old, new = old + "\t", new + "\t"
    if before is None:
        header, old = header + "new file mode 100644\n", "/dev/null"
    elif after is None:
        header, new = (
            header + f"deleted file mode {'100755' if before.mode & 0o100 else '100644'}\n",
            "/dev/null",
        )
    body = hunks(before.data.decode() if before else "", (after or b"").decode())
    return f"{header}--- {old}\n+++ {new}\n{body}" if body else header


def hunks(before: str, after: str) -> str:
    old, new = split_lines(before), split_lines(after)
    groups: list[list[tuple[int, int, int, int]]] = []
    for change in _changes(old, new):
        if groups and change[0] - groups[-1][-1][1] <= 2 * _CONTEXT:
            groups[-1].append(change)
        else:
            groups.append([change])
    lines = []
    for group in groups:
        (old_start, _, new_start, _), (_, old_end, _, new_end) = group[0], group[-1]
        lead, trail = min(_CONTEXT, old_start), min(_CONTEXT, len(old) - old_end)
        lines.append(
            f"@@ -{_span(old_start - lead, old_end + trail)} +{_span(new_start - lead, new_end + trail)} @@\n"
        )
        at = old_start - lead
        for old_from, old_to, new_from, new_to in group:
            lines += [" " + line for line in old[at:old_from]]
            lines += ["-" + line for line in old[old_from:old_to]]
            lines += ["+" + line for line in new[new_from:new_to]]
            at = old_to
        lines += [" " + line for line in old[at : at + trail]]
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )


def _changes(old: list[str], new: list[str]) -> list[tuple[int, int, int, int]]:
    """The spans that differ. An edit is mostly small, so the equal ends are cut off first."""
    shorter = min(len(old), len(new))
    start = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    end = next((n for n in range(shorter - start) if old[-1 - n] != new[-1 - n]), shorter - start)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(old) * len(new) > _MAX_COMPARISONS:
        return [(start, start + len(old), start, start + len(new))]
    opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [(start + a, start + b, start + c, start + d) for tag, a, b, c, d in opcodes if tag != "equal"]


def _span(start: int, end: int) -> str:
    count = end - start
    return str(start + 1) if count == 1 else f"{start + 1 if count else start},{count}"


def _quote(name: str) -> str:
    escaped = _NEEDS_ESCAPE.sub(lambda found: f"\\{ord(found[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'
