"""The inbox, events, and jobs that outlast trouble."""

import time

import pytest

from senpid.relay import events
from senpid.relay.backends.codex import reset_time_in
from tests.simulation.client import SimulatedClient
from tests.simulation.test_scenarios import finish_turns, sleep, with_client
from tests.simulation.world import WALL


def detached_job(**params):
    world, client = with_client()
    thread = client.start_thread()
    client.start_turn(thread, senpid={"job": True}, **params)
    world.settle()
    client.leave()
    world.settle()
    return world, thread


def ask(world, method, **params):
    client = SimulatedClient(world, senpid={"observer": True})
    request = client.call(method, **params)
    world.settle()
    client.leave()
    return client.reply(request)


def state_of(world, thread):
    return next(each for each in ask(world, "senpid/overview")["result"]["threads"] if each["id"] == thread)


def told(world):
    return [event["event"] for event in world.published]


def crash(world):
    world.kill_backend()
    world.wait(2)


def hit_the_limit(world, seconds):
    error = {"message": "limit", "codexErrorInfo": "usageLimitExceeded", "resetsAt": WALL + world.time + seconds}
    world.backend.finish_turn(*world.running_threads(), "failed", error)
    world.wait(6)


def test_a_job_is_started_again_once_after_a_crash():
    world, thread = detached_job()
    crash(world)
    [(again, text)] = world.own_turns
    assert again == thread and "the backend died" in text and "partly run" in text
    assert state_of(world, thread)["state"] == "working" and not told(world)
    crash(world)
    assert len(world.own_turns) == 1 and told(world) == ["failed"]
    world.wait(120)
    assert state_of(world, thread)["state"] == "failed"


@pytest.mark.parametrize("reason", ["interactive", "interrupt", "stop", "goal", "finished"])
def test_no_turn_is_started_again_if(reason):
    world, thread = detached_job()
    if reason == "interactive":
        finish_turns(world)
        SimulatedClient(world).start_turn(thread)
    elif reason == "interrupt":
        world.backend.turn_interrupt = lambda *_, **__: {}  # it is slow to obey
        world.command(events.Interrupt, thread)
    elif reason == "stop":
        world.tell(events.TurnsRefused("stopping"))
    elif reason == "goal":
        SimulatedClient(world).call("thread/goal/set", threadId=thread, status="active")
    world.settle()
    if reason == "finished":
        world.backend.finish_turn(*world.running_threads())
    world.kill_backend(frames_lost=3)
    world.wait(2)
    expected = {"interactive": ["completed", "failed"], "goal": [], "finished": ["completed"]}
    assert not world.own_turns and told(world) == expected.get(reason, ["failed"])


def test_a_usage_limit_is_waited_out_once_and_the_backend_sleeps_meanwhile():
    world, thread = detached_job()
    hit_the_limit(world, 3600)
    shown = state_of(world, thread)
    assert (shown["state"], shown["until"], told(world)) == ("waiting", world.published[0]["until"], ["waiting"])
    sleep(world)
    world.wait(3500)
    assert world.backend is None and world.relay.waiting_jobs == [thread]
    world.wait(100)
    assert len(world.running_threads()) == 1 and "usage limit" in world.own_turns[0][1]
    hit_the_limit(world, 60)
    assert told(world) == ["waiting", "failed"] and not world.relay.waiting_jobs


@pytest.mark.parametrize("how", ["too long", "interrupt", "stop", "newer turn"])
def test_the_wait_for_a_usage_limit_ends_if(how):
    world, thread = detached_job()
    hit_the_limit(world, 7 * 3600 if how == "too long" else 600)
    if how == "interrupt":
        world.command(events.Interrupt, thread)
    elif how == "stop":
        world.tell(events.BackendFailed("senpid is stopping"))
    elif how == "newer turn":
        SimulatedClient(world).start_turn(thread)
        finish_turns(world)
    world.wait(1000)
    assert not world.own_turns and not world.relay.waiting_jobs and told(world)[-1] != "waiting"


def test_the_reset_time_is_read_from_codexs_words():
    now = time.mktime((2027, 1, 4, 18, 0, 0, 0, 0, -1))
    assert reset_time_in("… or try again at 7:28 PM.", now) == now + 89 * 60
    assert reset_time_in("Try again at Jan 5th, 2027 12:10 AM.", now) == now + 371 * 60
    assert reset_time_in("try again later", now) is None


def test_an_approval_waits_in_the_inbox_and_takes_one_answer():
    world, thread = detached_job()
    world.backend.ask_approval(loaded := world.backend.loaded[thread])
    world.settle()
    [approval] = ask(world, "senpid/overview")["result"]["approvals"]
    assert world.published == [
        {"event": "needs_input", "time": WALL, "thread": thread, "cwd": None, "job": True}
        | {"id": approval["id"], "kind": "command"}
    ]
    answer = {"id": approval["id"], "result": {"about": loaded.about}}
    assert ask(world, "senpid/respond", **answer)["result"] == {} and loaded.question is None
    assert "no open request" in ask(world, "senpid/respond", **answer)["error"]["message"]


def test_an_id_from_before_a_crash_approves_nothing():
    world, thread = detached_job()
    ids = []
    for _ in range(2):
        world.backend.ask_approval(world.backend.loaded[thread])
        world.settle()
        ids.append(world.published[-1]["id"])
        if len(ids) == 1:
            crash(world)
    assert "error" in ask(world, "senpid/respond", id=ids[0], result={}) and ids[0] != ids[1]
    assert world.backend.loaded[thread].question is not None


def test_a_goal_is_told_of_once_when_it_has_ended():
    world, thread = detached_job()
    client = SimulatedClient(world)
    client.call("thread/goal/set", threadId=thread, status="active")
    for _ in range(3):
        finish_turns(world)
    assert not told(world) and state_of(world, thread)["state"] == "working"
    client.call("thread/goal/set", threadId=thread, status="complete")
    finish_turns(world)
    assert told(world) == ["completed"]
