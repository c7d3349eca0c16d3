"""Kills, disks, descriptors, clocks and a laptop's sleep."""

import asyncio
import contextlib
import errno
import os
import resource
import signal
import subprocess
import time

import psutil
import pytest
from websockets.exceptions import WebSocketException

from senpid.protocol import limits
from tests.faults.chaos import MOMENTS, VICTIMS, Chaos
from tests.faults.soak import soak
from tests.support.daemon import Senpid
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", ["codex", "builtin"])
async def test_a_kill_at_each_kind_of_moment(senpid, model, kind):
    chaos = Chaos(senpid.use(kind, model), seed=1)
    await chaos.run(len(MOMENTS) * len(VICTIMS))
    assert set(chaos.kills.values()) == {1}


async def test_a_short_soak_leaks_no_descriptor_or_process(senpid, model):
    senpid.use("builtin", model).start()
    samples = await soak(senpid, turns=30, sleeps=10)
    assert samples[-1]["descriptors"] <= samples[1]["descriptors"] + 1 and samples[-1]["children"] == 0


@pytest.fixture
def small_disk(scratch):
    (disk := scratch / "disk").mkdir()
    if os.geteuid() or subprocess.call(["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", disk]):
        pytest.skip("needs to mount a tmpfs")
    yield disk
    subprocess.check_call(["umount", "--lazy", disk])


def fill(disk):
    with open(disk / "ballast", "ab", buffering=0) as ballast, pytest.raises(OSError) as full:
        while True:
            ballast.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


async def test_a_full_disk_stops_no_turn_and_widens_no_thread(scratch, small_disk, model):
    with Senpid(scratch, small_disk) as senpid:
        senpid.use("codex", model).start()
        async with senpid.peer() as peer:
            thread = await peer.start_thread()
            await peer.turn(thread, "say one")
            fill(small_disk)
            await peer.turn(thread, "say narrower", sandboxPolicy={"type": "readOnly"})
            fill(small_disk)
            await senpid.arun("sleep")
            assert await peer.turn(thread, "recall") == "say one | say narrower"
        assert senpid.json("restart")["status"] == "started"
        async with senpid.peer() as peer:
            # Emptying the stale record frees a page, which a later write may or may not get.
            reply = await peer.reply(await peer.request("thread/resume", {"threadId": thread}))
            assert (
                "cannot confirm the rights" in str(reply.get("error"))
                or reply["result"]["sandbox"]["type"] == "readOnly"
            )
        token = senpid.instance.token_file.read_text()
        fill(small_disk)
        assert "No space left" in senpid.run("token", "rotate", check=False).stderr
        assert senpid.instance.token_file.read_text() == token


@pytest.mark.parametrize("cause", ["No space left", "Read-only file system"])
def test_a_first_start_on_an_unusable_disk_names_the_cause(scratch, small_disk, cause):
    if "space" in cause:
        fill(small_disk)
    else:
        subprocess.check_call(["mount", "-o", "remount,ro", small_disk])
    with Senpid(scratch, small_disk) as senpid:
        failed = senpid.run("start", check=False)
        assert failed.returncode == 1 and cause in failed.stderr and str(small_disk) in failed.stderr
        assert senpid.run("status", check=False).returncode == 3


async def test_with_256_descriptors_surplus_clients_are_refused_and_the_rest_served(senpid, model):
    senpid.use("builtin", model).start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    async with contextlib.AsyncExitStack() as stack:
        arrivals = [stack.enter_async_context(senpid.peer()) for _ in range(300)]
        outcomes = await asyncio.gather(*arrivals, return_exceptions=True)
        refused = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        admitted = [outcome for outcome in outcomes if outcome not in refused]
        assert len(admitted) >= 60 and all(isinstance(error, WebSocketException | OSError) for error in refused), set(
            map(repr, refused)
        )
        with pytest.raises(WebSocketException, match="503"):
            for _ in range(20):
                admitted.append(await stack.enter_async_context(senpid.peer()))
        senpid.kill_backend()
        assert await admitted[-1].turn(await admitted[-1].start_thread(), "say served") == "served"
        assert senpid.status()["clients"] == len(admitted)


