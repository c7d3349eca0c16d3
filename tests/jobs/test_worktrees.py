"""`ask --worktree`."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

from tests.jobs.helpers import git
from tests.support.pages import examples, run_shell
from tests.support.waiting import wait_until


def test_jobs_get_worktrees_of_their_own_which_outlive_the_instance(daemon):
    repository = daemon.project
    git(repository, "init")
    assert "no commit yet" in daemon.run("ask", "--worktree", "hi", check=False).stderr
    (folder := repository / "src").mkdir()
    (folder / "kept").write_text("committed")
    git(repository, "add", ".")
    git(repository, "commit", "-m", "first")
    run_shell(*examples("jobs.md")["Worktrees"], env=daemon.env, cwd=repository)

    (folder / "kept").write_text("changed")
    words = ("ask", "--json", "--worktree", "--sandbox", "workspace-write", "--approval", "never", "run cp kept copy")
    with ExitStack() as stack:
        # With the variable that a git hook has.
        asks = [
            stack.enter_context(daemon.spawn(*words, cwd=folder, env={"GIT_INDEX_FILE": ".git/index"})) for _ in "abc"
        ]
        printed = [ask.communicate() for ask in asks]
    jobs = [json.loads(stdout) for stdout, _ in printed]
    for job, (_, stderr) in zip(jobs, printed, strict=True):
        assert "uncommitted changes" in stderr and f"worktree: {job['worktree']}" in stderr
        assert Path(job["worktree"], "src/copy").read_text() == "committed"
        assert git(job["worktree"], "branch", "--show-current").strip() == job["branch"]
    assert git(repository, "status", "--porcelain") == " M src/kept\n"
    assert {thread["id"] for thread in daemon.json("threads", "--here", cwd=folder)} == {job["thread"] for job in jobs}
    titled = Path(daemon.json("show", "last")["cwd"])
    wait_until((titled / "notes.txt").exists)

    removed = daemon.run("remove", "--purge", "--yes")
    commands = re.findall("to remove it: (.*)", removed.stderr)
    assert len(commands) == 4 and "senpid/fix-parser-" in git(titled, "branch", "--show-current")
    (titled / "notes.txt").unlink()
    run_shell(next(command for command in commands if titled.name in command), env=daemon.env, cwd=repository)
    assert not titled.exists() and len(git(repository, "branch").splitlines()) == 5
