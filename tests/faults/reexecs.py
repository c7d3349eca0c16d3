"""Re-execs at random moments, among turns, sleeps, reloads and large messages.

`python -m tests.faults.reexecs [COUNT] [SEED]` is the long run: 300 of them, with replies of 100 MB.
"""

import asyncio
import collections
import contextlib
import random
import sys
import tempfile
from pathlib import Path

import psutil

from senpid.manage import instances
from senpid.manage.control import Refused
from senpid.progress import no_progress
from tests.support.daemon import Senpid
from tests.support.model import ScriptedModel
from tests.support.peer import Peer, StdioPeer
from tests.support.waiting import until

DELTAS = 150
STREAMED = "".join(f"{number} " for number in range(DELTAS))
MEMORY_NOISE = 4 * 2**20


class Run:
    def __init__(self, senpid, seed, large_bytes):
        self.senpid, self.random, self.counts = senpid, random.Random(seed), collections.Counter()
        self.over, self.gate = False, asyncio.Event()
        # JSON takes six bytes for each of these characters.
        self.large = "".join(self.random.choices("\x01\x02\x03\x04", k=large_bytes // 6))
        (senpid.project / "large").write_text(self.large)

    async def command(self, run, *words, **options):
        return await asyncio.to_thread(run, self.senpid.instance, *words, no_progress, **options)

    async def pause(self, longest):
        await asyncio.sleep(self.random.uniform(0, longest))

    async def take_turns(self, peer, thread, listener):
        while not self.over:
            since = {each: len(each.frames) for each in (peer, listener)}
            turn = await peer.start_turn(thread, f"stream {DELTAS} {self.random.choice((0, 2))}")
            for each, first in since.items():
                assert (await each.ending(turn, first))["status"] == "completed"
                deltas = [event for event in each.events("item/agentMessage/delta", first) if event["turnId"] == turn]
                assert "".join(event["delta"] for event in deltas).split() == STREAMED.split()
            self.counts["turns"] += 1
            await self.gate.wait()

    async def move_large_messages(self, peer):
        """A request may have only 64 MiB."""
        cat = {"command": ["cat", str(self.senpid.project / "large")], "disableOutputCap": True, "timeoutMs": 60_000}
        while not self.over:
            result = await peer.call("command/exec", cat)
            is_whole, result["stdout"] = result["stdout"] == self.large, ""  # the peer keeps every frame
            assert is_whole
            await peer.call("thread/list", {"limit": 1, "padding": self.large[: len(self.large) // 2]})
            self.counts["large messages"] += 2
            await self.gate.wait()

    async def disturb(self):
        while not self.over:
            self.gate.set()
            await self.pause(2)
            self.gate.clear()
            await self.command(instances.reload, timeout=None, now=False)
            self.counts["reloads"] += 1
            with contextlib.suppress(Refused):  # the next turn may have been under way already
                await self.command(instances.send_command, "sleep")
                self.counts["sleeps"] += 1
            await self.pause(0.2)
        self.gate.set()

    async def replace(self, count):
        for _ in range(count):
            await self.pause(0.3)
            await self.command(instances.reexec)
        self.over = True

    async def resources(self, supervisor):
        """In the same state each time: just replaced, with the backend asleep."""
        await until(lambda: not self.senpid.status()["awake_because"])
        await self.command(instances.send_command, "sleep")
        await self.command(instances.reexec)
        await until(lambda: not supervisor.children())
        return min([(supervisor.num_fds(), supervisor.memory_info().rss) async for _ in _moments()])

    async def run(self, count):
        senpid = self.senpid
        found = await asyncio.to_thread(senpid.start, "--listen", "ws://127.0.0.1:0")
        supervisor, token = psutil.Process(found["pid"]), senpid.instance.token_file.read_text().strip()
        async with contextlib.AsyncExitStack() as stack:
            peers = [senpid.peer(), Peer(found["listen"], token=token), StdioPeer(senpid), senpid.peer(), senpid.peer()]
            *talkers, listener, mover = [await stack.enter_async_context(peer) for peer in peers]
            threads = [await peer.start_thread(cwd=str(senpid.project)) for peer in talkers]
            for peer, thread in zip(talkers, threads, strict=True):
                await peer.turn(thread, "say first")
                await listener.call("thread/resume", {"threadId": thread})
            before = await self.resources(supervisor)
            async with asyncio.TaskGroup() as tasks:
                for peer, thread in zip(talkers, threads, strict=True):
                    tasks.create_task(self.take_turns(peer, thread, listener))
                for job in (self.move_large_messages(mover), self.disturb(), self.replace(count)):
                    tasks.create_task(job)
            after = await self.resources(supervisor)
            for peer in peers:
                replies = [frame["id"] for frame in peer.frames if "method" not in frame]
                endings = [event["turn"]["id"] for event in peer.events("turn/completed")]
                assert sorted(replies) == sorted(peer.methods) and len(endings) == len(set(endings))
                assert peer.close_code is None
        status = senpid.status()
        assert (status["pid"], status["reexecs"], status["backend"]["restarts"]) == (found["pid"], count + 2, 0)
        assert after[0] == before[0]
        return before, after


async def _moments():
    """A command's own connection can linger for a moment."""
    for _ in range(5):
        yield
        await asyncio.sleep(0.02)


def main(count=300, seed=1):
    for kind in ("codex", "builtin"):
        with (
            tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
            ScriptedModel(record=False) as model,
            Senpid(Path(folder)) as senpid,
        ):
            run = Run(senpid.use(kind, model), seed, 100_000_000)
            before, after = asyncio.run(run.run(count // 2))
        print(f"{kind}: {count // 2} re-execs among {dict(run.counts)}; descriptors and memory {before} -> {after}")
        assert after[1] < before[1] + MEMORY_NOISE


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
