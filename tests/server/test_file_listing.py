"""A listing that is refreshed piece by piece must equal one that is made afresh."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from senpid.server import file_listing
from senpid.server.file_listing import Listing

PLACES = st.lists(st.sampled_from(["a", "b"]), max_size=3).map("/".join)
CHANGES = {
    "file": lambda place, other: (place / "a").touch(),
    "odd name": lambda place, other: (place / os.fsdecode(b"\xff")).mkdir(),
    "folder": lambda place, other: (place / "b/a").mkdir(parents=True),
    "remove": lambda place, other: shutil.rmtree(place),
    "unlink": lambda place, other: place.unlink(),
    "move": lambda place, other: place.rename(other),
    "link": lambda place, other: (place / "b").symlink_to(other),
    "ignore": lambda place, other: (place / ".gitignore").write_text(f"{other.name}\n"),
    "stop ignoring": lambda place, other: (place / ".gitignore").unlink(),
    "repository": lambda place, other: (place / ".git").mkdir(),
}


def picture(listed):
    return [(path, listed.is_folder(path)) for path in listed.paths]


@pytest.fixture
def exact_clock(monkeypatch):
    """Stamps that show every change at once, so that no example has to wait for the clock to tick."""

    def stamp(path):
        with suppress(OSError):
            content = sorted(os.listdir(path)) if os.path.isdir(path) else Path(path).read_bytes()
            return os.stat(path).st_ino, os.stat(path).st_ctime_ns, content
        return None

    monkeypatch.setattr(file_listing, "_stamp", stamp)
    monkeypatch.setattr(file_listing, "_settled_stamp", lambda path, began: stamp(path))


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(st.tuples(st.sampled_from(sorted(CHANGES)), PLACES, PLACES), min_size=3, max_size=10))
def test_refreshing_equals_a_new_walk(scratch, exact_clock, changes):
    root = Path(tempfile.mkdtemp(dir=scratch))
    for folder in ("a/a/a", "a/b/a", "b/a"):
        (root / folder).mkdir(parents=True)
    kept = Listing(str(root))
    kept.refresh()
    for change, place, other in changes:
        with suppress(OSError):
            CHANGES[change](root / place, root / other)
        kept.refresh()
        fresh = Listing(str(root))
        fresh.refresh()
        assert picture(kept) == picture(fresh)
        assert not kept.refresh()
