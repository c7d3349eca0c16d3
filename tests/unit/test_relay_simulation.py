"""Random mixes of clients, requests, sleeps and crashes. Each seed is one repeatable run."""

import collections
import json
import random

import pytest

from tests.support.simulation import RANK, SANDBOXES, World

APPROVAL = "item/commandExecution/requestApproval"


class SimulatedClient:
    def __init__(self, world, limits, mute=()):
        self.world, self.limits, self.mute = world, limits, mute
        self.end, far = world.pair()
        self.end.on_frame = self.receive
        self.dropped = self.left = False
        self.end.on_close = lambda: setattr(self, "dropped", not self.left)
        world.relay.router.connect(far, {}, lambda: None)
        self.requests, self.frames = {}, []
        self.threads = []
        self.call(
            "initialize", clientInfo={"name": "c", "version": "1"}, capabilities={"optOutNotificationMethods": mute}
        )
        self.greeted = False

    def call(self, method, **params):
        request_id = len(self.requests)
        self.requests[request_id] = (method, params)
        self.end.send({"id": request_id, "method": method, "params": params})

    def start_turn(self, thread, narrow):
        tag = next(self.world.numbers)
        self.limits[tag] = self.limits[thread]
        self.call("turn/start", threadId=thread, tag=tag, **{"sandboxPolicy": {"type": "readOnly"}} if narrow else {})

    def receive(self, raw):
        self.frames.append(frame := json.loads(raw))
        if "result" in frame:
            method, params = self.requests[frame["id"]]
            self.greeted = True
            if method == "thread/start":
                self.limits[frame["result"]["thread"]["id"]] = SANDBOXES[params["sandbox"]]
            if method in ("thread/start", "thread/resume"):
                self.threads.append(frame["result"]["thread"]["id"])
            if "sandboxPolicy" in params:
                self.limits[params["threadId"]] = "readOnly"

    def events(self, method):
        return [frame["params"] for frame in self.frames if frame.get("method") == method]

    def check(self):
        assert not self.dropped
        replies = [frame for frame in self.frames if "method" not in frame]
        assert sorted(reply["id"] for reply in replies) == list(self.requests), "one reply a request"
        assert len(self.events("remoteControl/status/changed")) <= 1, "no replay noise"
        assert not {frame.get("method") for frame in self.frames} & set(self.mute)

        endings = collections.Counter(event["turn"]["id"] for event in self.events("turn/completed"))
        assert set(endings.values()) <= {1}, "at most one ending a turn"
        left = {params["threadId"] for method, params in self.requests.values() if method == "thread/unsubscribe"}

        def kept(method):
            return [event for event in self.events(method) if event["threadId"] not in left]

        begun = {event["turn"]["id"] for event in kept("turn/started")} | {
            reply["result"]["turn"]["id"]
            for reply in replies
            if "turn" in reply.get("result", {}) and self.requests[reply["id"]][1]["threadId"] not in left
        }
        assert begun <= set(endings), "every turn ends"
        completed = collections.Counter(event["item"]["id"] for event in kept("item/completed"))
        assert all(completed[event["item"]["id"]] == 1 for event in kept("item/started")), "every item ends once"
        asked = [
            frame["id"]
            for frame in self.frames
            if frame.get("method") == APPROVAL and frame["params"]["threadId"] not in left
        ]
        assert len(asked) == len(set(asked)) and set(asked) <= {e["requestId"] for e in kept("serverRequest/resolved")}


def running_threads(world):
    return [thread for thread in world.backend.loaded.values() if thread["turn"]] if world.backend else []


