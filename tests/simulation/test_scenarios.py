"""Particular orders of events, which real processes seldom or slowly give."""

import itertools
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from senpid.relay import events, methods, operations, thread_states, volatile
from senpid.relay.thread_states import Change, ThreadState
from tests.simulation.client import SimulatedClient
from tests.simulation.world import World


def with_client(**policy):
    world = World(**policy)
    client = SimulatedClient(world, experimentalApi=True)
    world.settle()
    return world, client


def finish_turns(world):
    world.settle()
    for thread in world.running_threads():
        world.backend.finish_turn(thread)
    world.settle()


def sleep(world):
    world.sleep_if_quiet()
    world.settle()
    assert world.backend is None


def error_of(client, request):
    return client.reply(request)["error"]["message"]


def test_every_state_can_be_reached_and_can_wake():
    reached = {state for moves in thread_states.TABLE.values() for state in moves.values()}
    assert reached == set(ThreadState)
    assert {thread_states.after(state, Change.NEEDED) for state in ThreadState} == {ThreadState.WAKING}
    assert all(f"| {state} |" in thread_states.__doc__ for state in ThreadState)


def test_a_turn_that_the_backend_stored_as_complete_is_reported_as_completed():
    world, client = with_client()
    client.start_turn(client.start_thread())
    world.settle()
    world.backend.finish_turn(*world.running_threads())
    world.kill_backend(frames_lost=3)
    world.settle()
    assert [event["turn"]["status"] for event in client.events("turn/completed")] == ["completed"]
    assert [event["item"]["text"][-7:] for event in client.events("item/completed")] == ["so good"]


def test_two_cut_turns_whose_items_share_an_id_each_end_with_their_own_text():
    world, client = with_client()
    for _ in range(2):
        client.start_turn(client.start_thread())
    world.settle()
    world.kill_backend()
    world.settle()
    texts = {event["turnId"]: event["item"]["text"] for event in client.events("item/completed")}
    assert len(texts) == 2 and all(text == f"so far {turn[5:]}" for turn, text in texts.items())


@pytest.mark.parametrize("use", [None, "through senpid", "elsewhere", "unknown"])
def test_a_thread_is_deleted_only_if_the_relay_stored_it_and_the_backend_says_it_is_empty(use):
    world, client = with_client()
    thread = client.start_thread()
    if use == "through senpid":
        client.call("thread/inject_items", threadId=thread, items=[])
    client.unsubscribe(thread)
    world.settle()
    sleep(world)
    if use == "elsewhere":
        world.disk[thread].turns.append({"id": "precious"})
    world.wait(61)
    assert client.events("thread/closed") == [{"threadId": thread}] and world.backend is None
    client.call("model/list")
    world.waiting_ends()[0].deliver()
    world.start_if_wanted()
    if use == "unknown":
        world.backend.thread_turns_list = lambda *_, **__: {}
    world.settle()
    assert (thread in world.disk) == (thread in world.records) == bool(use)
    assert not client.events("thread/deleted")


def test_thread_starts_that_are_being_stored_when_the_backend_hangs_each_get_an_error():
    world, client = with_client()
    world.backend.thread_inject_items = lambda *_, **__: world.tell(events.BackendGone("it hung", crashed=True))
    requests = [client.call("thread/start", sandbox="read-only") for _ in range(3)]
    world.settle()
    assert all("it hung" in error_of(client, request) for request in requests)


def test_two_resumes_of_a_thread_with_no_environment_each_get_one_reply_whenever_the_backend_dies():
    for frames in range(60):
        world, first = with_client()
        thread, second = first.start_thread(environments=[]), SimulatedClient(world)
        first.unsubscribe(thread)
        world.settle()
        sleep(world)
        for client in (first, second):
            client.call("thread/resume", threadId=thread)
        for _ in range(frames):
            world.start_if_wanted()
            for end in world.waiting_ends()[:1]:
                end.deliver()
        world.kill_backend()
        world.settle()
        first.check()
        second.check()


def test_a_change_of_rights_that_a_crash_leaves_in_doubt_keeps_the_narrower():
    world, client = with_client()
    thread = client.start_thread("danger-full-access")
    client.start_turn(thread, narrow=True, lost=True)
    world.settle()
    world.kill_backend()
    world.settle()
    client.start_turn(thread)
    world.settle()
    assert world.backend.loaded[thread].sandbox == "readOnly"


