"""Idle, sleep and wake"""

import socket
import time

from tests.bench import jobs
from tests.bench.client import PATIENCE_SECONDS, check, now
from tests.bench.rows import CODEX, SENPID, Row, Target
from tests.bench.servers import Bare, Supervised
from tests.support.daemon import SENPID as COMMAND

OWN_START = "the backend's own start and resume"
IDLE_SECONDS = 20


def measure(bench):
    yield from idle(bench)
    yield socket_activated(bench)
    for kind, name in (("codex", "Codex"), ("builtin", "built-in")):
        yield from wake(bench, kind, name)


def idle(bench):
    managers = {SENPID: Supervised, CODEX: Bare} | bench.managers
    servers = {side: bench.server(manager, "codex") for side, manager in managers.items()}
    threads = bench.size(20)

    def come_to_rest(server):
        """Its client stays connected."""
        jobs.use_threads(server, server.start()[1], threads)
        if isinstance(server, Supervised):
            server.senpid("sleep")  # as it does by itself after the idle timeout

    def memory_alone(server):
        """One at a time, or they would share Codex's pages."""
        come_to_rest(server)
        memory = server.memory()
        server.close()
        return memory

    sides = {side: (bench.server(manager, "codex"),) for side, manager in managers.items()}
    memory = bench.sample(1, sides, memory_alone, warm_up=0)
    yield Row(f"memory when idle, {threads} used threads", memory, Target(1 / 6, CODEX), "MiB")

    for server in servers.values():
        come_to_rest(server)
    seconds = 0.1 if bench.smoke else IDLE_SECONDS
    time.sleep(seconds / 10)
    before = {side: server.context_switches() for side, server in servers.items()}
    time.sleep(seconds)
    wake_ups = {
        side: [sum(count - before[side].get(task, 0) for task, count in server.context_switches().items() if count)]
        for side, server in servers.items()
    }
    yield Row(f"wake-ups in {seconds:g} idle seconds", wake_ups, Target(10), "")
    for server in servers.values():
        server.close()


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


def wake(bench, kind, name):
    sides = {}
    for side, manager in ((SENPID, Supervised), (OWN_START, Bare)):
        server = bench.server(manager, kind)
        _, client = server.start()
        sides[side] = (server, client, server.used_thread(client))

    def after_wake(job):
        def measure(server, client, thread):
            if isinstance(server, Supervised):
                server.senpid("sleep")
                began = now()
            else:
                server.stop()
                began = now()
                _, client = server.start()
                client.call("thread/resume", {"threadId": thread, "excludeTurns": True})
            job(client, thread)
            return now() - began

        return bench.sample(5, sides, measure)

    def read(client, thread):
        status = client.call("thread/read", {"threadId": thread})["thread"]["status"]
        check(status["type"] == "idle", "the thread is not loaded")

    yield Row(f"wake from sleep, {name} behind", after_wake(read), Target(1.5, OWN_START))
    turn = after_wake(lambda client, thread: client.say(thread, bench.word()))
    yield Row(f"first turn after a wake, {name} behind", turn, Target(1.5, OWN_START))
