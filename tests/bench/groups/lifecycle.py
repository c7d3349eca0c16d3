"""Start, stop and recovery"""

import sys

from tests.bench.rows import SENPID, Row, Target, column, floor
from tests.bench.servers import Bare, Supervised

BUILTIN = "builtin"
RECOVERY_SECONDS = 5
CLI_IMPORTS = "the CLI's imports"
SUPERVISOR_IMPORTS = "the supervisor's imports"
OWN_START = "the backend killed and started by hand"
FLOORS = {
    CLI_IMPORTS: "import click, json, os, platformdirs, socket; os._exit(0)",  # `status` skips the clean-up too
    SUPERVISOR_IMPORTS: "import asyncio, click, json, msgspec, platformdirs, psutil, tomllib,"
    " websockets.asyncio.client, websockets.asyncio.server",
}


def measure(bench):
    servers = {SENPID: bench.server(Supervised, "codex"), BUILTIN: bench.server(Supervised, "builtin")}
    servers |= {name: bench.server(manager, "codex") for name, manager in bench.managers.items()}

    def beside(count, job, imports, **options):
        """Sample `job` for each manager, in turn with a Python that only imports."""
        sides = {side: (job, server) for side, server in servers.items()}
        sides[imports] = (lambda server: (server.run(sys.executable, "-c", FLOORS[imports]),) * 2, servers[SENPID])
        return bench.sample(count, sides, lambda job, server: job(server), **options)

    def for_both_backends(name, samples, target):
        builtin = samples.pop(BUILTIN)
        yield Row(f"{name}, Codex behind", samples, target)
        yield Row(f"{name}, built-in behind", {SENPID: builtin, target.against: samples[target.against]}, target)

    def start_and_stop(server):
        took, _ = server.start()
        server.status()
        return took, server.stop()

    cycles = beside(11, start_and_stop, SUPERVISOR_IMPORTS, seconds=3)
    for server in servers.values():
        server.start()
    statuses = column(beside(25, lambda server: (server.status(),), CLI_IMPORTS, seconds=1), 0)
    del statuses[BUILTIN]
    yield Row("`status`", statuses, floor(1.3, CLI_IMPORTS), headline="`status`")
    yield from for_both_backends("`start`, until `initialize`", column(cycles, 0), floor(2, SUPERVISOR_IMPORTS))
    stops = column(cycles, 1) | {"`status`": statuses[SENPID]}
    del stops[SUPERVISOR_IMPORTS]
    yield from for_both_backends("`stop`, idle", stops, Target(2, "`status`"))

    def recover(server):
        if isinstance(server, Supervised | Bare):  # senpid holds back the start after a second crash in a row
            server.stop()
            server.start()
        return server.recover(server.connect(), RECOVERY_SECONDS)

    builtin = servers.pop(BUILTIN)
    for kind, name, sides in (("codex", "Codex", servers), ("builtin", "built-in", {SENPID: builtin})):
        (bare := bench.server(Bare, kind)).start()
        sides = {side: (server,) for side, server in (sides | {OWN_START: bare}).items()}
        samples = bench.sample(7, sides, recover, seconds=2)
        headline = "serving again after Codex is killed" if kind == "codex" else ""
        unlike = "only senpid's clients stay connected" if kind == "codex" and bench.managers else ""
        yield Row(f"serving again after SIGKILL, {name} behind", samples, floor(1.5, OWN_START), "ms", unlike, headline)