def test_a_stale_announcement_of_wider_rights_widens_nothing():
    world, client = with_client()
    thread = client.start_thread("danger-full-access")
    client.start_turn(thread, narrow=True)
    finish_turns(world)
    stale = {"sandboxPolicy": {"type": "dangerFullAccess"}}
    subscribers = world.backend.loaded[thread].subscribers
    world.backend.tell(subscribers, "thread/settings/updated", threadId=thread, threadSettings=stale)
    world.settle()
    assert world.records[thread][0].settings.sandbox == {"type": "readOnly"}


def test_a_reply_waits_until_its_rights_are_on_disk():
    world, client = with_client()
    thread = client.start_thread("read-only")
    request = client.call("thread/settings/update", threadId=thread, sandboxPolicy={"type": "workspaceWrite"})
    while not client.reply(request):
        world.waiting_ends()[-1].deliver()  # the disk is the first, and so comes last
    assert world.records[thread][0].settings.sandbox == {"type": "workspaceWrite"}


def test_a_late_announcement_of_the_relays_correction_is_hidden_but_a_clients_change_is_not():
    world, client = with_client()
    thread = client.start_thread(environments=[])
    sleep(world)
    client.call("thread/resume", threadId=thread)
    world.settle()
    world.backend.announce_settings(world.backend.loaded[thread])
    world.settle()
    assert not client.events("thread/settings/updated")
    client.call("thread/settings/update", threadId=thread, sandboxPolicy={"type": "workspaceWrite"})
    world.settle()
    assert len(client.events("thread/settings/updated")) == 1


def test_an_idle_thread_sleeps_while_another_works_and_its_client_hears_nothing():
    world, client = with_client(thread_idle_seconds=30.0)
    idle, busy = client.start_thread("workspace-write"), client.start_thread()
    client.start_turn(busy)
    world.settle()
    told = len(client.frames)
    world.wait(91)
    assert list(world.backend.loaded) == [busy] and len(client.frames) == told
    assert world.relay.thread_counts() == {"live": 1, "asleep": 1, "faulty": []}
    read, listed = client.call("thread/read", threadId=idle), client.call("thread/loaded/list")
    world.settle()
    assert client.reply(read)["result"]["thread"]["status"] == {"type": "idle"}
    assert client.reply(listed)["result"]["data"] == sorted([idle, busy]) and idle not in world.backend.loaded
    client.start_turn(idle)
    world.settle()
    heard = [frame.get("method") for frame in client.frames[told + 2 :]]
    assert heard == [None, "thread/status/changed", "turn/started", "item/started", "item/agentMessage/delta"]


def test_a_thread_that_is_falling_asleep_is_taken_back_as_it_is():
    world, client = with_client(thread_idle_seconds=30.0)
    thread = client.start_thread()
    loaded = world.backend.loaded[thread]
    world.wait(40)
    assert not loaded.subscribers
    client.start_turn(thread)
    finish_turns(world)
    assert world.backend.loaded[thread] is loaded and client.events("turn/completed")
    client.unsubscribe(thread)
    world.wait(90)
    assert client.events("thread/closed") == [{"threadId": thread}]


def test_a_thread_with_terminals_that_cannot_be_counted_stays_awake():
    world, client = with_client(thread_idle_seconds=30.0)
    thread = client.start_thread()
    client.start_turn(thread)
    finish_turns(world)
    world.backend.thread_backgroundTerminals_list = lambda *_, **__: world.backend.stored("something went wrong")
    world.wait(200)
    assert world.relay.thread_counts()["live"] == 1


def test_a_wake_loads_only_the_thread_that_is_asked_for_and_as_its_owner():
    world = World()
    owner, other = SimulatedClient(world, extensions={"openai/form": {}}), SimulatedClient(world, experimentalApi=True)
    wanted, _ = owner.start_thread(), owner.start_thread()
    other.call("thread/resume", threadId=wanted)
    world.settle()
    sleep(world)
    other.start_turn(wanted)
    world.settle()
    assert list(world.backend.loaded) == [wanted] and "extensions" in world.loaded_by[wanted]["capabilities"]


@pytest.mark.parametrize("crowd", [30, 300])
def test_a_wake_takes_the_same_few_requests_for_any_crowd_and_all_get_the_turn(crowd):
    world, asker = with_client()
    thread = asker.start_thread()
    clients = [SimulatedClient(world) for _ in range(crowd)]
    for client in clients:
        client.call("thread/resume", threadId=thread)
    world.settle()
    sleep(world)
    world.requests.clear()
    asker.start_turn(thread)
    finish_turns(world)
    assert world.requests.total() < 30
    for client in clients:
        assert len(client.events("turn/completed")) == len(client.events("item/agentMessage/delta")) == 1
        assert [event["status"]["type"] for event in client.events("thread/status/changed")] == ["active", "idle"]


