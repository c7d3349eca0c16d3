"""A simulated client, and what must be true of all that it has been sent."""

import collections
import json

from tests.simulation.codex import APPROVAL, SANDBOXES


class SimulatedClient:
    def __init__(self, world, mute=(), **capabilities):
        self.world, self.mute = world, mute
        self.end = world.connect()
        self.end.on_frame, self.end.on_close = self.receive, lambda: setattr(self, "dropped", not self.left)
        self.dropped = self.left = self.greeted = False
        self.requests, self.frames, self.threads = {}, [], []
        self.lost = set()  # requests that Codex drops unanswered
        world.clients.append(self)
        capabilities |= {"optOutNotificationMethods": mute}
        self.call("initialize", clientInfo={"name": "c", "version": "1"}, capabilities=capabilities)

    def call(self, method, *, lost=False, **params):
        request_id = len(self.requests)
        self.requests[request_id] = (method, params)
        self.lost |= {request_id} if lost else set()
        self.end.send({"id": request_id, "method": method, "params": params} | ({"trace": "00"} if lost else {}))
        return request_id

    def start_thread(self, sandbox="read-only", **params):
        self.call("thread/start", sandbox=sandbox, **params)
        self.world.settle()
        return self.threads[-1]

    def start_turn(self, thread, *, narrow=False, lost=False, **params):
        tag = next(self.world.numbers)
        self.world.limits[tag] = self.world.limits[thread]
        narrowing = {"sandboxPolicy": {"type": "readOnly"}} if narrow else {}
        return self.call("turn/start", threadId=thread, tag=tag, lost=lost, **narrowing, **params)

    def fork(self, thread):
        self.call("thread/fork", threadId=thread, limit=self.world.limits[thread])

    def unsubscribe(self, thread):
        self.threads = [each for each in self.threads if each != thread]
        self.call("thread/unsubscribe", threadId=thread)

    def leave(self):
        self.left, self.threads = True, []
        self.end.close()

    def receive(self, raw):
        self.frames.append(frame := json.loads(raw))
        limits = self.world.limits
        if "method" in frame:
            about = frame["params"]
            is_unloaded = frame["method"] == "thread/closed" or about.get("status") == {"type": "notLoaded"}
            assert not (is_unloaded and about["threadId"] in self.threads), "a subscriber saw its thread unload"
            return
        method, params = self.requests[frame["id"]]
        in_doubt = "before it answered" in frame.get("error", {}).get("message", "")
        if "sandboxPolicy" in params and ("result" in frame or in_doubt):
            limits[params["threadId"]] = ("readOnly", limits[params["threadId"]][1])
        if "error" in frame:
            is_subscribed = params.get("threadId") in self.threads and params["threadId"] not in self.left_threads()
            assert not (is_subscribed and "thread not found" in frame["error"]["message"]), "a thread was lost"
            return
        self.greeted = True
        if method == "thread/start":
            limits[frame["result"]["thread"]["id"]] = (SANDBOXES[params["sandbox"]], "environments" not in params)
        elif method == "thread/fork":
            limits[frame["result"]["thread"]["id"]] = params["limit"]
        if method in ("thread/start", "thread/resume", "thread/fork"):
            thread = frame["result"]["thread"]["id"]
            later = [call for number, call in self.requests.items() if number > frame["id"]]
            if ("thread/unsubscribe", {"threadId": thread}) not in later:
                self.threads.append(thread)

    def events(self, method):
        return [frame["params"] for frame in self.frames if frame.get("method") == method]

    def reply(self, request_id):
        return next((frame for frame in self.frames if "method" not in frame and frame["id"] == request_id), None)

    def left_threads(self):
        return {params["threadId"] for method, params in self.requests.values() if method == "thread/unsubscribe"}

    def check(self):
        assert not self.dropped
        replies = [frame for frame in self.frames if "method" not in frame]
        counts = collections.Counter(reply["id"] for reply in replies)
        assert set(counts.values()) == {1} and counts.keys() >= self.requests.keys() - self.lost, "one reply a request"
        assert len(self.events("remoteControl/status/changed")) <= 1, "no replay noise"
        assert not {frame.get("method") for frame in self.frames} & set(self.mute)

        endings = collections.Counter(event["turn"]["id"] for event in self.events("turn/completed"))
        assert set(endings.values()) <= {1}, "at most one ending a turn"
        left = self.left_threads()

        def kept(method):
            return [event for event in self.events(method) if event["threadId"] not in left]

        starts = collections.Counter(event["turn"]["id"] for event in kept("turn/started"))
        assert set(starts.values()) <= {1}, "at most one start a turn"
        asked_for = {
            reply["result"]["turn"]["id"]
            for reply in replies
            if "turn" in reply.get("result", {}) and self.requests[reply["id"]][1]["threadId"] not in left
        }
        witnessed = {
            f"turn-{tag}"
            for tag, (thread, recipients, backend) in self.world.began.items()
            if self in recipients and thread not in left and tag in self.world.limits
            if not getattr(backend, "crashed", False)
        }
        assert {*starts, *asked_for, *witnessed} <= set(endings), "every turn ends, for every subscriber"
        completed = collections.Counter(event["turnId"] for event in kept("item/completed"))
        assert all(completed[event["turnId"]] == 1 for event in kept("item/started")), "every item ends once"
        for event in kept("item/completed"):
            assert event["item"]["text"].partition(",")[0] in ("", f"so far {event['turnId'][5:]}"), "with its own text"
        asked = {f["id"] for f in self.frames if f.get("method") == APPROVAL and f["params"]["threadId"] not in left}
        assert asked <= {event["requestId"] for event in kept("serverRequest/resolved")}, "every approval is resolved"
