"""The process that matches file names, over a cached walk that is checked against the disk at each query.

It reads lines of `[query, roots]`, and answers each with a line: the files, or a JSON-RPC error object.
"""

import json
import os
import pathlib
import signal
import sys
from collections.abc import Sequence

import frizbee

from senpid.protocol.errors import RpcError
from senpid.protocol.types import Json
from senpid.server.file_listing import Listing

MAX_RESULTS = 50
MAX_CACHED_ROOTS = 8


def _character_indices(path: str, byte_offsets: Sequence[int]) -> list[int]:
    encoded = path.encode()
    return sorted({len(encoded[:offset].decode(errors="ignore")) for offset in byte_offsets})


class Matcher:
    def __init__(self) -> None:
        self._listings: dict[str, tuple[Listing, frizbee.Haystacks]] = {}  # least recently used first

    def _listing(self, root: str) -> tuple[Listing, frizbee.Haystacks]:
        cached = self._listings.pop(root, None)
        listing, haystacks = cached or (Listing(root), frizbee.Haystacks())
        if listing.refresh():
            haystacks.clear()
            haystacks.extend(listing.paths)
        self._listings[root] = listing, haystacks
        if len(self._listings) > MAX_CACHED_ROOTS:
            del self._listings[next(iter(self._listings))]
        return listing, haystacks

    def search(self, query: str, roots: Sequence[str]) -> list[Json]:
        """An empty query only brings the listings up to date."""
        words = query.split()
        found: list[Json] = []
        for root in dict.fromkeys(roots):
            listing, haystacks = self._listing(os.path.realpath(root))
            if not words:
                continue
            matcher = frizbee.Matcher.from_patterns(words, max_items=MAX_RESULTS, casing="ignore")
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


def main() -> None:
    for number in (signal.SIGINT, signal.SIGPIPE):  # end with the app-server, and without a traceback
        signal.signal(number, signal.SIG_DFL)
    # rignore wraps each name in a `Path`, which is three quarters of a walk's time. Nothing else here uses pathlib.
    pathlib.Path = str  # type: ignore[misc, assignment]
    matcher = Matcher()
    for line in sys.stdin:
        try:
            answer: object = matcher.search(*json.loads(line))
        except RpcError as error:
            answer = error.to_wire()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
