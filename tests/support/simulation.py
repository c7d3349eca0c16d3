"""The relay between simulated clients and a model of Codex, with no process, socket or clock.

The model keeps the habits that make a restart hard: it forgets sandboxes, stores a thread only at its
first turn, numbers its requests from zero, and echoes each resume. Frames wait in per-connection
queues, so a test chooses the order in which they arrive.
"""

import collections
import itertools
import json

from senpid.instance.backends import CODEX
from senpid.supervisor.relay.handover import Relay
from senpid.supervisor.relay.promise import launch
from senpid.supervisor.relay.upstream import BackendGone

SANDBOXES = {"read-only": "readOnly", "workspace-write": "workspaceWrite", "danger-full-access": "dangerFullAccess"}
RANK = {kind: rank for rank, kind in enumerate(SANDBOXES.values())}


class End:
    """One end of a connection. None in an inbox is the close."""

    def __init__(self):
        self.inbox = collections.deque()
        self.on_frame, self.on_close = lambda frame: None, lambda: None
        self.closed = False

    def send(self, frame):
        if not self.closed:
            self.other.inbox.append(frame if isinstance(frame, bytes) else json.dumps(frame).encode())

    def close(self, code=1000, reason=""):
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


class Refusal(Exception):
    pass


class ModelBackend:
    def __init__(self, world):
        self.world, self.disk = world, world.disk
        self.connections = {}  # to whether it is initialized
        self.loaded = {}
        self.question_ids = itertools.count()

    def accept(self, end):
        self.connections[end] = False
        end.on_frame = lambda frame: self.receive(end, json.loads(frame))
        end.on_close = lambda: self.drop(end)

    def drop(self, end):
        self.connections.pop(end, None)
        for thread in self.loaded.values():
            thread["subscribers"].pop(end, None)

    def tell(self, audience, method, **params):
        for end in audience:
            if self.connections[end] and method not in end.muted:
                end.send({"method": method, "params": params})

    def set_status(self, thread, kind):
        self.tell(self.connections, "thread/status/changed", threadId=thread["id"], status={"type": kind})

    def receive(self, end, message):
        if "method" not in message:
            self.answered(message)
        elif message.get("id") in self.world.canned:
            end.send({"id": message["id"], "result": self.world.canned[message["id"]]})
        elif "id" in message:
            handler = getattr(self, message["method"].replace("/", "_"), None)
            self.after_reply = lambda: None
            try:
                if not self.connections[end] and message["method"] != "initialize":
                    raise Refusal("Not initialized")
                end.send({"id": message["id"], "result": handler(end, **message["params"]) if handler else {}})
            except Refusal as refusal:
                end.send({"id": message["id"], "error": {"code": -32600, "message": str(refusal)}})
            self.after_reply()

    def initialize(self, end, clientInfo, capabilities):
        self.connections[end], end.muted = True, capabilities.get("optOutNotificationMethods", [])
        self.after_reply = lambda: self.tell([end], "remoteControl/status/changed", status="disabled")
        return {"userAgent": "model/1 (os) term"}

    def load(self, end, thread_id, sandbox):
        fresh = {"id": thread_id, "sandbox": SANDBOXES[sandbox], "subscribers": {}, "turn": None, "question": None}
        thread = self.loaded.setdefault(thread_id, fresh)
        thread["subscribers"][end] = None
        status = {"type": "active" if thread["turn"] else "idle"}
        return {"thread": {"id": thread_id, "status": status}, "sandbox": {"type": thread["sandbox"]}}

    def thread_start(self, end, sandbox):
        return self.load(end, f"thread-{next(self.world.numbers)}", sandbox)

    def thread_inject_items(self, end, threadId, items):
        self.disk.setdefault(threadId, [])
        return {}

    def thread_resume(self, end, threadId, sandbox="danger-full-access", **others):
        if threadId not in self.disk:
            raise Refusal(f"no rollout found for thread id {threadId}")
        was_loaded = threadId in self.loaded
        result = self.load(end, threadId, sandbox)
        thread = self.loaded[threadId]
        if not was_loaded:
            self.set_status(thread, "idle")
        self.after_reply = lambda: self.tell(thread["subscribers"], "thread/goal/cleared", threadId=threadId)
        return result

    def thread_unsubscribe(self, end, threadId):
        self.loaded.get(threadId, {"subscribers": {}})["subscribers"].pop(end, None)
        return {"status": "unsubscribed"}

    def thread_delete(self, end, threadId):
        del self.disk[threadId]
        self.after_reply = lambda: self.tell(self.connections, "thread/deleted", threadId=threadId)
        return {}

    def thread_read(self, end, threadId):
        return {"thread": {"id": threadId}}

    def thread_goal_get(self, end, threadId):
        return {"goal": None}

    def thread_queue_list(self, end, threadId):
        return {"data": []}

    def thread_turns_list(self, end, threadId, limit=25, **others):
        running = self.loaded.get(threadId, {}).get("turn")
        turns = self.disk.get(threadId, [])[::-1][:limit]
        return {"data": [turn | {"status": "inProgress"} if turn is running else turn for turn in turns]}

    def turn_start(self, end, threadId, tag, sandboxPolicy=None):
        self.world.executed[tag] += 1
        if (thread := self.loaded.get(threadId)) is None:
            raise Refusal(f"thread not found: {threadId}")
        if thread["turn"]:
            raise Refusal("busy")
        thread["sandbox"] = sandboxPolicy["type"] if sandboxPolicy else thread["sandbox"]
        self.world.ran_with[tag] = thread["sandbox"]
        turn = thread["turn"] = {"id": f"turn-{tag}", "status": "interrupted", "items": []}
        self.disk.setdefault(threadId, []).append(turn)

        def begin():
            self.set_status(thread, "active")
            ids = {"threadId": threadId, "turnId": turn["id"]}
            self.tell(thread["subscribers"], "turn/started", threadId=threadId, turn={"id": turn["id"]})
            self.tell(thread["subscribers"], "item/started", **ids, item={"id": f"item-{tag}", "text": ""})
            self.tell(thread["subscribers"], "item/agentMessage/delta", **ids, itemId=f"item-{tag}", delta="so far")

        self.after_reply = begin
        return {"turn": {"id": turn["id"]}}

    def ask_approval(self, thread):
        if thread["question"] is None:
            thread["question"] = next(self.question_ids)
            params = {"threadId": thread["id"], "about": next(self.world.numbers)}
            thread["about"] = params["about"]
            for end in thread["subscribers"]:
                end.send(
                    {"id": thread["question"], "method": "item/commandExecution/requestApproval", "params": params}
                )

    def answered(self, answer):
        for thread in self.loaded.values():
            if thread["question"] == answer["id"]:
                assert answer["result"]["about"] == thread["about"], "an answer reached the wrong question"
                self.resolve(thread)

    def resolve(self, thread):
        if thread["question"] is not None:
            self.tell(
                thread["subscribers"], "serverRequest/resolved", threadId=thread["id"], requestId=thread["question"]
            )
            thread["question"] = None

    def finish_turn(self, thread):
        self.resolve(thread)
        turn, thread["turn"] = thread["turn"], None
        item = {"id": turn["id"].replace("turn", "item"), "text": "so far, so good"}
        turn |= {"status": "completed", "items": [item]}
        self.tell(thread["subscribers"], "item/completed", threadId=thread["id"], turnId=turn["id"], item=item)
        self.set_status(thread, "idle")
        self.tell(thread["subscribers"], "turn/completed", threadId=thread["id"], turn=turn)


