"""SIGKILL at random moments. `python -m tests.faults.chaos [ROUNDS] [SEED]` is the long run."""

import asyncio
import collections
import contextlib
import itertools
import json
import random
import sys
import tempfile
from pathlib import Path

import psutil
from websockets.exceptions import WebSocketException

from senpid.client import RpcError
from tests.support.daemon import Senpid, command_line, is_alive
from tests.support.model import ScriptedModel
from tests.support.waiting import until

MOMENTS = ("start", "stop", "reload", "wake", "turn")
VICTIMS = ("supervisor", "backend")
CUT_OFF = (AssertionError, OSError, RpcError, WebSocketException)


class Chaos:
    def __init__(self, senpid, seed):
        self.senpid, self.dice = senpid, random.Random(seed)
        self.completed = set()
        self.kills = collections.Counter()

    async def begin(self):
        config = self.senpid.instance.config_file.read_text().removeprefix("[instances.default]\n")
        self.senpid.configure(f'[instances.default]\nthread_idle_timeout = "50ms"\n{config}')
        await self.senpid.arun("start")
        async with self.senpid.peer() as peer:
            self.thread = await peer.start_thread(sandbox="workspace-write", approvalPolicy="never")
            await peer.turn(self.thread, "say first")

    def find(self, victim):
        word = "senpid.supervisor" if victim == "supervisor" else "--listen"
        return (process for process in self.senpid.processes() if word in command_line(process))

    async def take_turns(self):
        peer = self.senpid.peer()
        with contextlib.suppress(*CUT_OFF):
            async with peer:
                await peer.call("thread/resume", {"threadId": self.thread, "excludeTurns": True})
                for script in ("stream 20 2", "run sleep 0.05", "say last"):
                    await peer.ending(await peer.start_turn(self.thread, script))
        endings = [event["turn"] for event in peer.events("turn/completed")]
        self.completed |= {turn["id"] for turn in endings if turn["status"] == "completed"}

    async def strike(self, moment, victim):
        """False if the moment was over before there was a victim."""
        if before := {"start": "stop", "wake": "sleep"}.get(moment):
            await self.senpid.arun(before)
        action = asyncio.create_task(self.take_turns() if moment == "turn" else self.senpid.arun(moment, check=False))
        await asyncio.sleep(self.dice.uniform(0, 0.15 if moment == "stop" else 0.35))
        killed = False
        while not (killed or action.done()):
            for process in self.find(victim):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
                    killed = True
            await asyncio.sleep(0.002)
        await action
        return killed

    async def check(self):
        senpid = self.senpid
        status = json.loads((await senpid.arun("status", "--json", check=False)).stdout)
        if status["status"] == "running":
            assert is_alive(status["pid"])
        else:
            assert status["status"] == "not-running" and not list(self.find("supervisor")), status
        await senpid.arun("start")
        async with senpid.peer() as peer:
            resumed = await peer.call("thread/resume", {"threadId": self.thread})
            assert resumed["sandbox"]["type"] == "workspaceWrite"
            assert self.completed <= {
                turn["id"] for turn in resumed["thread"]["turns"] if turn["status"] == "completed"
            }
            assert await peer.turn(self.thread, "say alive") == "alive"
        supervisor = psutil.Process(senpid.status()["pid"])

        def only_its_own_tree_is_left():
            with contextlib.suppress(psutil.NoSuchProcess):
                tree = supervisor.children(recursive=True)
                return set(senpid.processes()) <= {supervisor, *tree} and all(is_alive(child.pid) for child in tree)
            return False

        await until(only_its_own_tree_is_left)
        # A backend's fork looks like a backend until it execs, so only the supervisor's children count.
        backends = set(self.find("backend"))
        assert [child.pid for child in supervisor.children() if child in backends] == [senpid.backend_pid()]

    async def run(self, rounds):
        await self.begin()
        for moment, victim in itertools.islice(itertools.cycle(itertools.product(MOMENTS, VICTIMS)), rounds):
            while True:
                killed = await self.strike(moment, victim)
                await self.check()
                if killed:
                    break
            self.kills[moment, victim] += 1


def main(rounds=300, seed=1):
    for kind in ("codex", "builtin"):
        with (
            tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
            ScriptedModel() as model,
            Senpid(Path(folder)) as senpid,
        ):
            chaos = Chaos(senpid.use(kind, model), seed)
            asyncio.run(chaos.run(rounds // 2))
        print(f"{kind}: {chaos.kills.total()} kills survived, {len(chaos.completed)} completed turns kept", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
