"""Streams"""

import statistics
import time
from functools import partial

from tests.bench import jobs
from tests.bench.client import TURN_ENDED, check, longest_wait, now, read_until
from tests.bench.harness import started
from tests.bench.rows import SENPID, Row, Target, column, faster, grown
from tests.support.model import Reply, ScriptedModel, Verbatim, encode

PAUSE_SECONDS = 0.01


def measure(bench):
    yield from bursts(bench)
    yield from paced(bench)
    yield from command_output(bench)


def bursts(bench):
    deltas, sides = bench.size(jobs.DELTAS), started(bench.rivals())
    burst = partial(jobs.burst, deltas)

    def heard_by(clients, samples):
        crowds = {side: (*pair, [pair[0].connect() for _ in range(clients - 1)]) for side, pair in sides.items()}
        return bench.sample(samples, crowds, burst, warm_up=0, seconds=4)

    name, samples = f"{deltas:,} deltas at once", bench.sample(7, sides, burst)
    one = Row(f"{name}, 1 client", samples, faster(4), unlike=jobs.FEWER_FRAMES, headline=f"{name}, built-in agent")
    yield one

    def beside_burst(server, client):
        client.start_turn(server.used_thread(client), f"stream {deltas}")
        with server.connect() as bystander:
            longest, ending = longest_wait(bystander, client, lambda each: each.get("method") == "turn/completed")
        check(ending["params"]["turn"]["status"] == "completed", "the turn failed")
        return longest

    yield Row("slowest small request during that", bench.sample(5, sides, beside_burst, warm_up=0, seconds=3))
    yield Row(f"{deltas:,} deltas at once, 8 clients", heard_by(8, 5), faster(10), unlike=jobs.FEWER_FRAMES)
    many = bench.size(64)
    sides = {SENPID: sides[SENPID]}  # one sample of Codex takes most of a minute
    yield grown(f"{deltas:,} deltas at once, {many} clients", heard_by(many, 3), one, many)


def paced(bench):
    """The model is in this process here, so that one clock sees a delta leave and arrive."""
    model = bench.cleanup.enter_context(ScriptedModel(record=False))
    deltas = bench.size(100)

    def delays(server, client):
        thread, sent = server.used_thread(client), []

        def events():
            for event in encode(Reply(range(deltas)), False, 10):
                time.sleep(PAUSE_SECONDS)
                if b"output_text.delta" in event:
                    sent.append(now())
                yield event

        model.inject(Verbatim(events()))
        client.start_turn(thread, "say paced")
        read_until([client], TURN_ENDED)
        heard = [each for each in client.arrived() if each.get("method") == "item/agentMessage/delta"]
        check("".join(each["params"]["delta"] for each in heard) == jobs.counted(deltas), "deltas were lost")
        client.ping()  # reads past the end of the turn
        arrived = [each["at"] for each in heard for _ in each["params"]["delta"].split()]
        return [came - left for left, came in zip(sent, arrived, strict=True)]

    streams = bench.sample(5, started(bench.rivals(model)), delays, warm_up=0)
    pooled = {
        side: [delay for stream in got for delay in stream] for side, got in streams.items() if isinstance(got, list)
    }
    yield Row("delay of a delta, at 100 a second: median", streams | pooled, Target(2))
    worst = {side: [statistics.quantiles(got, n=100, method="inclusive")[-1]] for side, got in pooled.items()}
    yield Row("the same, 99th percentile", streams | worst)


def command_output(bench):
    def flood(size, server, client):
        word = bench.word()
        script = f"run yes 'a line of build output' | head -c {size}; echo {word}"
        return client.turn(server.used_thread(client), script, lambda answer: word in answer), server.peak_memory()

    sides = started(bench.rivals())
    size = bench.size(10_000_000)
    small = Row(f"{size / 1e6:g} MB of command output", column(got := bench.sample(3, sides, partial(flood, size)), 0))
    small_peak = Row("peak memory for that", column(got, 1), unit="MiB")
    got = bench.sample(3, sides, partial(flood, size * 10), warm_up=0)
    yield small
    yield grown(f"{size / 1e5:g} MB of command output", column(got, 0), small, 10)
    yield grown("peak memory for that", column(got, 1), small_peak, 1.25, "MiB")
