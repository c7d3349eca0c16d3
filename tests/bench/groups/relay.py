"""Codex behind senpid's relay"""

import base64
from functools import partial

from tests.bench import jobs
from tests.bench.client import check
from tests.bench.harness import started
from tests.bench.rows import SENPID, Row, floor
from tests.bench.servers import Bare, Supervised

DIRECT = "Codex direct"


def measure(bench):
    sides = started({SENPID: bench.server(Supervised, "codex"), DIRECT: bench.server(Bare, "codex")})
    yield Row("trivial request", bench.sample(2000, sides, jobs.ping, warm_up=50))
    yield Row("one-word turn", bench.sample(60, sides, jobs.one_word_turns(bench)), floor(1.1, DIRECT))
    deltas = bench.size(jobs.DELTAS)
    yield Row(f"{deltas:,} deltas at once", bench.sample(7, sides, partial(jobs.burst, deltas)), floor(1.3, DIRECT))

    file = bench.folder / "large"
    file.write_bytes(bench.random.randbytes(bench.size(120_000_000)))
    expected = base64.b64encode(file.read_bytes()).decode()

    def read_file(server, client):
        took, result = client.timed_large("fs/readFile", {"path": str(file)}, len(expected))
        check(result["dataBase64"] == expected, "the file came back changed")
        return took

    yield Row(f"a reply of {len(expected) / 1e6:g} MB", bench.sample(3, sides, read_file, warm_up=0))