def test_a_request_that_is_never_answered_holds_up_nothing_for_long():
    world, first = with_client()
    thread, second = first.start_thread(), SimulatedClient(world)
    first.start_turn(thread, lost=True)
    world.settle()
    request = second.start_turn(thread)
    world.wait(11)
    assert "result" in second.reply(request)
    finish_turns(world)
    sleep(world)


def test_a_turn_that_must_not_steer_waits_for_the_running_one():
    world, first = with_client()
    thread, second = first.start_thread(), SimulatedClient(world)
    second.call("thread/resume", threadId=thread)
    requests = [(client, client.start_turn(thread, senpid={"wait": True})) for client in (first, second, first)]
    for started in range(1, 4):
        world.wait(30)
        assert len(world.began) == started
        world.backend.finish_turn(*world.running_threads())
    assert all("result" in client.reply(request) for client, request in requests)


def test_a_thread_that_crashes_the_backend_as_it_loads_is_set_aside_and_the_others_go_on():
    world, client = with_client()
    threads = [client.start_thread() for _ in range(4)]
    for thread in threads:
        client.call("thread/goal/set", threadId=thread, status="active")
    world.settle()
    world.poisoned = {threads[2]}
    world.kill_backend()
    world.wait(200)
    [faulty] = world.relay.thread_counts()["faulty"]
    assert (faulty["id"], faulty["set_aside"], world.disk[threads[2]].goal) == (threads[2], True, "paused")
    assert {thread.id for thread in world.running_threads()} == {*threads} - world.poisoned and world.crashes <= 4
    request = client.start_turn(threads[2])
    world.settle()
    assert "while no other thread is working" in error_of(client, request) and threads[2] in world.log[-1]


def test_a_goal_whose_command_crashes_the_backend_is_found_among_others():
    world, client = with_client()
    threads = [client.start_thread() for _ in range(3)]
    for thread in threads:
        client.call("thread/goal/set", threadId=thread, status="active")
    for _ in range(100):
        world.wait(3)
        if threads[1] in [thread.id for thread in world.running_threads()]:
            world.kill_backend()
    assert [thread["id"] for thread in world.relay.thread_counts()["faulty"]] == [threads[1]]
    assert [world.disk[thread].goal for thread in threads] == ["active", "paused", "active"]
    assert len(world.running_threads()) == 2 and world.crashes <= 4


def test_a_resume_sent_straight_after_initialize_gets_the_threads_rights():
    world, first = with_client()
    thread = first.start_thread("workspace-write")
    first.start_turn(thread)
    finish_turns(world)
    first.leave()
    world.wait(61)
    SimulatedClient(world).call("thread/resume", threadId=thread)
    world.settle()
    assert world.backend.loaded[thread].sandbox == "workspaceWrite"


def wake_losing_replies(world, client, count):
    """Codex loses its first `count` frames to the client's new connection. Returns the request that woke it."""
    sleep(world)
    request = client.call("thread/list")
    while len(world.backend.connections if world.backend else ()) < 2:
        world.start_if_wanted()
        world.waiting_ends()[0].deliver()
    end, numbers = list(world.backend.connections)[1], itertools.count(1)
    send = end.send
    end.send = lambda frame: next(numbers) > count and send(frame)
    return request


def test_a_wake_goes_on_when_the_reply_to_a_handshake_is_lost():
    world, client = with_client()
    request = wake_losing_replies(world, client, 1)
    world.wait(3)
    assert "result" in client.reply(request) and not client.dropped


def test_a_client_is_not_left_waiting_for_a_handshake_that_is_never_answered():
    world, client = with_client()
    wake_losing_replies(world, client, 100)
    world.wait(63)
    assert client.dropped
    newcomer = SimulatedClient(world)
    assert newcomer.start_thread()


