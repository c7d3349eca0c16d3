"""The relay between simulated clients and a model of Codex, with no process, socket or clock.

Frames wait in a queue for each connection, and so does the disk's work. A test chooses the order in which they
arrive, and when time passes. `World` plays the supervisor: a backend starts when one is needed.
"""

import collections
import itertools
import json

import msgspec

from senpid.relay import actions, events
from senpid.relay.permissions import Settings
from senpid.relay.relay import Relay
from senpid.relay.state import Peer, Phase, Policy, State
from tests.simulation.codex import RANK, ModelCodex

WALL = 1_800_000_000.0


class End:
    """One end of a connection. None in an inbox is the close."""

    def __init__(self):
        self.inbox = collections.deque()
        self.on_frame, self.on_close = lambda frame: None, lambda: None
        self.closed = False

    def send(self, frame):
        if not self.closed:
            self.other.inbox.append(json.dumps(frame).encode() if isinstance(frame, dict) else bytes(frame))

    def close(self):
        if not self.closed:
            self.closed = True
            self.inbox = collections.deque([None])
            self.other.inbox.append(None)

    def deliver(self):
        frame = self.inbox.popleft()
        if frame is None:
            self.closed = True
            on_close, self.on_close = self.on_close, lambda: None
            on_close()
        elif not self.closed:
            self.on_frame(frame)


class World:
    def __init__(self, epoch="e", **policy):
        self.time = 0.0
        self.disk, self.records, self.loaded_by = {}, {}, {}
        self.limits = {}  # by thread or turn: the widest sandbox, and whether it may have an environment
        self.began = {}  # by turn: its thread, the clients that were subscribed, and the backend
        self.clients, self.log, self.published = [], [], []
        self.config = {"sandbox_mode": "danger-full-access"}
        self.own_turns = []
        self.canned = {}  # results to give to these request ids, whatever they ask
        self.poisoned = set()  # threads whose load crashes the backend
        self.executed, self.requests = collections.Counter(), collections.Counter()
        self.numbers = itertools.count(1)
        self.crashes = 0
        self.backend = None
        self.wanted = True
        self.relay = Relay(State("codex", epoch, Policy(**policy)))
        self._links, self._events = {}, collections.deque()
        self._disk = End()
        self._disk.on_frame = lambda job: job()
        self._ends = [self._disk]

    def pair(self, link):
        near, far = End(), End()
        near.other, far.other = far, near
        near.on_frame = lambda frame: self.tell(events.Received(link, frame))
        near.on_close = lambda: self.tell(events.Closed(link))
        self._links[link] = near
        self._ends += [near, far]
        return far

    def connect(self):
        link = next(self.numbers)
        far = self.pair(link)
        self.tell(events.Connected(link, Peer()))
        return far

    def tell(self, event):
        self._events.append(event)
        if len(self._events) == 1:
            while self._events:
                for action in self.relay.handle(self._events[0], self.time, WALL + self.time):
                    self._carry_out(action)
                self._events.popleft()

    def command(self, kind, *members):
        self.tell(kind(next(self.numbers), *members))

    def _carry_out(self, action):
        match action:
            case actions.Send(link, frame) if link in self._links:
                self._links[link].send(frame)
            case actions.Close(link):
                self._links[link].close()
            case actions.Dial(link):
                far = self.pair(link)
                self.backend.accept(far) if self.backend else far.close()
            case actions.ReadRights() | actions.SaveRights() | actions.DeleteRights():
                self._disk.inbox.append(lambda: self._use_disk(action))
            case actions.Inspect(client):
                self.tell(events.Inspected(client))
            case actions.BackendRetired():
                assert not any(each.turn or each.next_input for each in self.loaded_threads()), "it slept during work"
                self.kill_backend(crashed=False)
                self.wanted = self.relay.needs_backend
            case actions.Publish(event):
                self.published.append(event)
            case actions.Log(problem):
                self.log.append(problem)
            case actions.BackendNeeded():
                self.wanted = True
            case actions.BackendLost():
                self.tell(events.BackendLeaving())
                self.tell(events.BackendGone("the backend died", crashed=True))
                self.wanted = True

    def _use_disk(self, action):
        stored = self.disk.get(action.thread_id)
        match action:
            case actions.SaveRights():
                self.records[action.thread_id] = action.rights, stored.changes if stored else 0
                if action.task:
                    self.tell(events.RightsSaved(action.task))
            case actions.ReadRights():
                rights, changes = self.records.get(action.thread_id, (None, 0))
                rights = rights or action.known
                if rights and stored and stored.changes > changes:
                    rights = rights.outgrown_by(Settings(sandbox={"type": stored.sandbox}))
                    self.records[action.thread_id] = rights, stored.changes
                self.tell(events.RightsRead(action.task, rights))
            case _:
                self.records.pop(action.thread_id, None)

    # What the backend does is checked as it happens

    def check_rights(self, thread, tag):
        sandbox, may_have_environment = self.limits.get(tag) or self.limits[thread.id]
        assert RANK[thread.sandbox] <= RANK[sandbox], f"{thread.id} ran with a wider sandbox"
        assert may_have_environment or not thread.environments, f"{thread.id} ran with an environment"

    def turn_began(self, thread, tag):
        if tag in self.limits:
            self.check_rights(thread, tag)
        recipients = [client for client in self.clients if thread.id in client.threads]
        self.began[tag] = (thread.id, recipients, self.backend)

    # What a test can make happen

    def start_if_wanted(self):
        if self.wanted and self.backend is None and self.relay.phase is Phase.DOWN:
            self.wanted, self.backend = False, ModelCodex(self)
            self.command(events.Attach, "codex")

    def kill_backend(self, frames_lost=0, *, crashed=True):
        """Its last `frames_lost` frames on each connection were never written."""
        backend, self.backend = self.backend, None
        if backend:
            backend.crashed = crashed
            self.crashes += crashed
            for end in list(backend.connections):
                for _ in range(min(frames_lost, len(end.other.inbox))):
                    if end.other.inbox[-1] is not None:
                        end.other.inbox.pop()
                end.close()
                backend.drop(end)

    def sleep_if_quiet(self):
        self.command(events.Retire)

    def take_snapshot(self):
        before, self.relay = self.relay, Relay(msgspec.json.decode(msgspec.json.encode(self.relay.state), type=State))
        assert self.relay.state == before.state

    def pass_time(self, seconds):
        self.time += seconds
        if self.relay.next_tick is not None and self.relay.next_tick <= self.time:
            self.tell(events.Tick())

    def waiting_ends(self):
        self._ends = [end for end in self._ends if end.inbox or not end.closed]
        return [end for end in self._ends if end.inbox]

    def loaded_threads(self):
        return list(self.backend.loaded.values()) if self.backend else []

    def running_threads(self):
        return [thread for thread in self.loaded_threads() if thread.turn]

    def settle(self):
        """Until nothing more happens without time passing."""
        while True:
            self.start_if_wanted()
            for thread in self.loaded_threads():
                if thread.next_input:
                    self.backend.begin_turn(thread)
            if not (ends := self.waiting_ends()) and not (self.backend and self.backend.unload_one()):
                return
            for end in ends:
                if end.inbox:
                    end.deliver()

    def wait(self, seconds):
        until = self.time + seconds
        self.settle()
        while self.time < until:
            self.pass_time(min(max(min(self.relay.next_tick or until, until) - self.time, 0.001), 20))
            self.settle()
