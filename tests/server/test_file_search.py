import os
import time

import psutil
import pytest

from tests.support.daemon import is_alive
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


async def find(peer, root, query):
    return (await peer.call("fuzzyFileSearch", {"query": query, "roots": [str(root)]}))["files"]


async def test_a_subsequence_matches_and_ignored_files_do_not(site, peer):
    root = site.project
    make(root, "src/main.py", "größe/Maß.txt", "build/main.o", ".git/main", ".hidden", os.fsdecode(b"main\xff"))
    (root / ".gitignore").write_text("build/\n")
    (root / "loop").symlink_to(root)
    (found,) = await find(peer, root, "MaIn")
    assert found | {"score": 0} == {
        "root": str(root),
        "path": "src/main.py",
        "match_type": "file",
        "file_name": "main.py",
        "score": 0,
        "indices": [4, 5, 6, 7],
    }
    assert [(each["path"], each["match_type"]) for each in await find(peer, root, "sc")] == [
        ("src", "directory"),
        ("src/main.py", "file"),
    ]
    assert (await find(peer, root, "ß.tx"))[0]["indices"] == [8, 9, 10, 11]
    assert len(await find(peer, root, "hidn")) == 1
    assert await find(peer, root, "") == await find(peer, root, "niam") == await find(peer, root / "none", "a") == []


async def test_results_are_never_stale(site, peer):
    root = site.project / "part"
    make(site.project, ".git/info/exclude", "part/a/b/one.zq", "part/a/.gitignore")
    changes = [
        (lambda: make(root, "a/b/two.zq"), {"one.zq", "two.zq"}),
        (lambda: (root / "a/b/one.zq").rename(root / "three.zq"), {"two.zq", "three.zq"}),
        (lambda: (root / "a/.gitignore").write_text("two*\n"), {"three.zq"}),
        (lambda: (site.project / ".git/info/exclude").write_text("three*\n"), set()),
        (lambda: (root / "a/.gitignore").write_text("owt*\n"), {"two.zq"}),
        (lambda: (site.project / ".gitignore").write_text("b/\n"), set()),
    ]
    for change, expected in changes:
        # Only a walk that began well after the last change is kept.
        settled = time.time() + 0.05
        await until(lambda settled=settled: time.time() > settled)
        await find(peer, root, "zq")
        change()
        assert {each["file_name"] for each in await find(peer, root, "zq")} == expected


async def test_a_search_works_after_its_process_was_killed(site, peer):
    make(site.project, "alpha")
    await find(peer, site.project, "alp")
    (matcher,) = psutil.Process(site.processes[0].pid).children()
    matcher.kill()
    await until(lambda: not is_alive(matcher.pid))
    assert [each["path"] for each in await find(peer, site.project, "alp")] == ["alpha"]


async def test_a_session_reports_its_latest_query(site, peer):
    make(site.project, "alpha", "beta")
    session = {"sessionId": "s"}
    await peer.call("fuzzyFileSearch/sessionStart", session | {"roots": [str(site.project)]})
    await peer.request("fuzzyFileSearch/sessionUpdate", session | {"query": "alp"})
    await peer.call("fuzzyFileSearch/sessionUpdate", session | {"query": "bet"})
    update = await peer.event("fuzzyFileSearch/sessionUpdated", query="bet")
    assert [each["path"] for each in update["params"]["files"]] == ["beta"]
    await peer.event("fuzzyFileSearch/sessionCompleted", peer.frames.index(update))
    await peer.call("fuzzyFileSearch/sessionStop", session)
    assert "not found" in (await peer.refused("fuzzyFileSearch/sessionUpdate", session | {"query": "a"}))["message"]
