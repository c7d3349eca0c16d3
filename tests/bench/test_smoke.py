"""The benchmark still runs, and still notices a wrong answer. No figure is looked at."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.acp.real_agents import PROGRAMS, obstacle
from tests.bench import jobs
from tests.bench.client import Wrong
from tests.bench.groups import GROUPS
from tests.bench.results import Results, describe_machine
from tests.bench.rows import CODEX, NEWEST, SENPID, Row, faster, floor
from tests.bench.servers import Bare
from tests.support import codex


@pytest.mark.parametrize("group", GROUPS)
def test_a_group_measures_every_side(group, scratch):
    if group == "agents" and all(map(obstacle, PROGRAMS)):
        pytest.skip(obstacle("claude"))
    command = [sys.executable, "-m", "tests.bench", "--smoke", "--no-managers", "--out", scratch, group]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    rows = json.loads((scratch / "performance.json").read_text())["groups"][group]["rows"]
    page = (scratch / "performance.md").read_text()
    assert rows
    for row in rows:
        assert row["name"] in run.stdout and row["name"] in page
        assert all(side.get("samples") for side in row["sides"].values()), row
    assert ElementTree.parse(scratch / "performance.svg").getroot().tag.endswith("svg")


def test_a_second_run_adds_to_the_first_and_counts_no_false_win(scratch):
    machine = describe_machine({NEWEST: codex.CODEX}, {})
    behind_the_newest = Row("a", {SENPID: [1], CODEX: [9], NEWEST: [2]}, faster(5), headline="A turn")
    Results(scratch, machine).add("turns", "First", [behind_the_newest], finished=False)
    assert not Results(scratch, machine | {"cores": 0}).keep_earlier()
    results = Results(scratch, machine)
    assert results.keep_earlier()
    results.add("relay", "Second", [Row("b", {SENPID: [1], "start": [2]}, floor(1.5, "start"))], finished=True)
    page = (scratch / "performance.md").read_text()
    assert "**First** did not finish" in page and "| First: a " in page and "it beats the floor" in page
    assert re.search(r"A turn +\| 1 ms +\| 2 ms \(Codex \d", (scratch / "README.md").read_text())
    assert [row["target"]["met"] for group in results.groups.values() for row in group["rows"]] == [False, None]


def test_a_missing_delta_is_noticed(scratch, model):
    server = Bare(scratch, "builtin", model)
    try:
        _, client = server.start()
        with pytest.raises(Wrong, match="the answer is wrong"):
            client.turn(server.thread(client), "stream 99", jobs.counted(100))
    finally:
        server.close()
