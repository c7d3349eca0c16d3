"""Many threads and clients, with Codex behind"""

import sys

from senpid.transport.sockets import raise_descriptor_limit
from tests.bench.client import check, now
from tests.bench.jobs import MCP_PROGRAM
from tests.bench.rows import SENPID, Row, Target, faster, growth
from tests.bench.servers import Supervised
from tests.support import mcp_server
from tests.support.plain_codex import edit_codex_config
from tests.support.waiting import wait_until

ONE_THREAD, ONE_CLIENT = "one thread", "one client"
ASLEEP = "senpid has stopped the idle projects' MCP servers; Codex keeps them running"


def measure(bench):
    raise_descriptor_limit()
    yield many_threads(bench)
    yield from many_clients(bench)
    yield from idle_projects(bench)


def with_mcp_servers(server, count, *arguments):
    """Each start of one adds a line to `server.starts`."""
    server.starts = server.folder / "starts"
    words = ["-c", f'echo >> {server.starts}; exec "$@"', "sh", sys.executable, *arguments]
    table = f'command = "sh"\nrequired = true\nargs = {words!r}\n'
    with open(f"{server.env['CODEX_HOME']}/config.toml", "a") as config:
        config.writelines(f"[mcp_servers.s{number}]\n{table}" for number in range(count))
    return server


def project_thread(server, client, number):
    (folder := server.folder / f"project-{number}").mkdir()
    thread = client.call("thread/start", server.thread_params() | {"cwd": str(folder)})["thread"]["id"]
    client.say(thread, "hello")
    return thread


def first_turn(bench, sides):
    def turn(server, client, thread):
        server.senpid("sleep")
        began = now()
        client.say(thread, bench.word())
        return now() - began

    samples = bench.sample(7, sides, turn)
    for server, *_ in sides.values():
        server.close()
    return samples


def many_threads(bench):
    sides, many = {}, bench.size(200)
    for side, count in ((SENPID, many), (ONE_THREAD, 1)):
        server = with_mcp_servers(bench.server(Supervised, "codex"), 1, mcp_server.__file__)
        _, client = server.start()
        threads = [project_thread(server, client, number) for number in range(count)]
        sides[side] = (server, client, bench.random.choice(threads))
    name = f"first turn after a wake, {many} subscribed threads with an MCP server each"
    return Row(name, first_turn(bench, sides), growth(1.25, ONE_THREAD))


def many_clients(bench):
    sides, many = {}, bench.size(1000)
    for side, count in ((SENPID, many), (ONE_CLIENT, 1)):
        server = bench.server(Supervised, "codex")
        _, client = server.start()
        sides[side] = (server, client, server.used_thread(client))
        for _ in range(count - 1):
            server.connect()
    statuses = bench.sample(11, sides, lambda server, *_: server.status())
    yield Row(f"first turn after a wake, {many:,} clients", first_turn(bench, sides), growth(1.5, ONE_CLIENT))
    yield Row(f"`status`, {many:,} clients", statuses, growth(1.3, ONE_CLIENT))


def idle_projects(bench):
    """Both sides have the same short timeouts, where the defaults would take eleven minutes."""
    projects, memory, turns = bench.size(20), {}, {}
    for side, server in (bench.peers() | {SENPID: bench.server(Supervised, "codex")}).items():
        program = server.folder / "server.py"
        program.write_text(MCP_PROGRAM)
        with_mcp_servers(server, 2, mcp_server.__file__ if bench.smoke else str(program))
        edit_codex_config(server.site, new="thread_unload_delay_secs = 1\n")
        server.site.configure('[instances.default]\nbackend = "codex"\nthread_idle_timeout = "1s"\n')
        _, client = server.start()
        *idle, busy = [project_thread(server, client, number) for number in range(projects + 1)]
        turn = client.reply(client.request("turn/start", held(busy))[0])["result"]["turn"]["id"]
        next(each for each in client.messages() if each.get("method") == "item/agentMessage/delta")
        if side == SENPID:
            wait_until(lambda server=server: len(server.backend().children()) == 2, 90)
        memory[side] = [server.memory()]
        turns[side] = [client.say(thread, bench.word()) for thread in bench.random.sample(idle, bench.count(5))]
        if side != SENPID:
            server.close()
    name = f"memory, {projects} idle projects and one busy, two MCP servers each"
    yield Row(name, memory, faster(4), "MiB", ASLEEP)
    yield Row("the next turn in one of those idle projects", turns, unlike=ASLEEP)

    client.call("turn/interrupt", {"threadId": busy, "turnId": turn})
    wait_until(lambda: not server.site.status()["awake_because"])
    server.senpid("sleep")
    before = server.starts.stat().st_size
    check(before >= 2 * (projects + 1), "the MCP servers were not counted")
    server.senpid("threads", expect="hello")
    started = server.starts.stat().st_size - before
    yield Row("MCP servers that `senpid threads` starts there, asleep", {SENPID: [started]}, Target(0), "")


def held(thread):
    return {"threadId": thread, "input": [{"type": "text", "text": "hold on"}]}
