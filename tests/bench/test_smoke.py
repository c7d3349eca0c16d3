"""The benchmark still runs, and still notices a wrong answer. No figure is looked at."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.bench import jobs
from tests.bench.client import Wrong
from tests.bench.groups import GROUPS
from tests.bench.servers import Bare


@pytest.mark.parametrize("group", GROUPS)
def test_a_group_measures_every_side(group, scratch):
    command = [sys.executable, "-m", "tests.bench", "--smoke", "--no-managers", "--out", scratch, group]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    (rows,) = json.loads((scratch / "performance.json").read_text())["groups"].values()
    assert rows
    for row in rows:
        assert row["name"] in run.stdout
        assert all(side.get("samples") for side in row["sides"].values()), row
    assert ElementTree.parse(scratch / "performance.svg").getroot().tag.endswith("svg")


def test_a_missing_delta_is_noticed(scratch, model):
    server = Bare(scratch, "builtin", model)
    try:
        _, client = server.start()
        with pytest.raises(Wrong, match="the answer is wrong"):
            client.turn(server.thread(client), "stream 99", jobs.counted(100))
    finally:
        server.close()
