"""Measurements that several groups take. Each returns milliseconds, once it has checked the answer."""

import functools

DELTAS = 20_000
TURNS_A_THREAD = 20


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


def use_threads(server, client, count):
    for _ in range(count):
        server.used_thread(client)