STEPPED_CLOCK = """
import os, time
def step():
    with open(os.path.join(os.path.dirname(__file__), "seconds")) as file:
        return int(file.read())
real = time.time_ns
time.time_ns = lambda: real() + step() * 10**9
time.time = lambda: time.time_ns() / 1e9
"""


@pytest.mark.parametrize("seconds", [86_400 * 400, -86_400 * 400], ids=["forward", "back"])
async def test_a_step_of_the_wall_clock_changes_nothing(senpid, model, scratch, seconds):
    (scratch / "sitecustomize.py").write_text(STEPPED_CLOCK)
    (scratch / "seconds").write_text("0")
    senpid.use("builtin", model).env["PYTHONPATH"] = str(scratch)
    senpid.configure(f'{senpid.instance.config_file.read_text()}[instances.default]\npass_env = ["PYTHONPATH"]\n')
    started = senpid.start()
    async with senpid.peer() as peer:
        thread = await peer.start_thread()
        before = await peer.start_turn(thread, "hold it")
        await peer.event("item/agentMessage/delta")
        (scratch / "next").write_text(str(seconds))
        (scratch / "next").replace(scratch / "seconds")
        model.release("it")
        await peer.ending(before)
        assert abs(peer.frames[-1]["emittedAtMs"] / 1000 - time.time() - seconds) < 600
        assert await peer.turn(thread, "recall") == "hold it"
        turns = (await peer.call("thread/read", {"threadId": thread, "includeTurns": True}))["thread"]["turns"]
        assert turns[0]["id"] == before
    assert senpid.json("status")["backend"]["pid"] == started["backend"]["pid"]
    assert senpid.json("stop")["status"] == "stopped"


@pytest.mark.parametrize("kind", ["codex", "builtin"])
async def test_freezing_the_whole_tree_for_longer_than_the_hang_timeout_restarts_nothing(senpid, model, kind):
    started = senpid.use(kind, model).start("--hang-timeout", "5s")
    async with senpid.peer() as peer:
        turn = await peer.start_turn(await peer.start_thread(), "hold it")
        await peer.event("item/agentMessage/delta")
        os.kill(started["backend"]["pid"], signal.SIGSTOP)
        assert senpid.state() == "unresponsive"  # the worst case: a probe is waiting
        supervisor = psutil.Process(started["pid"])
        supervisor.suspend()
        await asyncio.sleep(6)  # the fault itself
        supervisor.resume()
        os.kill(started["backend"]["pid"], signal.SIGCONT)
        model.release("it")
        assert (await peer.ending(turn))["status"] == "completed"
        await until(lambda: senpid.state() == "running")
    assert senpid.backend_pid() == started["backend"]["pid"]


async def test_input_past_the_limits_is_refused_under_a_memory_cap(senpid):
    pid = senpid.start_stand_in()["pid"]
    supervisor = psutil.Process(pid)
    cap = supervisor.memory_info().vms + 4 * limits.MAX_REQUEST_BYTES
    supervisor.rlimit(psutil.RLIMIT_AS, (cap, cap))
    async with senpid.peer() as announcing, senpid.peer() as endless, senpid.peer() as deaf, senpid.peer() as other:
        announcing.socket.transport.write(b"\x81\xff" + (2**40).to_bytes(8) + b"mask")
        assert await announcing.closed() == 1009
        with contextlib.suppress(WebSocketException):
            await endless.socket.send("x" * limits.MIB for _ in range(1024))
        assert await endless.closed() == 1009
        deaf.socket.transport.pause_reading()
        await deaf.request("flood", {"count": 1024, "size": limits.MIB})
        await until(lambda: senpid.status()["clients"] == 1)
        deaf.socket.transport.resume_reading()
        assert await deaf.closed() == 1013
        await other.send('{"id": 0, "method": "echo", "params": ' + "[" * 10_000_000)
        assert "nested too deeply" in (await other.reply(None))["error"]["message"]
        assert await other.call("echo", 1) == 1 and senpid.status()["pid"] == pid