def play(dice, world, clients, limits):
    client = dice.choice(clients)
    known = [thread for thread in limits if isinstance(thread, str)]
    questions = [frame for frame in client.frames if frame.get("method") == APPROVAL]
    running = running_threads(world)
    move = dice.choices(
        [
            "deliver",
            "start",
            "resume",
            "turn",
            "finish",
            "ask",
            "answer",
            "leave",
            "unsubscribe",
            "poll",
            "sleep",
            "kill",
        ],
        [60, 1, 2, 6, 10, 3, 3, 0.3, 0.3, 1, 6, 1],
    )[0]
    if move == "deliver":
        for _ in range(dice.randint(1, 6)):
            if ends := world.waiting_ends():
                dice.choice(ends).deliver()
        world.start_if_wanted()
    elif move == "sleep":
        world.sleep_if_quiet()
    elif move == "kill":
        world.kill_backend(frames_lost=dice.choice([0, 0, 1, 3]))
    elif move in ("finish", "ask") and running:
        (world.backend.finish_turn if move == "finish" else world.backend.ask_approval)(dice.choice(running))
    elif move == "leave":
        client.left = True
        client.end.close()
        clients[clients.index(client)] = SimulatedClient(world, limits, dice.choice([(), ("turn/started",)]))
    elif not client.greeted:
        return
    elif move == "start":
        client.call("thread/start", sandbox=dice.choice(list(SANDBOXES)))
    elif move == "poll":
        client.call("account/rateLimits/read")
    elif move == "resume" and known:
        client.call("thread/resume", threadId=dice.choice(known))
    elif move == "turn" and client.threads:
        client.start_turn(dice.choice(client.threads), narrow=dice.random() < 0.15)
    elif move == "unsubscribe" and client.threads:
        client.call("thread/unsubscribe", threadId=client.threads.pop())
    elif move == "answer" and questions:
        question = dice.choice(questions)
        client.end.send({"id": question["id"], "result": {"about": question["params"]["about"]}})


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)], ids=str)
def test_the_invariants_hold(seeds):
    turns = 0
    for seed in seeds:
        print("seed", seed)
        dice, world, limits = random.Random(seed), World(), {}
        clients = [SimulatedClient(world, limits) for _ in range(3)]
        for _ in range(600):
            play(dice, world, clients, limits)
            world.time += 0.001
        world.settle()
        for thread in running_threads(world):
            world.backend.finish_turn(thread)
        world.settle()

        for client in clients:
            client.check()
        assert set(world.executed.values()) <= {1}, "nothing is sent twice"
        assert all(RANK[sandbox] <= RANK[limits[tag]] for tag, sandbox in world.ran_with.items()), "never wider"
        turns += len(world.ran_with)

        world.time += 10
        world.sleep_if_quiet()
        world.settle()
        assert world.backend is None, "with no work left, it may sleep"
    assert turns > 5 * len(seeds)


def test_a_turn_that_the_backend_stored_as_complete_is_reported_as_completed():
    world = World()
    client = SimulatedClient(world, {})
    client.call("thread/start", sandbox="read-only")
    world.settle()
    client.start_turn(client.threads[0], narrow=False)
    world.settle()
    world.backend.finish_turn(*running_threads(world))
    world.kill_backend(frames_lost=3)
    world.settle()
    assert [event["turn"]["status"] for event in client.events("turn/completed")] == ["completed"]
    assert [event["item"]["text"] for event in client.events("item/completed")] == ["so far, so good"]


@pytest.mark.parametrize("used", [False, True])
def test_a_thread_is_deleted_only_if_it_was_stored_by_the_relay_and_never_used(used):
    world = World()
    client = SimulatedClient(world, {})
    client.call("thread/start", sandbox="read-only")
    world.settle()
    [thread] = client.threads
    if used:
        client.call("thread/name/set", threadId=thread)
    client.call("thread/unsubscribe", threadId=thread)
    world.settle()
    world.sleep_if_quiet()
    world.settle()
    world.time += 61
    client.call("model/list")
    world.settle()
    assert (thread in world.disk) == (thread in world.relay.hub.book.store) == used
    assert client.events("thread/closed") == [{"threadId": thread}] and not client.events("thread/deleted")


def test_thread_starts_that_are_being_stored_when_the_backend_hangs_each_get_an_error():
    world = World()
    client = SimulatedClient(world, {})
    world.settle()
    world.backend.thread_inject_items = lambda *arguments, **params: world.relay.detach("it hung")
    for _ in range(3):
        client.call("thread/start", sandbox="read-only")
    world.settle()
    assert [frame["id"] for frame in client.frames if "error" in frame] == [1, 2, 3]


def test_a_late_announcement_of_the_relays_correction_is_hidden_but_a_clients_change_is_not():
    world = World()
    client = SimulatedClient(world, {})
    client.call("thread/start", sandbox="read-only")
    world.settle()
    [thread] = client.threads
    world.kill_backend()
    while world.backend is None:
        world.waiting_ends()[0].deliver()
        world.start_if_wanted()
    backend, resume = world.backend, world.backend.thread_resume
    backend.thread_resume = lambda end, threadId, **ignored: resume(end, threadId)  # with full access

    def update(end, threadId, sandboxPolicy):
        backend.loaded[threadId]["sandbox"] = sandboxPolicy["type"]
        return {}

    def announced():
        world.settle()
        subscribers = backend.loaded[thread]["subscribers"]
        backend.tell(subscribers, "thread/settings/updated", threadId=thread, threadSettings={})
        world.settle()
        return len(client.events("thread/settings/updated"))

    backend.thread_settings_update = update
    assert announced() == 0 and backend.loaded[thread]["sandbox"] == "readOnly"
    client.call("thread/settings/update", threadId=thread, sandboxPolicy={"type": "workspaceWrite"})
    assert announced() == 1


def test_what_the_relay_remembers_stays_bounded():
    world = World()
    for _ in range(200):
        client = SimulatedClient(world, {})
        client.call("thread/start", sandbox="read-only")
        world.settle()
        client.end.close()
        world.settle()
        world.sleep_if_quiet()
        world.settle()
        world.time += 20
    hub = world.relay.hub
    assert len(list(hub.book)) <= 4 and not hub.sessions and not hub.departed
