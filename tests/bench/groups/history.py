"""Long threads"""

from tests.bench import jobs
from tests.bench.client import check
from tests.bench.harness import started
from tests.bench.rows import SENPID, Row, column, faster, grown


def measure(bench):
    servers = bench.rivals()
    threads = {server: server.used_thread(client, "hello") for server, client in started(servers).values()}
    said = {server: ["hello"] for server in threads}

    def say(server, client):
        said[server].append(" ".join(bench.word(6) for _ in range(12)))
        return client.say(threads[server], said[server][-1])

    def resume(server):
        server.stop()
        _, client = server.start()
        server.used_thread(client)  # what a process does only once is not part of this row
        took, result = client.timed("thread/resume", {"threadId": threads[server]})
        check([turn["items"][-1]["text"] for turn in result["thread"]["turns"]] == said[server], "history is wrong")
        return took, say(server, client)

    def grow_to(turns):
        for server in servers.values():
            server.disconnect()
            client = server.connect()
            client.call("thread/resume", {"threadId": threads[server], "excludeTurns": True})
            while len(said[server]) < turns:
                say(server, client)
        return bench.sample(5, {side: (server,) for side, server in servers.items()}, resume, warm_up=0)

    short = bench.size(100)
    got = grow_to(short)
    resumed = Row(f"`thread/resume`, {short} turns, not loaded", column(got, 0), faster(4))
    continued = Row(f"the next turn after {short}", column(got, 1), unlike=jobs.LARGER_PROMPT)
    yield from (resumed, continued)
    servers = {SENPID: servers[SENPID]}  # Codex takes a minute to play so many turns
    got = grow_to(short * 10)
    yield grown(f"`thread/resume`, {short * 10:,} turns, not loaded", column(got, 0), resumed, 10)
    yield grown(f"the next turn after {short * 10:,}", column(got, 1), continued, 10)
