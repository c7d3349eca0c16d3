"""Turns and requests"""

from tests.bench import jobs
from tests.bench.client import TURN_ENDED, check, read_until
from tests.bench.harness import started
from tests.bench.rows import Row, faster, grown, slower


def measure(bench):
    sides = started(bench.rivals())
    threads = bench.size(20)
    for server, client in sides.values():
        jobs.use_threads(server, client, threads)
    memory = {side: [server.memory()] for side, (server, _) in sides.items()}
    yield Row(f"memory with {threads} used threads", memory, faster(2), "MiB")

    yield Row("trivial request", bench.sample(2000, sides, jobs.ping, warm_up=50), slower(1))
    unlike = jobs.LARGER_PROMPT
    samples = bench.sample(100, sides, jobs.one_word_turns(bench))
    one = Row("one-word turn", samples, faster(20), unlike=unlike, headline="a one-word turn, built-in agent")
    yield one

    def with_command(server, client):
        word = bench.word()
        return client.turn(server.used_thread(client), f"run echo {word}", lambda answer: word in answer)

    yield Row("turn that runs a command", bench.sample(15, sides, with_command), unlike=unlike)

    count = bench.size(32)
    busy = {client: [server.used_thread(client) for _ in range(count)] for server, client in sides.values()}

    def at_once(server, client):
        answers = {thread: bench.word() for thread in busy[client]}
        began = min([client.start_turn(thread, f"say {word}") for thread, word in answers.items()])
        read_until([client], TURN_ENDED, count)
        return client.endings(answers) - began

    yield grown(f"{count} one-word turns at once", bench.sample(7, sides, at_once), one, count, unlike=unlike)

    def start_thread(server, client):
        took, result = client.timed("thread/start", server.thread_params())
        check(result["thread"]["cwd"] == str(server.project), "the thread has the wrong folder")
        client.ping()  # what it does after the reply must not fall into the other side's sample
        return took

    yield Row("`thread/start`", bench.sample(60, sides, start_thread), faster(5))
