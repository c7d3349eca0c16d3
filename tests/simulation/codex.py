"""A model of Codex, with the habits that make a restart hard.

It forgets a workspace-write sandbox and environments, stores a thread only at its first turn, starts a goal or
queued input as it loads a thread, takes input off the queue before the thread turns active, numbers its requests
from zero, echoes each resume to every client, and unloads a thread that nobody is subscribed to.
"""

import itertools
import json
from dataclasses import dataclass, field

SANDBOXES = {"read-only": "readOnly", "workspace-write": "workspaceWrite", "danger-full-access": "dangerFullAccess"}
RANK = {kind: rank for rank, kind in enumerate(SANDBOXES.values())}
LOCAL = [{"environmentId": "local"}]
UNLOAD_SECONDS = 60
APPROVAL = "item/commandExecution/requestApproval"


class Refusal(Exception):
    pass


@dataclass
class Stored:
    sandbox: str
    turns: list = field(default_factory=list)
    queue: list = field(default_factory=list)
    goal: str | None = None
    name: str | None = None
    changes: int = 0  # of its settings, which is how far its rollout has grown
    taken: bool = False  # by a second Codex
    changed_elsewhere: bool = False
    stubborn: bool = False  # it loads with full access, whatever is stated


@dataclass
class Loaded:
    id: str
    sandbox: str
    environments: list
    released_at: float
    subscribers: dict = field(default_factory=dict)
    turn: dict | None = None
    next_input: object = None  # taken off the queue, or the goal's, and about to start
    question: int | None = None
    about: int | None = None
    closing: bool = False


