"""Claude and opencode behind senpid"""

import contextlib
import subprocess
import sys
import time

from senpid.instance.backends import KINDS
from tests.acp.real_agents import PROGRAMS, obstacle, real_agent
from tests.bench.client import PipeClient, check, is_reply, now
from tests.bench.rows import SENPID, Kind, Row, Target, floor
from tests.bench.servers import Server, Supervised

ITSELF, OWN_START = "the agent by itself", "the agent started by hand"
STOPPED = "senpid has ended the agent's process; by itself, it keeps running"
SETTLE_SECONDS = 2
WAKES = 2  # each takes seconds


class AcpClient(PipeClient):
    def _frame(self, text):
        return super()._frame(b'{"jsonrpc":"2.0",' + text[1:])

    def say(self, session, text):
        prompt = {"sessionId": session, "prompt": [{"type": "text", "text": f"say {text}"}]}
        (request_id, began), answer = self.request("session/prompt", prompt), ""
        for message in self.messages():
            if is_reply(message, request_id):
                check("result" in message and answer == text, f"the answer is wrong: {answer!r}, {message}")
                return message["at"] - began
            update = message.get("params", {}).get("update", {})
            if update.get("sessionUpdate") == "agent_message_chunk":
                answer += update["content"]["text"]
        raise AssertionError


class Alone(Server):
    """An agent with its client on its stdio, as under an editor."""

    def open(self, command, session=None):
        """Start it with a new session, or else that one. Returns the client and the session."""
        self._process = self.spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        client = self._clients.enter_context(AcpClient(self._process))
        client.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
        place = {"cwd": str(self.project), "mcpServers": []}
        if session:
            client.call("session/resume", place | {"sessionId": session})
        return client, session or client.call("session/new", place)["sessionId"]

    def stop(self):
        self._process.terminate()
        self._process.wait()
        self.close()


def measure(bench):
    obstacles = {kind: obstacle(kind) for kind in PROGRAMS}
    for kind in filter(obstacles.get, obstacles):
        print(f"{kind} is left out: it {obstacles[kind]}", file=sys.stderr)
    available = [kind for kind in obstacles if not obstacles[kind]]
    for kind in available[: bench.count(len(available))]:
        with contextlib.ExitStack() as stack:
            ours, alone = bench.server(Supervised, "builtin"), bench.server(Alone, "builtin")
            for server in (ours, alone):
                stack.enter_context(real_agent(kind, server.site))
                stack.callback(server.close)
            yield from beside_itself(bench, kind, ours, alone)


def beside_itself(bench, kind, ours, alone):
    """One instance of senpid gives all of these rows, so the wake is the price of that memory."""
    command, name = KINDS[kind].command, "Claude" if kind == "claude" else kind

    def settled_memory(server):
        time.sleep(0 if bench.smoke else SETTLE_SECONDS)
        return [server.memory()]

    # Memory is read with one agent running at a time, or the two would share its pages.
    ours.site.configure(f'[instances.default]\nbackend = "{kind}"\n')
    _, client = ours.start()
    thread = ours.used_thread(client)
    awake = settled_memory(ours)
    ours.senpid("sleep")  # as it does by itself after the idle timeout
    editor, session = alone.open(command)
    editor.say(session, "hello")
    itself = settled_memory(alone)
    idle = {SENPID: [ours.memory()], ITSELF: itself}
    yield Row(f"memory when idle, {name}", idle, Target(1 / 10, ITSELF, Kind.PEER), "MiB", STOPPED)
    yield Row(f"memory before it sleeps, {name}", {SENPID: awake, ITSELF: itself}, unit="MiB")

    def woken(server):
        nonlocal editor
        if server is ours:
            ours.senpid("sleep")
            began = now()
            client.say(thread, bench.word())
        else:
            alone.stop()
            began = now()
            editor, _ = alone.open(command, session)
            editor.say(session, bench.word())
        return now() - began

    wakes = bench.sample(WAKES, {SENPID: (ours,), OWN_START: (alone,)}, woken, warm_up=0)
    yield Row(f"first turn after a sleep, {name}", wakes, floor(1.5, OWN_START))
    sides = {SENPID: (client, thread), ITSELF: (editor, session)}
    yield Row(f"one-word turn, {name}", bench.sample(10, sides, lambda peer, of: peer.say(of, bench.word())))
