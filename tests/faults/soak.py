"""Many turns and sleeps. `python -m tests.faults.soak [KIND] [TURNS] [SLEEPS]` fails unless use levels off."""

import asyncio
import sys
import tempfile
from pathlib import Path

import psutil

from senpid.manage import control
from senpid.supervisor.logs import MAX_LOG_BYTES, OLD_LOGS
from tests.support.daemon import Senpid
from tests.support.model import ScriptedModel
from tests.support.waiting import until

SAMPLES = 10
MIB = 2**20


async def sample(senpid, turns):
    await until(lambda: senpid.status()["clients"] == 1)
    status = senpid.status()
    supervisor = psutil.Process(status["pid"])
    await asyncio.to_thread(control.send, senpid.instance, "sleep")
    await asyncio.sleep(0.5)  # it gives memory back a moment after it falls asleep
    return {
        "turns": turns,
        "supervisor MiB": round(supervisor.memory_info().rss / MIB, 1),
        "backend MiB": round(status["backend"]["memory_bytes"] / MIB, 1),
        "descriptors": min(supervisor.num_fds() for _ in range(200)),
        "children": len(supervisor.children()),
        "log KiB": sum(path.stat().st_size for path in senpid.instance.folder.glob("senpid.log*")) // 1024,
    }


async def soak(senpid, turns, sleeps):
    """One client stays throughout. Others come, work in a thread, delete it now and then, and go."""
    samples, done, visitors_thread = [], 0, None
    async with senpid.peer() as resident:
        thread = await resident.start_thread()
        for sleep in range(1, sleeps + 1):
            await resident.turn(thread, "say still here")
            async with senpid.peer() as visitor:
                if visitors_thread and sleep % 5:
                    await visitor.call("thread/resume", {"threadId": visitors_thread, "excludeTurns": True})
                else:
                    if visitors_thread:
                        await visitor.call("thread/delete", {"threadId": visitors_thread})
                    visitors_thread = await visitor.start_thread()
                for _ in range(turns // sleeps - 1):
                    assert await visitor.turn(visitors_thread, "stream 3") == "0 1 2 "
            done += turns // sleeps
            resident.frames.clear()
            if sleep % (sleeps // SAMPLES):
                await asyncio.to_thread(control.send, senpid.instance, "sleep")
            else:
                samples.append(await sample(senpid, done))
    return samples


def main(kind="builtin", turns=10_000, sleeps=1000):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        ScriptedModel(record=False) as model,
        Senpid(Path(folder)) as senpid,
    ):
        senpid.use(kind, model).start("--thread-idle-timeout", "20ms")  # so threads also sleep one by one
        samples = asyncio.run(soak(senpid, int(turns), int(sleeps)))
    print(*samples, sep="\n")
    half, last = samples[SAMPLES // 2 - 1], samples[-1]
    assert last["supervisor MiB"] - half["supervisor MiB"] < 1, "memory still grows"
    assert last["descriptors"] <= half["descriptors"] + 1 and last["children"] == 0
    assert last["log KiB"] * 1024 <= MAX_LOG_BYTES * (OLD_LOGS + 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
