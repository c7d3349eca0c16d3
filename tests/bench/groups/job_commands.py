"""Job commands"""

import subprocess
import sys
from functools import partial

from tests.bench import jobs
from tests.bench.client import check, now
from tests.bench.rows import CODEX, SENPID, Row, Target, faster, grown
from tests.bench.servers import Bare, Supervised
from tests.support import codex, daemon

STATUS = "`senpid status`"
# Made with the official SDK, so that it takes as long to start as the servers that people use.
MCP_PROGRAM = "from mcp.server import MCPServer; s = MCPServer('t'); s.tool(name='now')(lambda: 'noon'); s.run()"
MCP_SERVER = f'[mcp_servers.t]\ncommand = "{sys.executable}"\nargs = ["-c", "{MCP_PROGRAM}"]\n'


def measure(bench):
    yield from with_the_built_in_agent(bench)
    yield from with_codex(bench)


def with_the_built_in_agent(bench):
    server = bench.server(Supervised, "builtin")
    _, client = server.start()

    def row(name, job, limit=1.5):
        samples = bench.sample(15, {SENPID: (job,), STATUS: (server.status,)}, lambda job: job())
        return Row(name, samples, limit and Target(limit, STATUS))

    def command(*words, expect):
        return partial(server.senpid, *words, expect=expect)

    def first_line(thread):
        began = now()
        with server.spawn(daemon.SENPID, "show", thread, stdout=subprocess.PIPE) as show:
            check(show.stdout.readline() == b"> say hello\n", "the transcript is wrong")
            took = now() - began
            show.stdout.read()
        return took

    word, deltas = bench.word(), bench.size(jobs.DELTAS)
    yield row("`senpid --help`", command("--help", expect="Commands"), 1.3)
    yield row("`ask`, one word", command("ask", "say", word, expect=word))
    yield row("`ask --detach`", command("ask", "--detach", "say", word, expect="thread: "))
    yield row(f"`ask`, {deltas:,} deltas", command("ask", f"stream {deltas}", expect=jobs.counted(deltas)), None)

    oldest = server.used_thread(client, "oldest")
    client.call("thread/name/set", {"threadId": oldest, "name": "the oldest"})
    yield row("`show`, one turn", command("show", oldest, expect="oldest"))
    thread, turns, smaller = server.used_thread(client), 1, None
    for size in (bench.size(100), bench.size(100) * 10):
        for _ in range(size - turns):
            client.say(thread, word)
        turns = size
        whole = row(f"`show`, {size:,} turns", command("show", thread, expect=word), None)
        yield grown(whole.name, whole.samples, smaller, 10) if smaller else whole
        smaller = whole
    yield row(f"`show`, {turns:,} turns: the first line", partial(first_line, thread))

    count = bench.size(1000)
    for _ in range(count):
        client.call("thread/unsubscribe", {"threadId": (latest := server.used_thread(client))})
    yield row(f"`threads`, of {count:,}", command("threads", expect=latest))
    yield row(f"`show last`, of {count:,} threads", command("show", "last", expect="hello"))
    yield row(f"`show NAME`, of {count:,} threads", command("show", "the oldest", expect="oldest"))
    yield row(f"`show END`, the latest of {count:,} threads", command("show", latest[-8:], expect="hello"))
    yield row(f"`show END`, the oldest of {count:,} threads", command("show", oldest[-8:], expect="oldest"), None)


def with_codex(bench):
    """`codex exec` has a home of its own, and no server running in it."""
    ours, theirs = bench.server(Supervised, "codex"), bench.server(Bare, "codex")
    ours.start()
    word, deltas = bench.word(), bench.size(jobs.DELTAS)

    def row(name, words, prompt, expect, target, count=9):
        sides = {SENPID: (ours, *words), CODEX: (theirs, codex.CODEX, "exec", "--skip-git-repo-check")}
        samples = bench.sample(count, sides, lambda server, *argv: server.run(*argv, prompt, expect=expect))
        return Row(f"{name}, with Codex behind", samples, target)

    ask, stand_in = (daemon.SENPID, "ask"), (f"{daemon.SENPID}-codex", "exec", "--skip-git-repo-check")
    yield row("`ask`, one word", ask, f"say {word}", word, faster(1))
    yield row("`senpid-codex exec`, one word", stand_in, f"say {word}", word, faster(1))
    burst = (f"stream {deltas}", jobs.counted(deltas), faster(1), 3)
    yield row(f"`ask`, {deltas:,} deltas, which `codex exec` does not stream", ask, *burst)
    yield row(f"`ask --events`, {deltas:,} deltas", (*ask, "--events"), *burst)
    for server in (ours, theirs):
        with open(f"{server.env['CODEX_HOME']}/config.toml", "a") as config:
            config.write(MCP_SERVER)
    yield row("`ask`, one word, an MCP server", ask, f"say {word}", word, faster(2), 5)
