"""Large replies"""

from tests.bench.client import check, is_reply, longest_wait
from tests.bench.rows import SENPID, Row, column, grown
from tests.bench.servers import Supervised
from tests.support.model import together


def measure(bench):
    """A thread whose commands each printed a megabyte."""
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
            took, result = client.timed_large("thread/read", params, megabytes * 1_000_000)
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
    yield grown(f"`thread/read`, a reply of {size * 10} MB", column(got, 0), small, 11)
    yield grown("peak memory for that", column(got, 1), small_peak, 10, "MiB")
    yield Row("slowest small request during that", waits)