class MemoryStore(dict):
    def load(self, thread_id, known=None):
        return known or self.get(thread_id)

    def save(self, thread_id, rights, rollout):
        self[thread_id] = rights

    def delete(self, thread_id):
        self.pop(thread_id, None)


class World:
    """The relay's surroundings. It plays the supervisor: a backend starts when one is needed."""

    def __init__(self):
        self.time = 0.0
        self.disk, self.ran_with = {}, {}
        self.executed = collections.Counter()
        self.numbers = itertools.count()
        self.canned = {}  # results to give to these request ids, whatever they ask
        self.ends = []
        self.backend = None
        self.wanted = True
        self.relay = Relay(self, CODEX, MemoryStore())

    def pair(self):
        near, far = End(), End()
        near.other, far.other = far, near
        self.ends += [near, far]
        return near, far

    def now(self):
        return self.time

    def dial(self):
        near, far = self.pair()
        if self.backend:
            self.backend.accept(far)
        else:
            far.close()
        return near

    def need_backend(self):
        self.wanted = True

    def lost_backend(self):
        self.relay.detach("the backend died")
        self.wanted = True

    def changed(self):
        pass

    def report(self, problem):
        raise AssertionError(problem)

    def converse(self, conversation):
        def check():
            assert promise.error is None or isinstance(promise.error, BackendGone), repr(promise.error)

        promise = launch(conversation)
        promise.then(check)

    def start_if_wanted(self):
        if self.wanted and self.backend is None and self.relay.hub.monitor is None:
            self.wanted, self.backend = False, ModelBackend(self)
            self.converse(self.relay.attach())

    def kill_backend(self, frames_lost=0):
        """Its last `frames_lost` frames on each connection were never written."""
        backend, self.backend = self.backend, None
        for end in list(backend.connections if backend else ()):
            for _ in range(min(frames_lost, len(end.other.inbox))):
                if end.other.inbox[-1] is not None:
                    end.other.inbox.pop()
            end.close()

    def sleep_if_quiet(self):
        async def sleep():
            if not await self.relay.detach_if_quiet():
                running = (
                    [thread["id"] for thread in self.backend.loaded.values() if thread["turn"]] if self.backend else []
                )
                assert not running, "it fell asleep during a turn"
                self.kill_backend()
                self.wanted = self.relay.has_held_requests

        self.converse(sleep())

    def waiting_ends(self):
        self.ends = [end for end in self.ends if end.inbox or not end.closed]
        return [end for end in self.ends if end.inbox]

    def settle(self):
        self.start_if_wanted()
        while ends := self.waiting_ends():
            for end in ends:
                if end.inbox:
                    end.deliver()
            self.start_if_wanted()
