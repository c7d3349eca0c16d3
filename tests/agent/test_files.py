"""The file tools, and the diff of a turn."""

import itertools
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from senpid.agent import edits
from senpid.agent.diff import TurnDiff, hunks
from senpid.agent.items import FileChange
from senpid.agent.sandbox.files import MAX_FILE_BYTES, Snapshot
from tests.agent.harness import git
from tests.support.model import call, steps

pytestmark = pytest.mark.anyio

lines = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "-- x\n", "é\x0c\u2028\r", "\\ y\n", "z"]), max_size=30)
contents = st.none() | lines.map(lambda parts: "".join(parts).encode())
names = st.sampled_from(["plain", "a b.txt", "dir/é", 'q"uo\\te', "tab\there", "new\nline x", "a b/c d "])


@settings(max_examples=60)
@given(st.dictionaries(names, st.lists(contents, min_size=2, max_size=4), min_size=1))
def test_any_series_of_changes_gives_a_patch_that_git_applies(versions):
    with tempfile.TemporaryDirectory() as folder:
        root, diff = Path(folder), TurnDiff()
        for name, series in versions.items():
            if series[0] is not None:
                (root / name).parent.mkdir(exist_ok=True)
                (root / name).write_bytes(series[0])
            for before, after in itertools.pairwise(series):
                patch = diff.record(root, root / name, None if before is None else Snapshot(before, 0o644), after)
        if patch:
            git(root, "apply", input=patch.encode())
        found = {name: (root / name).read_bytes() if (root / name).exists() else None for name in versions}
        assert found == {name: series[-1] for name, series in versions.items()}


@given(
    st.text("ab\n"),
    st.text("ab\n", min_size=1, max_size=3),
    st.text("a\\1\n"),
    st.sampled_from(["", "\ufeff"]),
)
def test_an_edit_gives_the_same_result_however_the_file_was_saved(text, old, new, bom):
    def saved(plain):
        return bom + plain.replace("\n", "\r\n")

    text += "\n"
    if old in text:
        assert edits.substitute(text, old, new, True) == text.replace(old, new)
        assert edits.substitute(saved(text), old, new, True) == saved(text.replace(old, new))
    if sum(text.startswith(old, at) for at in range(len(text))) != 1:
        with pytest.raises(edits.EditError):
            edits.substitute(saved(text), old, new, False)


def test_far_apart_edits_in_a_long_file_give_small_hunks():
    text = "".join(f"line {n}\n" for n in range(20_000))
    patch = hunks(text, text.replace("line 9\n", "").replace("line 19000\n", "x\n"))
    assert [line for line in patch.split("\n") if line.startswith("@")] == [
        "@@ -7,7 +7,6 @@",
        "@@ -18998,7 +18997,7 @@",
    ]


async def test_edits_keep_bom_line_endings_and_mode(thread, work):
    file = work / "a.bat"
    file.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\nodd\n")
    file.chmod(0o751)
    assert await thread.tool(call("read_file", path="a.bat")) == "one\ntwo\nodd\n"
    await thread.turn(call("edit_file", path="a.bat", old_text="one\ntwo", new_text="1\n2"))
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\nodd\n"
    await thread.turn("write a.bat new")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"\xef\xbb\xbfnew\r\n", 0o751)


async def test_a_turns_diff_is_cumulative_and_relative_to_the_repository(new_thread, work):
    git(work, "init")
    (work / "sub").mkdir()
    (work / "sub/old").write_text("old")
    thread = new_thread(cwd=work / "sub")
    edit = call("edit_file", path="d/new", old_text="one", new_text="two")
    await thread.turn(steps("write d/new one", edit, call("delete_file", path="old")))
    assert [item.changes[0].kind.type for item in thread.of(FileChange)] == ["add", "update", "delete"]
    assert len(thread.diffs) == 3 and "one" not in thread.diffs[-1]
    git(work, "apply", "--reverse", input=thread.diffs[-1].encode())
    assert (work / "sub/old").read_text() == "old" and not (work / "sub/d/new").exists()


async def test_a_long_file_is_read_in_pages(thread, work):
    (work / "long").write_text("".join(f"{n}\n" for n in range(1, 50_001)))
    assert "go on with offset" in await thread.tool(call("read_file", path="long"))
    assert (await thread.tool(call("read_file", path="long", offset=7, limit=2))).startswith("7\n8\n[lines 7-8 of")


async def test_what_is_not_a_text_file_is_refused(thread, work):
    os.mkfifo(work / "fifo")
    (work / "latin").write_bytes(b"caf\xe9")
    (work / "huge").touch()
    os.truncate(work / "huge", MAX_FILE_BYTES + 1)
    for name, words in {"fifo": "regular", "latin": "UTF-8", "huge": "larger", ".": "folder"}.items():
        assert words in await thread.tool(call("read_file", path=name))
        assert words in await thread.tool(f"write {name} text")


async def test_deleting_a_link_does_not_delete_its_target(thread, work):
    (work / "target").touch()
    (work / "link").symlink_to("target")
    assert "symlink" in await thread.tool(call("delete_file", path="link"))
    assert (work / "target").exists()


async def test_a_write_beyond_the_workspace_needs_approval_by_its_real_path(thread, work, scratch):
    (work / "link").symlink_to(scratch / "outside")
    thread.decisions = ["decline", "acceptForSession"]
    await thread.turn("write link one")
    assert not (scratch / "outside").exists() and not thread.diffs
    assert thread.asked[0][0].changes[0].path == str(scratch / "outside")
    await thread.turn(steps("write link two", "write ../outside three"))
    assert (scratch / "outside").read_text() == "three\n"


@pytest.mark.parametrize("swapped", ["folder", "folder/file"])
async def test_a_link_that_appears_after_the_check_is_not_followed(new_thread, work, scratch, swapped):
    for base in (work, scratch):
        (base / "folder").mkdir()
        (base / "folder/file").write_text("same")

    async def swap_and_accept(item, reason):
        (work / swapped).rename(work / "moved")
        (work / swapped).symlink_to(scratch / swapped)
        return "accept"

    thread = new_thread(approval="untrusted")
    thread.approve = swap_and_accept
    await thread.turn("write folder/file changed")
    assert thread.of(FileChange)[0].status == "failed"
    assert (scratch / "folder/file").read_text() == "same"


async def test_a_change_made_during_the_approval_is_not_overwritten(new_thread, work):
    async def edit_and_accept(item, reason):
        (work / "file").write_text("the user's")
        return "accept"

    thread = new_thread(approval="untrusted")
    thread.approve = edit_and_accept
    assert "changed in the meantime" in await thread.tool("write file the model's")
    assert os.listdir(work) == ["file"] and (work / "file").read_text() == "the user's"


@pytest.mark.parametrize(
    ("text", "old", "expected"),
    [
        ("a  \r\nb\t\r\nc\r\n", "a\nb\n", "Xc\r\n"),
        ("a\nb\nc\n", "a \nb  ", "X\nc\n"),
        ("a \na\nb\n", "a\nb", "a \nX\n"),
    ],
)
def test_an_edit_ignores_space_at_the_ends_of_lines(text, old, expected):
    assert edits.substitute(text, old, "X", False) == expected


def test_an_edit_that_does_not_match_names_the_nearest_line():
    with pytest.raises(edits.EditError, match="number 2:\n    return a - b"):
        edits.substitute("def add(a, b):\n    return a - b\n", "return a-b", "x", False)
    with pytest.raises(edits.EditError, match="not in the file"):
        edits.substitute("ab\n", "a ", "x", False)
