"""`top` in a real terminal, and ten jobs that are answered from it, from the inbox and from Codex's own UI."""

import json

import pytest

from senpid_cli.top import rows, table
from tests.jobs.helpers import ASKING, detach, git
from tests.support.codex import CODEX
from tests.support.daemon import SENPID
from tests.support.model import steps
from tests.support.terminal import Terminal, needs_terminal
from tests.support.waiting import wait_until


def top_of(senpid):
    env = {name: value for name, value in senpid.env.items() if name not in ("COLUMNS", "LINES")}
    return Terminal(senpid.folder, [SENPID, "top"], cwd=senpid.project, env=env)


def table_of(top):
    """The state and the title's first word, of each row."""
    lines = top.screen().partition("STATE")[2].partition("─")[0].splitlines()[1:]
    return [tuple(line[3:].split()[:2]) for line in lines if line[3:].strip()]


def confirm(top, key, question):
    top.press(key)
    top.wait_for(question)
    top.press("y")
    wait_until(lambda: question not in top.screen())


@needs_terminal
def test_the_keys_and_every_instance(builtin, model):
    assert "needs a terminal" in builtin.run("top", check=False).stderr
    with top_of(builtin) as top:
        top.wait_for("No instance is running")
        long = "escalate touch first" + "\n:" * 60 + "\ntouch last"
        hostile = "[red]\x1b]0;x\x07[/]"
        detach(builtin, "--title", "long", *ASKING, steps(long, "escalate touch denied", "escalate true", "hold on"))
        detach(builtin, "-n", "other", "--title", hostile, "hold for ever")
        detach(builtin, "--title", "broken", "fail 400 no luck")
        expected = [("waiting", "long"), ("working", "[red]\\x1b]0;x\\x07[/]"), ("failed", "broken")]
        wait_until(lambda: table_of(top) == expected)

        top.press("a")
        top.wait_for("There is more below")
        top.press("y")  # only turns the page
        top.wait_for("touch last'")
        assert not (builtin.project / "first").exists()
        top.wait_for("Allow it?")
        top.press("y")
        top.wait_for("run touch denied?")
        confirm(top, "d", "Deny it")
        top.wait_for("run true?")
        top.press("a")
        top.wait_for("Allow it?")
        builtin.run("deny", builtin.json("approvals")[0]["id"])
        top.wait_for("no longer needs an answer")
        top.press("Escape")
        wait_until(lambda: "Esc closes" not in top.screen())
        assert {path.name for path in builtin.project.iterdir()} == {"first", "last"}

        top.press("/", "other", "Enter")
        wait_until(lambda: table_of(top) == expected[1:2])
        confirm(top, "i", "Interrupt it?")
        top.wait_for("interrupted")
        top.press("Enter")
        top.wait_for("> hold for ever")
        top.press("m", "say **six** times seven", "Enter")  # in one burst
        top.wait_for("six times seven")
        top.press("q")
        top.wait_for("STATE")
        builtin.run("stop", "-n", "other")
        top.wait_for("No thread matches")
        top.press("q")
        top.wait_for("exited 0")


@needs_terminal
def test_ten_jobs_in_ten_worktrees_are_answered_three_ways_and_outlast_a_crash(senpid, model):
    senpid.use("codex", model, f'[projects."{senpid.project}"]\ntrust_level = "trusted"\n')
    told = senpid.folder / "told"
    senpid.configure(senpid.instance.config_file.read_text() + f"""notify = ["sh", "-c", 'cat >> {told}']\n""")
    git(senpid.project, "init", "-q")
    git(senpid.project, "commit", "-q", "--allow-empty", "-m", "Begin")

    def events(name):
        return [event for event in map(json.loads, told.read_text().splitlines()) if event["event"] == name]

    jobs = []
    for number in range(10):
        flags, first = (ASKING, "escalate") if number < 3 else ((), "run")
        script = steps(f"{first} sleep 0.2; echo made by {number} | tee made.txt", "hold all")
        jobs.append(senpid.json("ask", "--detach", "--worktree", "--title", f"job{number}", *flags, script))
    ids = [job["thread"] for job in jobs]
    wait_until(lambda: told.exists() and len(events("needs_input")) == 3)
    waiting = {event["thread"]: event["id"] for event in events("needs_input")}
    assert waiting == {each["thread"]: each["id"] for each in senpid.json("approvals")} and set(waiting) == set(ids[:3])

    senpid.run("approve", waiting[ids[0]])
    ui = [CODEX, "resume", ids[1], "--no-alt-screen", "--remote", senpid.url]
    with top_of(senpid) as top, Terminal(senpid.folder, ui, cwd=jobs[1]["worktree"], env=senpid.env) as codex:
        codex.wait_for("Yes, proceed")
        wait_until(lambda: "You approved" in codex.screen() or codex.press("y"))  # it drops keys while it starts
        wait_until(lambda: [row for row in table_of(top) if row[0] != "working"] == [("waiting", "job2")])
        confirm(top, "a", "Allow it?")
        wait_until(lambda: sum("made by" in str(each["input"][-1].get("output")) for each in model.requests) == 10)
        senpid.kill_backend()
        model.release("all")
        outcomes = senpid.json("wait", *ids)
        wait_until(lambda: [state for state, _ in table_of(top)] == ["idle"] * 10)
    assert [(each["status"], each["text"]) for each in outcomes] == [("completed", "held released")] * 10
    wait_until(lambda: sorted(event["thread"] for event in events("completed")) == sorted(ids))
    assert not events("failed") and len({job["worktree"] for job in jobs}) == 10
    for number, job in enumerate(jobs):
        transcript = senpid.run("show", job["thread"]).stdout
        assert f"\n  made by {number}\n" in transcript and "was cut off" in transcript
        assert git(job["worktree"], "status", "--porcelain") == "?? made.txt\n"


@pytest.mark.parametrize("width", [40, 64, 79, 109, 110, 199])
def test_the_columns_fill_the_width_and_no_more(width):
    for instance_width in (0, 40):
        columns = table.columns(width, instance_width)
        used = 1 + sum(each.width for each in columns) + (len(columns) - 1) * (2 if width >= 110 else 1)
        assert used == width and min(each.width for each in columns) >= 3


def test_figures_fit_their_columns():
    assert [rows.amount(each) for each in (None, 999, 1000, 9949, 9950, 999_499, 999_500)] == [
        *("", "999", "1.0k", "9.9k", "10k", "999k", "1.0M")
    ]
    assert [rows.size(each) for each in (2**20, 1000 * 2**20)] == ["1.0M", "1.0G"]
    assert [rows.age(each) for each in (-1, 59.9, 60, 86399, 86400 * 99)] == ["0s", "59s", "1m", "23h", "14w"]
