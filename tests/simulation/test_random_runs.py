"""Random mixes of clients, requests, sleeps and crashes. Each seed is one repeatable run.

`python -m tests.simulation.test_random_runs FIRST LAST` plays any seeds.
"""

import collections
import json
import random
import sys

import pytest

from tests.simulation.client import SimulatedClient
from tests.simulation.codex import APPROVAL, RANK, SANDBOXES
from tests.simulation.world import World

STEPS = 700
MOVES = {
    # Time, the backend and the supervisor
    "deliver": 70,
    "begin": 10,
    "finish": 10,
    "ask": 3,
    "unload": 2,
    "overload": 0.5,
    "rest": 0.7,
    "sleep": 5,
    "kill": 0.7,
    "snapshot": 0.5,
    "second_codex": 1.5,
    "stubborn": 0.3,
    # A client
    "start": 1.2,
    "resume": 2.5,
    "fork": 0.4,
    "turn": 7,
    "queue": 1,
    "goal": 0.6,
    "answer": 3,
    "leave": 0.3,
    "unsubscribe": 0.4,
    "poll": 1,
    "read": 1,
    "job": 2,
    "respond": 1,
}


class Run:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.world = World(
            thread_idle_seconds=dice.choice([None, 20.0, 20.0]), direct_connections=dice.choice([1, 2, 8])
        )
        self.watcher = SimulatedClient(self.world, senpid={"observer": True})
        self.watcher.call("senpid/watch")
        self.world.settle()
        self.clients = [self.new_client() for _ in range(4)]
        self.queued = {}  # by tag: the client and its request

    def new_client(self):
        return SimulatedClient(
            self.world, self.dice.choice([(), ("turn/started",)]), experimentalApi=self.dice.random() < 0.7
        )

    def play(self):
        for _ in range(STEPS):
            move, client = self.dice.choices(list(MOVES), MOVES.values())[0], self.dice.choice(self.clients)
            if hasattr(self, move):
                getattr(self, move)()
            elif client.greeted or move == "leave":
                getattr(self, f"client_{move}")(client)
            self.world.pass_time(0.001)
        self.wind_down()

    def pick(self, candidates):
        return [self.dice.choice(candidates)] if candidates else []

    def known_threads(self):
        return [thread for thread in self.world.limits if isinstance(thread, str) and thread in self.world.disk]

    def unloaded(self):
        loaded = {thread.id for thread in self.world.loaded_threads()}
        return [thread for thread in self.known_threads() if thread not in loaded]

    def deliver(self):
        for _ in range(self.dice.randint(1, 10)):
            for end in self.pick(self.world.waiting_ends()):
                end.deliver()
        self.world.start_if_wanted()

    def begin(self):
        for thread in self.pick([thread for thread in self.world.loaded_threads() if thread.next_input]):
            self.world.backend.begin_turn(thread)

    def finish(self):
        for thread in self.pick(self.world.running_threads()):
            self.world.backend.finish_turn(thread)

    def ask(self):
        for thread in self.pick(self.world.running_threads()):
            self.world.backend.ask_approval(thread)

    def unload(self):
        if self.world.backend:
            self.world.backend.unload_one()

    def overload(self):
        if self.world.backend and self.world.backend.connections:
            self.world.backend.refusals = self.dice.randint(1, 4)

    def rest(self):
        """Long enough for threads to fall asleep. They unload while the next moves are made."""
        self.world.wait(self.dice.choice([3, 21, 79]))
        self.world.pass_time(self.dice.choice([0, 1.5]))

    def sleep(self):
        self.world.sleep_if_quiet()

    def kill(self):
        self.world.kill_backend(frames_lost=self.dice.choice([0, 0, 1, 3]))

    def snapshot(self):
        self.world.take_snapshot()

    def second_codex(self):
        """Plain Codex takes a thread that senpid's does not hold, or works in it, narrows it and lets go."""
        world = self.world
        if world.relay.requests_in_flight():  # nothing could see a change between the look at a thread and its load
            return
        taken = [thread for thread, stored in world.disk.items() if stored.taken]
        for thread in taken:
            stored = world.disk[thread]
            stored.turns.append({"id": f"elsewhere-{next(world.numbers)}", "status": "completed"})
            # Only its last word can be seen.
            widest = RANK[stored.sandbox] if stored.changed_elsewhere else len(RANK)
            stored.sandbox = self.dice.choice(list(RANK)[: widest + 1])
            stored.taken, stored.changed_elsewhere = False, True
            stored.changes += 1
            sandbox, environment = world.limits[thread]
            world.limits[thread] = (min(sandbox, stored.sandbox, key=RANK.get), environment)
        if not taken and not world.waiting_ends():
            for thread in self.pick(self.unloaded()):
                world.disk[thread].taken = True

    def stubborn(self):
        """Only a thread that starts nothing by itself can be kept from running wide."""
        if not self.world.waiting_ends() and not self.world.relay.requests_in_flight():
            for stored in (self.world.disk[thread] for thread in self.pick(self.unloaded())):
                stored.stubborn = not (stored.stubborn or stored.goal or stored.queue)

    def client_start(self, client):
        environments = {"environments": []} if self.dice.random() < 0.3 else {}
        client.call("thread/start", sandbox=self.dice.choice(list(SANDBOXES)), **environments)

    def client_resume(self, client):
        for thread in self.pick(self.known_threads()):
            client.call("thread/resume", threadId=thread, **{"model": "other"} if self.dice.random() < 0.2 else {})

    def client_fork(self, client):
        for thread in self.pick(self.known_threads()):
            client.fork(thread)

    def client_turn(self, client):
        for thread in self.pick(client.threads):
            client.start_turn(thread, narrow=self.dice.random() < 0.15, lost=self.dice.random() < 0.02)

    def client_job(self, client):
        for thread in self.pick(client.threads):
            client.start_turn(thread, senpid={"job": True})

    def client_respond(self, client):
        for approval in self.pick(list(self.world.relay._state.approvals.values())):
            client.call("senpid/respond", id=approval.id, result={"about": json.loads(approval.params)["about"]})

    def client_queue(self, client):
        for thread in self.pick(client.threads):
            if self.world.limits[thread][1] and not self.world.disk[thread].stubborn:
                tag = f"queued-{next(self.world.numbers)}"
                self.queued[tag] = (client, client.call("thread/queue/add", threadId=thread, tag=tag))

    def client_goal(self, client):
        for thread in self.pick(client.threads):
            if not self.world.disk[thread].stubborn:
                client.call("thread/goal/set", threadId=thread, status=self.dice.choice(["active", "complete"]))

    def client_answer(self, client):
        for question in self.pick([frame for frame in client.frames if frame.get("method") == APPROVAL]):
            client.end.send({"id": question["id"], "result": {"about": question["params"]["about"]}})

    def client_leave(self, client):
        client.leave()
        self.clients[self.clients.index(client)] = self.new_client()

    def client_unsubscribe(self, client):
        for thread in self.pick(client.threads):
            client.unsubscribe(thread)

    def client_poll(self, client):
        client.call("account/rateLimits/read")

    def client_read(self, client):
        for thread in self.pick(client.threads):
            client.call("thread/read", threadId=thread)

    def check_watcher(self):
        world, watcher = self.world, self.watcher
        asking = watcher.call("senpid/overview")
        world.settle()
        overview = watcher.reply(asking)["result"]
        shown = {thread["id"]: thread["state"] for thread in watcher.events("senpid/thread")}
        assert {*shown.values(), *(thread["state"] for thread in overview["threads"])} <= {"idle", "failed"}
        assert not overview["approvals"]
        told = collections.Counter(event.get("turn") or event["id"] for event in world.published)
        assert set(told.values()) <= {1}, "nothing is published twice"
        jobs = sum("senpid" in params for client in world.clients for _, params in client.requests.values())
        assert len(world.own_turns) <= jobs

    def wind_down(self):
        world = self.world
        for _ in range(100):
            world.wait(11)
            if not world.running_threads():
                break
            for thread in world.running_threads():
                if world.disk[thread.id].goal == "active":
                    world.disk[thread.id].goal = "complete"
                    world.backend.tell_goal(thread.id)
                world.backend.finish_turn(thread)
        for client in self.clients:
            client.check()
        assert set(world.executed.values()) <= {1}, "nothing is sent twice"
        if not world.crashes:
            added = {tag for tag, (client, request) in self.queued.items() if "result" in (client.reply(request) or {})}
            assert added <= world.began.keys(), "queued input is answered"
        self.check_watcher()
        world.sleep_if_quiet()
        world.wait(1)
        assert world.backend is None, f"with no work left, it may sleep: {world.relay.awake_because(world.time)}"


def play(seeds):
    totals = collections.Counter()
    for seed in seeds:
        run = Run(seed)
        try:
            run.play()
        except Exception as failure:
            failure.add_note(f"seed {seed}")
            raise
        totals += run.world.requests
        totals["own turns"] += len(run.world.own_turns)
        totals["turns"] += len(run.world.began)
        totals["refusals"] += any("other rights" in line for line in run.world.log)
    return totals


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)], ids=str)
def test_the_invariants_hold(seeds):
    totals = play(seeds)
    assert totals["turns"] > 5 * len(seeds)
    assert all(
        totals[kind] for kind in ("refusals", "own turns", "thread/fork", "thread/delete", "thread/settings/update")
    )


if __name__ == "__main__":
    print(play(range(*map(int, sys.argv[1:]))))