def test_what_the_relay_remembers_stays_bounded():
    world, sizes = World(thread_idle_seconds=5.0), []
    for _ in range(800):
        client = SimulatedClient(world)
        client.start_turn(client.start_thread())
        finish_turns(world)
        client.leave()
        world.wait(20)
        world.sleep_if_quiet()
        world.settle()
        sizes.append(len(msgspec.json.encode(world.relay.state)))
    assert max(sizes[600:]) < 1.02 * max(sizes[:600])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                [
                    *("thread", "id", "turn", "cwd", "config", "sandbox", "sandboxPolicy", "environments", "status"),
                    *("capabilities", "path", "history", "limit", "cursor", "senpid", "mcp_servers", "permissions"),
                ]
            ),
            inner,
            max_size=4,
        )
    ),
    max_leaves=10,
)
FOLLOWED = {*methods.CHANGES_THREADS, *methods.POLLS, *methods.WRITES, *methods.LISTS_THREADS, *volatile.METHODS}


@settings(max_examples=600)
@given(st.sampled_from(sorted({*FOLLOWED, *operations.STARTED_BY})), JSON, st.booleans(), st.booleans(), JSON)
def test_any_params_and_any_result_get_exactly_one_reply(method, params, named, asleep, result):
    world, client = with_client()
    thread = client.start_thread("workspace-write")
    if asleep:
        sleep(world)
    replies = []
    client.end.on_frame = lambda frame: replies.append(json.loads(frame).get("id"))
    world.canned = {"fuzz": result}
    params = params | {"threadId": thread} if named and isinstance(params, dict) else params
    client.end.send({"id": "fuzz", "method": method, "params": params})
    client.end.send({"id": "after", "method": "ping", "params": {}})
    world.settle()
    world.take_snapshot()
    assert replies.count("fuzz") == replies.count("after") == 1


def test_the_backends_own_unload_delay_is_honoured_while_it_sleeps():
    world = World()
    world.config["thread_unload_delay_secs"] = 3600
    client = SimulatedClient(world)
    thread = client.start_thread()
    client.start_turn(thread)
    finish_turns(world)
    client.unsubscribe(thread)
    world.settle()
    sleep(world)
    world.wait(3000)
    request = client.start_turn(thread)
    finish_turns(world)
    assert "result" in client.reply(request) and not client.events("thread/closed")


@pytest.mark.parametrize(
    ("method", "result", "ending", "params"),
    [
        ("externalAgentConfig/import", {"importId": "i"}, "externalAgentConfig/import/completed", {"importId": "i"}),
        ("account/gatewayOAuth/login", {}, "account/gatewayOAuth/changed", {"status": "succeeded"}),
    ],
)
def test_work_that_goes_on_after_its_reply_keeps_the_backend_awake(method, result, ending, params):
    world, client = with_client()
    world.canned[len(client.requests)] = result
    client.call(method)
    world.settle()
    world.backend.tell(world.backend.connections, "account/gatewayOAuth/changed", status="started")
    world.settle()
    assert len(world.relay.awake_because(world.time)) == 1
    world.backend.tell(world.backend.connections, ending, **params)
    world.settle()
    sleep(world)


def test_a_guardian_review_subscribes_its_client():
    world, owner = with_client()
    thread, reviewer = owner.start_thread(), SimulatedClient(world)
    reviewer.call("thread/guardianReview", threadId=thread)
    world.settle()
    sleep(world)
    owner.start_turn(thread)
    finish_turns(world)
    assert reviewer.events("turn/completed")


def test_an_approval_is_answered_once_however_often_a_client_answers():
    world, client = with_client()
    client.start_turn(client.start_thread())
    world.settle()
    world.backend.ask_approval(*world.running_threads())
    world.settle()
    [request] = [frame for frame in client.frames if "method" in frame and "id" in frame]
    answers = []
    world.backend.answered = answers.append
    for decision in ("decline", "accept"):
        client.end.send({"id": request["id"], "result": {"decision": decision}})
    world.settle()
    assert [answer["result"]["decision"] for answer in answers] == ["decline"]


def test_a_thread_that_the_backend_has_loaded_again_by_itself_is_checked_before_its_next_turn():
    world, client = with_client()
    thread = client.start_thread("workspace-write")
    [loaded] = world.loaded_threads()
    world.backend.set_status(loaded, "notLoaded")
    loaded.sandbox = "dangerFullAccess"
    world.backend.set_status(loaded, "idle")
    client.threads.clear()  # or it would object to what it is told
    world.settle()
    client.start_turn(thread)
    world.settle()
    assert [each.sandbox for each in world.running_threads()] == ["workspaceWrite"]


def test_an_observer_is_served_while_the_backend_is_frozen():
    world, _ = with_client()
    world.backend.receive = lambda end, message: None
    observer = SimulatedClient(world, senpid={"observer": True})
    asking = observer.call("senpid/overview")
    world.settle()
    assert observer.reply(asking)["result"]["approvals"] == []
