"""Many threads and clients through a sleep, a crash and a reload.

`python -m tests.faults.crowd [THREADS] [CLIENTS]` is the long run, with 1,000 and 500.
"""

import asyncio
import collections
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from senpid.transport.sockets import raise_descriptor_limit
from tests.support import peer as peer_module
from tests.support.daemon import Senpid
from tests.support.model import ScriptedModel
from tests.support.peer import Peer
from tests.support.waiting import until

# Each goes to every client, and a test's clients all share one process.
MUTED = ("thread/started", "thread/goal/cleared", "thread/readState/changed", "account/rateLimits/updated", "warning")
AT_ONCE = 16


def direct_peer(senpid):
    return Peer(f"unix://{senpid.instance.backend_socket}")


async def in_batches(jobs):
    results, jobs = [], list(jobs)
    for start in range(0, len(jobs), AT_ONCE):
        results += await asyncio.gather(*jobs[start : start + AT_ONCE])
    return results


async def run(senpid, threads, clients, report=lambda line: None):
    """Every client is subscribed to a thread, and every thread has a client."""
    async with contextlib.AsyncExitStack() as stack:
        mute = (*MUTED, "thread/status/changed") if threads > 100 else MUTED
        peers = [await stack.enter_async_context(senpid.peer(mute=mute)) for _ in range(clients)]
        rights = {"cwd": str(senpid.project), "sandbox": "workspace-write"}
        owners = [peers[number % clients] for number in range(threads)]
        ids = await in_batches(owner.start_thread(**rights) for owner in owners)
        audience = {thread: [owner] for thread, owner in zip(ids, owners, strict=True)}
        for number, peer in enumerate(peers[threads:]):
            await peer.call("thread/resume", {"threadId": ids[number % threads], "excludeTurns": True})
            audience[ids[number % threads]].append(peer)

        async def take_turn(thread, word):
            turn = await audience[thread][-1].start_turn(thread, f"say {word}")
            for peer in audience[thread]:
                assert (await peer.ending(turn))["status"] == "completed" and peer.answer_of(turn) == word

        for disruption in ("sleep", "crash", "reload"):
            began = time.monotonic()
            if disruption == "crash":
                await asyncio.to_thread(senpid.kill_backend)
            else:
                await senpid.arun(disruption)
            # All at once, as when everybody comes back to their desk.
            listed = await asyncio.gather(*(peer.call("thread/list", {"limit": 1}) for peer in peers[::2]))
            await in_batches(take_turn(thread, disruption) for thread in ids)
            await until(lambda: not senpid.status()["awake_because"])
            report(f"{disruption}: {len(listed)} lists and {threads} turns in {time.monotonic() - began:.0f} s")

        resumed = await in_batches(audience[thread][0].call("thread/resume", {"threadId": thread}) for thread in ids)
        for reply in resumed:
            assert reply["sandbox"]["type"] == "workspaceWrite" and len(reply["thread"]["turns"]) == 3
        for peer in peers:
            endings = collections.Counter(event["turn"]["id"] for event in peer.events("turn/completed"))
            assert set(endings.values()) == {1} and peer.close_code is None and not peer.events("thread/closed")
        status = senpid.status()
        assert (status["clients"], status["threads"]["faulty"]) == (clients, [])


def main(threads=1000, clients=500):
    raise_descriptor_limit()
    peer_module.DEADLINE = 600  # Codex reads every blank thread's file for each list, with or without senpid
    for kind in ("codex", "builtin"):
        with (
            tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
            ScriptedModel(record=False) as model,
            Senpid(Path(folder)) as senpid,
        ):
            senpid.use(kind, model).start()
            asyncio.run(run(senpid, threads, clients, lambda line, kind=kind: print(f"{kind}, {line}", flush=True)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
