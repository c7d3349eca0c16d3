"""Replacing the supervisor"""

import contextlib
import itertools
import select

from senpid.manage import control
from senpid.manage.detached import supervisor_command
from tests.bench import jobs
from tests.bench.client import TURN_ENDED, check, now
from tests.bench.rows import SENPID, Row, Target
from tests.bench.servers import Supervised
from tests.support.daemon import SENPID as COMMAND

OWN_START = "the supervisor's own start"
DELTAS, MILLISECONDS = 400, 3


def measure(bench):
    fresh = bench.server(Supervised, "codex")

    def own_start():
        """Until it answers a command, which is before its backend is ready."""
        began = now()
        supervisor = fresh.spawn(*supervisor_command(fresh.site.instance, {}, foreground=True))
        while True:
            with contextlib.suppress(control.Unreachable):
                control.send(fresh.site.instance, "status")
                break
            select.select([], [], [], 0.002)
        took = now() - began
        supervisor.terminate()
        supervisor.wait()
        return took

    for clients in (1, bench.size(500)):
        server = bench.server(Supervised, "builtin")
        _, client = server.start()
        thread = server.used_thread(client)
        for _ in range(clients - 1):
            server.thread(server.connect(mute=("thread/started", "thread/status/changed")))  # they never read
        sides = {SENPID: (pause, server, client, thread), OWN_START: (own_start,)}
        samples = bench.sample(7, sides, lambda job, *arguments: job(*arguments))
        crowd = "one client" if clients == 1 else f"{clients} clients with a thread each"
        yield Row(f"pause in a stream during `reexec`, {crowd}", samples, Target(1.25, OWN_START))
        server.close()


def pause(server, client, thread):
    """The longest silence in paced turns that follow each other until the command has returned."""
    command, arrivals = server.spawn(COMMAND, "reexec"), [now()]
    while command.poll() is None:
        client.start_turn(thread, f"stream {DELTAS} {MILLISECONDS}")
        while TURN_ENDED not in client.read():
            arrivals.append(now())
        arrivals.append(now())
        client.endings({thread: jobs.counted(DELTAS)})
    check(command.returncode == 0, "the reexec failed")
    return max(later - earlier for earlier, later in itertools.pairwise(arrivals))
