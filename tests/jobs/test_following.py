"""`wait`, `show -f`, `events` and the states of `threads`, while the instance sleeps, crashes, stops and returns."""

import json
import re
import signal

import pytest

from tests.jobs.helpers import ASKING, AtTerminal, detach, read_until
from tests.support.daemon import STAND_IN
from tests.support.model import steps
from tests.support.peer import Peer
from tests.support.systemd import SystemdUser, needs_systemd
from tests.support.waiting import until, wait_until


def states(senpid, *words):
    return {thread["id"]: thread["state"] for thread in senpid.json("threads", *words)}


def test_wait_gives_what_ask_would_and_outlasts_a_crash_and_a_stop(daemon, model):
    asked = daemon.json("ask", "say one")
    good, bad, slow = asked["thread"], detach(daemon, "fail 400 no luck"), detach(daemon, "--title", "slow", "hold it")
    assert daemon.json("wait", good) == asked
    several = daemon.run("wait", good, bad, check=False)
    assert (several.returncode, several.stdout) == (1, "one\n") and "no luck" in several.stderr
    late = daemon.run("wait", "--json", "--timeout", "500ms", "slow", check=False)
    assert (late.returncode, json.loads(late.stdout)["status"]) == (124, "timed-out")
    assert states(daemon) == {good: "idle", bad: "failed", slow: "working"}

    stuck = detach(daemon, *ASKING, steps(*["escalate true"] * 2))
    with daemon.spawn("wait", "--json", slow, stuck) as waiting:
        stale = re.search(r"approve (\w+)", read_until(waiting.stderr, "senpid approve"))[1]
        daemon.kill_backend()
        read_until(waiting.stderr, "senpid approve")
        assert "no request with the ID" in daemon.run("approve", stale, check=False).stderr
        with daemon.spawn("stop") as stopping:
            read_until(stopping.stderr, "waiting for 1 running turn")
            model.release("it")
        assert waiting.wait() == 130, waiting.stderr.read()
        outcomes = [(each["thread"], each["status"], each["text"]) for each in json.load(waiting.stdout)]
        assert outcomes == [(slow, "completed", "held released"), (stuck, "interrupted", "")]
    daemon.start()  # a new supervisor has only the store
    assert states(daemon, "--state", "failed") == {bad: "failed"}
    assert daemon.run("wait", slow).stdout == "held released\n"
    assert daemon.json("call", "thread/loaded/list")["data"] == []


def test_with_top_and_show_left_open_the_backend_sleeps_and_they_follow_a_restart(daemon, model):
    thread = detach(daemon, "--title", "watched", steps("run echo before; sleep 0.2", "hold it"))
    wait_until(lambda: len(model.requests) == 2)
    with (
        daemon.spawn("show", "-f", thread) as show,
        daemon.spawn("events") as events,
        AtTerminal(daemon, "top") as top,
    ):
        shown, told = read_until(show.stdout, "  before"), events.stdout.readline()
        top.expect("watched")
        model.release("it")
        shown += read_until(show.stdout, "held released")
        daemon.run("restart", "--idle-timeout", "500ms")
        wait_until(lambda: daemon.status()["clients"] == 3)
        wait_until(lambda: daemon.state() == "sleeping")
        top.expect("sleeping")

        daemon.run("ask", "--thread", thread, steps("write a.txt text", "say after"))
        shown += read_until(show.stdout, "+text") + read_until(show.stdout, "after")
        told += read_until(events.stdout, '"completed"') + read_until(events.stdout, '"completed"')
        told += read_until(events.stdout, '"sleeping"')
        assert daemon.status()["clients"] == 3 and daemon.state() == "sleeping"
        top.type("q")
        for follower in (show, events):
            follower.send_signal(signal.SIGINT)
        assert (top.finish(), show.wait(), events.wait(), show.stdout.read()) == (0, 0, 0, "")
    assert shown.replace("(instance default has stopped; waiting for it)\n", "") == daemon.run("show", thread).stdout
    assert re.fullmatch(
        r"running completed .*stopped .*sleeping starting running completed stopping sleeping",
        " ".join(event.get("state", event["event"]) for event in map(json.loads, told.splitlines())),
    )


@pytest.mark.anyio
async def test_wait_follows_a_turn_that_another_server_runs_on_the_same_store(builtin, model):
    builtin.start()
    socket = builtin.folder / "other.sock"
    with builtin.spawn("app-server", "--listen", f"unix://{socket}") as other:
        await until(socket.exists)
        async with Peer(f"unix://{socket}") as peer:
            await peer.start_turn(thread := await peer.start_thread(cwd=str(builtin.project)), "hold it")
            await peer.event("item/agentMessage/delta")
            await until(lambda: states(builtin) == {thread: "working"})
            await until(lambda: "held" in builtin.run("show", thread).stdout)  # so `wait` first reads half a message
            with builtin.spawn("wait", thread) as waiting:
                await until(lambda: builtin.status()["clients"])
                model.release("it")
                assert waiting.stdout.read() == "held released\n"
        other.terminate()


@needs_systemd
def test_looking_does_not_start_an_instance_that_waits_on_its_socket(scratch):
    with SystemdUser(scratch) as user:
        user.install("--idle-timeout", "100ms", "--", *STAND_IN)
        wait_until(lambda: not user.processes())
        starts = user.log().count("starting as pid")
        with user.spawn("events") as events, AtTerminal(user, "top") as top:
            try:
                assert json.loads(events.stdout.readline())["state"] == "sleeping"
                top.expect("sleeping")
                assert user.json("approvals") == [] and user.log().count("starting as pid") == starts
                user.run("call", "echo")
                read_until(events.stdout, '"running"')
            finally:
                events.terminate()
                top.process.terminate()
                top.finish()


def test_a_turn_that_a_crash_cut_is_still_failed_under_the_next_supervisor(daemon, model):
    with daemon.spawn("ask", "--title", "cut", "hold on") as asking:
        assert asking.stdout.read(4) == "held"
        daemon.kill_backend()
        assert asking.wait() == 1
    stopped = detach(daemon, "hold on")
    daemon.run("interrupt", stopped)
    daemon.run("restart")
    outcome = daemon.run("wait", "cut", check=False)
    assert outcome.returncode == 1 and "crashed" in outcome.stderr and "crashed" in daemon.run("show", "cut").stdout
    assert sorted(states(daemon).values()) == ["failed", "idle"] and states(daemon)[stopped] == "idle"
