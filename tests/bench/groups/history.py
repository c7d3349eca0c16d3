"""Long threads and large replies"""

from tests.bench.client import check, is_reply, longest_wait
from tests.bench.harness import started
from tests.bench.rows import SENPID, Row, column, faster, grown
from tests.bench.servers import Supervised
from tests.support.model import together


def measure(bench):
    yield from long_threads(bench)
    yield from large_replies(bench)


def long_threads(bench):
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
    continued = Row(f"the next turn after {short}", column(got, 1))
    yield from (resumed, continued)
    got = grow_to(short * 10)
    yield grown(f"`thread/resume`, {short * 10:,} turns, not loaded", column(got, 0), resumed, 10)
    yield grown(f"the next turn after {short * 10:,}", column(got, 1), continued, 10)


def large_replies(bench):
    """A thread whose commands each printed a megabyte. Codex keeps only a part of such output."""
    server = bench.server(Supervised, "builtin")
    _, client = server.start()
    sides = {SENPID: (server, client)}

    def read(megabytes):
        thread, line = server.thread(client), bench.word(99)
        script = together(*[f"run yes {line} | head -c 1000000"] * megabytes)
        client.turn(thread, script, lambda answer: line in answer)
        params = {"threadId": thread, "includeTurns": True}

        def check_whole(result):
            outputs = [item.get("aggregatedOutput") for item in result["thread"]["turns"][0]["items"][1:-1]]
            check(outputs == [f"{line}\n" * 10_000] * megabytes, "the output is wrong")

        def alone(server, client):
            took, result = client.timed("thread/read", params)
            check_whole(result)
            return took, server.peak_memory()

        def beside(server, client):
            with server.connect() as bystander:
                request_id, _ = client.request("thread/read", params)
                longest, reply = longest_wait(bystander, client, lambda each: is_reply(each, request_id))
            check_whole(reply["result"])
            return longest

        return bench.sample(5, sides, alone, warm_up=0), bench.sample(5, sides, beside, warm_up=0)

    size = 1 if bench.smoke else 16
    got, _ = read(size)
    small = Row(f"`thread/read`, a reply of {size} MB", column(got, 0))
    small_peak = Row("peak memory for that", column(got, 1), unit="MiB")
    got, waits = read(size * 10)
    yield small
    yield grown(f"`thread/read`, a reply of {size * 10} MB", column(got, 0), small, 10)
    yield grown("peak memory for that", column(got, 1), small_peak, 10, "MiB")
    yield Row("slowest small request during that", waits)
