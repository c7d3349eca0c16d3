"""Unified diffs in the form that `git apply` takes."""

import bisect
import difflib
import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

from senpid.agent.sandbox.files import Snapshot

_CONTEXT = 3
_MAX_COMPARISONS = 1_000_000  # difflib is quadratic at worst; past this a span counts as replaced whole
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f\x7f"\\]')

_Change = tuple[int, int, int, int]  # from and to in the old lines, from and to in the new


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
    groups: list[list[_Change]] = []
    for change in _changes(old, new):
        if groups and change[0] - groups[-1][-1][1] <= 2 * _CONTEXT:
            groups[-1].append(change)
        else:
            groups.append([change])
    lines = []
    for group in groups:
        (old_start, _, new_start, _), (_, old_end, _, new_end) = group[0], group[-1]
        lead, trail = min(_CONTEXT, old_start), min(_CONTEXT, len(old) - old_end)
        lines.append(f"@@ -{_span(old_start - lead, old_end + trail)} +{_span(new_start - lead, new_end + trail)} @@\n")
        at = old_start - lead
        for old_from, old_to, new_from, new_to in group:
            lines += [" " + line for line in old[at:old_from]]
            lines += ["-" + line for line in old[old_from:old_to]]
            lines += ["+" + line for line in new[new_from:new_to]]
            at = old_to
        lines += [" " + line for line in old[at : at + trail]]
    return "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines)


def _changes(old: list[str], new: list[str]) -> Iterator[_Change]:
    """The spans that differ. Only what lies between the equal ends, and then between anchors, is compared."""
    shorter = min(len(old), len(new))
    start = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    end = next((n for n in range(shorter - start) if old[-1 - n] != new[-1 - n]), shorter - start)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *_anchors(old, new), (len(old), len(new))]):
        removed, added = old[i + 1 : next_i], new[j + 1 : next_j]
        if removed == added:
            continue
        spans = [(0, len(removed), 0, len(added))]
        if 1 < len(removed) * len(added) <= _MAX_COMPARISONS:
            opcodes = difflib.SequenceMatcher(None, removed, added).get_opcodes()
            spans = [(a, b, c, d) for tag, a, b, c, d in opcodes if tag != "equal"]
        old_at, new_at = start + i + 1, start + j + 1
        yield from ((old_at + a, old_at + b, new_at + c, new_at + d) for a, b, c, d in spans)


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest run, in the same order on both sides, of lines that occur once on each: a patience diff."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    ends: list[tuple[int, int]] = []  # for each length, the run that ends earliest
    previous = {}
    for pair in ((i, places[line]) for i, line in enumerate(old) if line in places):
        length = bisect.bisect(ends, pair[1], key=itemgetter(1))
        if length:
            previous[pair] = ends[length - 1]
        ends[length : length + 1] = [pair]
    run = ends[-1:]
    while run and run[-1] in previous:
        run.append(previous[run[-1]])
    return run[::-1]


def _span(start: int, end: int) -> str:
    count = end - start
    return str(start + 1) if count == 1 else f"{start + 1 if count else start},{count}"


def _quote(name: str) -> str:
    escaped = _NEEDS_ESCAPE.sub(lambda found: f"\\{ord(found[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'
