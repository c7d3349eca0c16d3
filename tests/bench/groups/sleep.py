"""Idle, sleep and wake"""

import socket
import time

from tests.bench.client import PATIENCE_SECONDS, check, now
from tests.bench.rows import CODEXES, SENPID, Row, Target, faster, floor
from tests.bench.servers import Bare, Supervised
from tests.support.daemon import SENPID as COMMAND

OWN_START = "the backend started by hand"
STOPPED = "senpid's backend is stopped; the others keep Codex running"
IDLE_SECONDS = 20
THREADS = 20


def measure(bench):
    yield from idle_and_woken(bench)
    yield from wake(bench, at_rest(bench, bench.server(Supervised, "builtin")), {}, "built-in")
    yield socket_activated(bench)


def at_rest(bench, server):
    """The server, its client, which stays connected, and the threads that it has used."""
    _, client = server.start()
    threads = [server.used_thread(client) for _ in range(bench.size(THREADS))]
    if isinstance(server, Supervised):
        server.senpid("sleep")  # as it does by itself after the idle timeout
    return server, client, threads


def idle_and_woken(bench):
    """One instance of senpid gives all of these rows, so the wake is the price of that memory."""

    def peers():
        return bench.peers() | {side: bench.server(manager, "codex") for side, manager in bench.managers.items()}

    def memory_alone(server):
        """One at a time, or they would share Codex's pages."""
        at_rest(bench, server)
        memory = server.memory()
        server.close()
        return memory

    memory = bench.sample(1, {side: (server,) for side, server in peers().items()}, memory_alone, warm_up=0)
    ours = at_rest(bench, bench.server(Supervised, "codex"))
    memory[SENPID] = [ours[0].memory()]
    name = f"memory when idle, {bench.size(THREADS)} used threads"
    yield Row(name, memory, faster(6), "MiB", STOPPED, headline="memory when idle, Codex behind")

    sides = {SENPID: ours} | {side: at_rest(bench, server) for side, server in peers().items()}
    servers = {side: server for side, (server, *_) in sides.items()}
    seconds = 0.1 if bench.smoke else IDLE_SECONDS
    time.sleep(seconds / 10)
    before = {side: server.context_switches() for side, server in servers.items()}
    time.sleep(seconds)
    wake_ups = {
        side: [sum(count - before[side].get(task, 0) for task, count in server.context_switches().items() if count)]
        for side, server in servers.items()
    }
    yield Row(f"wake-ups in {seconds:g} idle seconds", wake_ups, Target(10), "", STOPPED)
    for side in bench.managers:
        servers[side].close()
    yield from wake(bench, ours, {side: sides[side] for side in CODEXES if side in sides}, "Codex")


def socket_activated(bench):
    """The benchmark holds the socket and hands it over, as systemd does."""
    server = bench.server(Supervised, "codex")
    server.site.instance.socket_folder.mkdir(0o700, parents=True)
    listener = bench.cleanup.enter_context(
        socket.create_server(str(server.site.instance.socket), family=socket.AF_UNIX)
    )
    hand_over = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
    supervisor = server.spawn("sh", "-c", hand_over, "sh", COMMAND, "start", "--foreground", stdin=listener)
    server.used_thread(server.connect())
    server.senpid("sleep")
    server.disconnect()
    check(supervisor.wait(PATIENCE_SECONDS) == 0, "the supervisor failed")
    return Row("memory with socket activation and no client", {SENPID: [server.memory()]}, Target(0), "MiB")


def wake(bench, ours, running, name):
    """`running` has the peers, which never sleep."""
    by_hand = at_rest(bench, bench.server(Bare, ours[0].kind))

    def after_wake(job, *, needs_thread):
        def measure(server, client, threads):
            thread = bench.random.choice(threads)
            if server is ours[0]:
                server.senpid("sleep")
            elif server is by_hand[0]:
                server.stop()
            began = now()
            if server is by_hand[0]:
                _, client = server.start()
                if needs_thread:
                    client.call("thread/resume", {"threadId": thread, "excludeTurns": True})
            job(client, thread)
            return now() - began

        return bench.sample(7, {SENPID: ours, OWN_START: by_hand} | running, measure)

    def read(client, thread):
        check(client.call("thread/read", {"threadId": thread})["thread"]["id"] == thread, "the thread is wrong")

    target, unlike = floor(1.5, OWN_START), STOPPED if running else ""
    yield Row(f"first read after a sleep, {name} behind", after_wake(read, needs_thread=False), target, unlike=unlike)
    turn = after_wake(lambda client, thread: client.say(thread, bench.word()), needs_thread=True)
    headline = "the first turn after that" if running else ""
    yield Row(f"first turn after a sleep, {name} behind", turn, target, unlike=unlike, headline=headline)
