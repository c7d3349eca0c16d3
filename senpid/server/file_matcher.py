"""Fuzzy search of file names, over a cached walk that is checked against the disk at each query."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import frizbee

from senpid.protocol.types import Json
from senpid.server.file_listing import Listing

MAX_RESULTS = 50
MAX_CACHED_ROOTS = 8

_PATHS_A_STEP = 4096  # the event loop cannot run during a step


def _character_indices(path: str, byte_offsets: Sequence[int]) -> list[int]:
    encoded = path.encode()
    return sorted({len(encoded[:offset].decode(errors="ignore")) for offset in byte_offsets})


class FileSearch:
    """Works in one thread of its own, so that a long walk holds up nothing but other file searches."""

    def __init__(self) -> None:
        self._listings: dict[str, tuple[Listing, frizbee.Haystacks]] = {}  # least recently used first
        self._worker = ThreadPoolExecutor(1)
        self._closed = False

    async def search(self, query: str, roots: Sequence[str]) -> list[Json]:
        return await asyncio.get_running_loop().run_in_executor(self._worker, self._search, query, roots)

    def close(self) -> None:
        """Give up any walk that is under way."""
        self._closed = True

    def _listing(self, root: str) -> tuple[Listing, frizbee.Haystacks]:
        cached = self._listings.pop(root, None)
        listing, haystacks = cached or (Listing(root, lambda: self._closed), frizbee.Haystacks())
        if listing.refresh():
            haystacks.clear()
            for start in range(0, len(listing.paths), _PATHS_A_STEP):
                haystacks.extend(listing.paths[start : start + _PATHS_A_STEP])
        self._listings[root] = listing, haystacks
        if len(self._listings) > MAX_CACHED_ROOTS:
            del self._listings[next(iter(self._listings))]
        return listing, haystacks

    def _search(self, query: str, roots: Sequence[str]) -> list[Json]:
        words = query.split()
        if not words:
            return []
        matcher = frizbee.Matcher.from_patterns(words, max_items=MAX_RESULTS, casing="ignore")
        found: list[Json] = []
        for root in dict.fromkeys(roots):
            listing, haystacks = self._listing(os.path.realpath(root))
            best = [listing.paths[match.index] for match in matcher.match_list(haystacks)]
            for match in matcher.match_list_indices(best):
                path = best[match.index]
                found.append(
                    {
                        "root": root,
                        "path": path,
                        "match_type": "directory" if listing.is_folder(path) else "file",
                        "file_name": os.path.basename(path),
                        "score": match.score,
                        "indices": _character_indices(path, match.indices),
                    }
                )
        return sorted(found, key=lambda file: (-file["score"], file["path"]))[:MAX_RESULTS]