class ModelCodex:
    def __init__(self, world):
        self.world, self.disk = world, world.disk
        self.connections = {}  # to its `initialize`
        self.loaded = {}
        self.question_ids = itertools.count()
        self.refusals = 0  # the next requests that are turned away as overloaded

    def accept(self, end):
        self.connections[end] = None
        end.on_frame = lambda frame: self.receive(end, json.loads(frame))
        end.on_close = lambda: self.drop(end)

    def drop(self, end):
        self.connections.pop(end, None)
        for thread in self.loaded.values():
            self.release(thread, end)

    def release(self, thread, end):
        if thread.subscribers.pop(end, False) is None:
            thread.released_at = self.world.time

    def tell(self, recipients, method, **params):
        for end in recipients:
            hello = self.connections[end]
            if hello and method not in hello["capabilities"].get("optOutNotificationMethods", ()):
                end.send({"method": method, "params": params})

    def set_status(self, thread, kind):
        self.tell(self.connections, "thread/status/changed", threadId=thread.id, status={"type": kind})

    def tell_goal(self, thread_id):
        if goal := self.disk[thread_id].goal:
            self.tell(self.connections, "thread/goal/updated", threadId=thread_id, goal={"status": goal})
        else:
            self.tell(self.connections, "thread/goal/cleared", threadId=thread_id)

    def receive(self, end, message):
        if "method" not in message:
            self.answered(message)
        elif message.get("id") in self.world.canned:
            end.send({"id": message["id"], "result": self.world.canned[message["id"]]})
        elif "id" in message and "trace" not in message:
            self.world.requests[message["method"]] += 1
            if self.refusals:
                self.refusals -= 1
                end.send({"id": message["id"], "error": {"code": -32001, "message": "Server overloaded; retry later"}})
                return
            handler = getattr(self, message["method"].replace("/", "_"), None)
            self.after_reply = lambda: None
            try:
                if not self.connections[end] and message["method"] != "initialize":
                    raise Refusal("Not initialized")
                result = handler(end, **message["params"]) if handler else {}
                if end in self.connections:  # or the handler has crashed it
                    end.send({"id": message["id"], "result": result})
            except Refusal as refusal:
                end.send({"id": message["id"], "error": {"code": -32600, "message": str(refusal)}})
            self.after_reply()

    def live(self, thread_id):
        if (thread := self.loaded.get(thread_id)) is None or thread.closing:
            raise Refusal(f"thread not found: {thread_id}")
        return thread

    def stored(self, thread_id):
        if thread_id not in self.disk:
            raise Refusal(f"no rollout found for thread id {thread_id}")
        return self.disk[thread_id]

    # Loading

    def initialize(self, end, **hello):
        if self.connections[end]:
            raise Refusal("Already initialized")
        self.connections[end] = hello
        self.after_reply = lambda: self.tell([end], "remoteControl/status/changed", status="disabled")
        return {"userAgent": "model/1 (os) term"}

    def config_read(self, end, **params):
        return {"config": self.world.config}

    def describe(self, thread):
        status = {"type": "active" if thread.turn else "idle"}
        described = {"id": thread.id, "status": status, "environments": thread.environments, "path": thread.id}
        return {"thread": described, "sandbox": {"type": thread.sandbox}}

    def load(self, end, thread_id, sandbox, environments=LOCAL):
        thread = self.loaded[thread_id] = Loaded(thread_id, sandbox, environments, self.world.time, {end: None})
        self.world.loaded_by[thread_id] = self.connections[end]
        self.apply(thread)
        return thread

    def apply(self, thread, sandboxPolicy=None, environments=None):
        stored = self.disk.get(thread.id)
        if sandboxPolicy:
            thread.sandbox = sandboxPolicy["type"]
        thread.environments = thread.environments if environments is None else environments
        if stored:
            stored.sandbox, stored.changed_elsewhere = thread.sandbox, False
            stored.changes += 1

    def thread_start(self, end, sandbox, environments=LOCAL, **others):
        return self.describe(self.load(end, f"thread-{next(self.world.numbers)}", SANDBOXES[sandbox], environments))

    def thread_fork(self, end, threadId, sandbox="danger-full-access", **others):
        self.stored(threadId)
        thread = self.load(end, f"thread-{next(self.world.numbers)}", SANDBOXES[sandbox])
        self.disk[thread.id] = Stored(thread.sandbox)
        return self.describe(thread)

    def thread_inject_items(self, end, threadId, items):
        self.disk.setdefault(threadId, Stored(self.live(threadId).sandbox))
        return {}

    def thread_resume(self, end, threadId, sandbox=None, model=None, **others):
        stored, thread = self.stored(threadId), self.loaded.get(threadId)
        if stored.taken:
            raise Refusal(f"thread {threadId} already has an active writer")
        if thread and thread.closing:
            raise Refusal(f"thread {threadId} is closing; retry thread/resume after the thread is closed")
        if thread and (sandbox or model) and not (thread.subscribers or thread.turn or thread.next_input):
            self.set_status(thread, "notLoaded")
            thread = None
        if thread is None:
            if threadId in self.world.poisoned:
                return self.world.kill_backend()
            kept = "readOnly" if stored.sandbox == "readOnly" else "dangerFullAccess"
            thread = self.load(end, threadId, "dangerFullAccess" if stored.stubborn else SANDBOXES.get(sandbox, kept))
            self.set_status(thread, "idle")
            self.go_on(thread)
        thread.subscribers[end] = None

        def echo():
            self.tell_goal(threadId)
            if thread.question is not None:
                self.send_question(thread, [end])

        self.after_reply = echo
        return self.describe(thread)

    def thread_unsubscribe(self, end, threadId):
        if thread := self.loaded.get(threadId):
            self.release(thread, end)
        return {"status": "unsubscribed"}

    def unload_one(self):
        """Half of it, the first time."""
        for thread in self.loaded.values():
            unused = not (thread.subscribers or thread.turn or thread.next_input)
            if thread.closing:
                del self.loaded[thread.id]
                self.set_status(thread, "notLoaded")
                self.tell(self.connections, "thread/closed", threadId=thread.id)
                return True
            if unused and self.world.time >= thread.released_at + UNLOAD_SECONDS:
                thread.closing = True
                return True
        return False

    # Stored threads

    def thread_read(self, end, threadId):
        status = self.describe(self.loaded[threadId])["thread"]["status"] if threadId in self.loaded else None
        described = {"id": threadId, "path": threadId, "name": self.stored(threadId).name}
        return {"thread": described | {"status": status or {"type": "notLoaded"}}}

    def thread_name_set(self, end, threadId):
        self.stored(threadId).name = "named"
        return {}

    def thread_delete(self, end, threadId):
        stored = self.stored(threadId)
        if stored.taken:
            raise Refusal(f"thread {threadId} already has an active writer")
        assert not (stored.turns or stored.queue or stored.goal or stored.name), "a thread with work was deleted"
        del self.disk[threadId]
        self.after_reply = lambda: self.tell(self.connections, "thread/deleted", threadId=threadId)
        return {}

    def thread_turns_list(self, end, threadId, limit=25, **others):
        running = self.loaded[threadId].turn if threadId in self.loaded else None
        turns = self.stored(threadId).turns[::-1][:limit]
        return {"data": [turn | {"status": "inProgress"} if turn is running else turn for turn in turns]}

    def thread_goal_get(self, end, threadId):
        goal = self.stored(threadId).goal
        return {"goal": goal and {"status": goal}}

    def thread_goal_set(self, end, threadId, status, **others):
        self.stored(threadId).goal = status

        def announce():
            self.tell_goal(threadId)
            if threadId in self.loaded:
                self.go_on(self.loaded[threadId])

        self.after_reply = announce
        return {}

    def thread_queue_list(self, end, threadId):
        return {"data": list(self.stored(threadId).queue)}

    def thread_queue_add(self, end, threadId, tag):
        thread = self.live(threadId)
        self.world.executed[tag] += 1
        self.stored(threadId).queue.append(tag)
        self.go_on(thread)
        return {}

    # Turns

    def thread_settings_update(self, end, threadId, **settings):
        thread = self.live(threadId)
        if not self.disk[threadId].stubborn:
            self.apply(thread, **settings)
        self.after_reply = lambda: self.announce_settings(thread)
        return {}

    def announce_settings(self, thread):
        settings = {"sandboxPolicy": {"type": thread.sandbox}}
        self.tell(thread.subscribers, "thread/settings/updated", threadId=thread.id, threadSettings=settings)

    def turn_start(self, end, threadId, tag=None, sandboxPolicy=None, input=()):
        if tag is None:  # the relay's own
            tag = f"again-{next(self.world.numbers)}"
            self.world.own_turns.append((threadId, input[0]["text"]))
            self.world.limits[tag] = self.world.limits[threadId]
        self.world.executed[tag] += 1
        thread = self.live(threadId)
        if thread.turn or thread.next_input:
            raise Refusal("busy")
        if sandboxPolicy:
            self.apply(thread, sandboxPolicy)
            self.announce_settings(thread)
        thread.next_input = tag
        self.after_reply = lambda: self.begin_turn(thread)
        return {"turn": {"id": f"turn-{tag}"}}

    def turn_interrupt(self, end, threadId, turnId):
        if not self.live(threadId).turn:
            raise Refusal("no active turn to interrupt")
        self.finish_turn(self.loaded[threadId], "interrupted")
        return {}

    def go_on(self, thread):
        stored = self.disk.get(thread.id)
        if stored and not (thread.turn or thread.next_input or thread.closing):
            if stored.queue:
                thread.next_input = stored.queue.pop(0)
            elif stored.goal == "active":
                thread.next_input = f"goal-{next(self.world.numbers)}"
            if thread.next_input:
                self.world.check_rights(thread, None)

    def begin_turn(self, thread):
        tag, thread.next_input = thread.next_input, None
        turn = thread.turn = {"id": f"turn-{tag}", "status": "interrupted", "items": []}
        self.disk.setdefault(thread.id, Stored(thread.sandbox)).turns.append(turn)
        self.world.turn_began(thread, tag)
        self.set_status(thread, "active")
        ids = {"threadId": thread.id, "turnId": turn["id"]}
        self.tell(thread.subscribers, "turn/started", threadId=thread.id, turn={"id": turn["id"]})
        self.tell(thread.subscribers, "item/started", **ids, item={"id": "item", "text": ""})
        self.tell(thread.subscribers, "item/agentMessage/delta", **ids, itemId="item", delta=f"so far {tag}")

    def ask_approval(self, thread):
        if thread.question is None:
            thread.question, thread.about = next(self.question_ids), next(self.world.numbers)
            self.send_question(thread, thread.subscribers)

    def send_question(self, thread, recipients):
        for end in recipients:
            params = {"threadId": thread.id, "turnId": thread.turn["id"], "about": thread.about}
            end.send({"id": thread.question, "method": APPROVAL, "params": params})

    def answered(self, answer):
        for thread in self.loaded.values():
            if thread.question == answer["id"]:
                assert answer["result"]["about"] == thread.about, "an answer reached the wrong question"
                self.resolve(thread)

    def resolve(self, thread):
        if thread.question is not None:
            self.tell(thread.subscribers, "serverRequest/resolved", threadId=thread.id, requestId=thread.question)
            thread.question = None

    def finish_turn(self, thread, status="completed", error=None):
        self.resolve(thread)
        turn, thread.turn, thread.released_at = thread.turn, None, self.world.time
        item = {"id": "item", "text": f"so far {turn['id'].removeprefix('turn-')}, so good"}
        turn |= {"status": status, "items": [item], "error": error}
        self.tell(thread.subscribers, "item/completed", threadId=thread.id, turnId=turn["id"], item=item)
        self.set_status(thread, "idle")
        self.tell(thread.subscribers, "turn/completed", threadId=thread.id, turn=turn)
        if status == "completed":
            self.go_on(thread)
