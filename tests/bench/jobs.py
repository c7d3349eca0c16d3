"""Measurements that several groups take. Each returns milliseconds, once it has checked the answer."""

import functools

from tests.bench.rows import SENPID, Row, Target

DELTAS = 20_000
TURNS_A_THREAD = 20
STATUS = "`senpid status`"
# Made with the official SDK, so that it takes as long to start as the servers that people use.
MCP_PROGRAM = "from mcp.server import MCPServer; s = MCPServer('t'); s.tool(name='now')(lambda: 'noon'); s.run()"

# How the work of the built-in app-server differs from Codex's.
LARGER_PROMPT = "Codex builds a larger prompt, with more tools"
FEWER_FRAMES = "senpid merges waiting deltas; Codex sends a frame for each"


def ping(server, client):
    return client.ping()


def one_word_turns(bench):
    """A measurement that moves to a new thread now and then, so that history stays short."""
    threads = {}

    def measure(server, client):
        thread, turns = threads.get(client, (None, 0))
        if turns % TURNS_A_THREAD == 0:
            thread = server.used_thread(client)
        threads[client] = thread, turns + 1
        return client.say(thread, bench.word())

    return measure


@functools.cache
def counted(deltas):
    """What the scripted model answers to `stream N`."""
    return "".join(f"{number} " for number in range(deltas))


def burst(deltas, server, client, audience=()):
    thread = server.used_thread(client)
    for listener in audience:
        listener.call("thread/resume", {"threadId": thread, "excludeTurns": True})
    return client.turn(thread, f"stream {deltas}", counted(deltas), audience=audience)


def beside_status(bench, server):
    """Two functions: one makes a row of a job, and the other makes a job of a command."""

    def row(name, job, limit=1.5):
        samples = bench.sample(11, {SENPID: (job,), STATUS: (server.status,)}, lambda job: job())
        return Row(name, samples, limit and Target(limit, STATUS))

    def command(*words, expect):
        return functools.partial(server.senpid, *words, expect=expect)

    return row, command


def use_threads(server, client, count):
    for _ in range(count):
        server.used_thread(client)
