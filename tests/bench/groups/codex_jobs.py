"""Job commands, with Codex behind"""

import sys

from tests.bench import jobs
from tests.bench.rows import CODEX, SENPID, Row, faster
from tests.bench.servers import Bare, Supervised
from tests.support import daemon
from tests.support.model import call, steps
from tests.support.waiting import wait_until

MCP_SERVER = f'[mcp_servers.t]\ncommand = "{sys.executable}"\nargs = ["-c", "{jobs.MCP_PROGRAM}"]\n'
EXEC = ("exec", "--skip-git-repo-check")
WARM = "senpid's Codex is running already; `codex exec` starts its own"


def measure(bench):
    yield from reading_and_answering(bench)
    for side in bench.codexes:
        yield from against_exec(bench, side)


def reading_and_answering(bench):
    server = bench.server(Supervised, "codex")
    _, client = server.start()
    for _ in range(count := bench.size(50)):
        latest = server.used_thread(client)
    server.senpid("restart")
    row, command = jobs.beside_status(bench, server)
    yield row(f"`threads`, of {count} that have not worked since the start", command("threads", expect=latest))
    yield row("`wait`, one turn", command("wait", latest, expect="hello"))
    yield row("`show`, one turn", command("show", latest, expect="hello"))

    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    question = call("request_user_input", questions=[{"id": "c", "header": "c", "question": "?", "options": options}])
    server.senpid("ask", "--detach", "-c", "features.default_mode_request_user_input=true", steps(*[question] * 20))
    client = server.connect()

    def next_question(after=None):
        def waiting():
            return {each["id"] for each in client.call("senpid/overview", {})["approvals"]} - {after}

        return wait_until(waiting).pop()

    def answer():
        took = server.senpid("answer", asked := next_question(), "2", expect=asked)
        next_question(asked)
        return took

    yield row("`answer`", answer)
    server.close()


def against_exec(bench, side):
    """Both sides run the same Codex. `codex exec` has a home of its own, and no server running in it."""
    ours, theirs = (bench.server(manager, "codex", codex=side) for manager in (Supervised, Bare))
    ours.start()
    word, deltas = bench.word(), bench.size(jobs.DELTAS)

    def row(name, words, prompt, expect, target, count=11, unlike=WARM, headline=""):
        sides = {SENPID: (ours, *words), side: (theirs, theirs.codex, *EXEC)}
        samples = bench.sample(count, sides, lambda server, *argv: server.run(*argv, prompt, expect=expect))
        return Row(name if side == CODEX else f"{name}, {side}", samples, target, unlike=unlike, headline=headline)

    ask, stand_in = (daemon.SENPID, "ask"), (f"{daemon.SENPID}-codex", *EXEC)
    headline = "`ask` with Codex behind, against `codex exec`" if side == [*bench.codexes][-1] else ""
    yield row("`ask`, one word", ask, f"say {word}", word, faster(1), headline=headline)
    yield row("`senpid-codex exec`, one word", stand_in, f"say {word}", word, faster(1))
    burst = (f"stream {deltas}", jobs.counted(deltas), faster(1), 3)
    yield row(f"`ask`, {deltas:,} deltas", ask, *burst, unlike="`ask` prints each delta; `codex exec` only the whole")
    yield row(f"`ask --events`, {deltas:,} deltas", (*ask, "--events"), *burst)
    for server in (ours, theirs):
        with open(f"{server.env['CODEX_HOME']}/config.toml", "a") as config:
            config.write(MCP_SERVER)
    yield row("`ask`, one word, an MCP server", ask, f"say {word}", word, faster(2), 5)
    ours.close()
