"""Interfaces"""

import asyncio
from functools import partial

from senpid.client import dial
from tests.bench import jobs
from tests.bench.client import check, now
from tests.bench.harness import started
from tests.bench.rows import SENPID, Row, slower
from tests.bench.servers import Bare, Supervised
from tests.support import daemon
from tests.support.peer import text_input


def measure(bench):
    ours = bench.server(Supervised, "builtin")
    status = ours.site.start("--listen", "ws://127.0.0.1:0")
    token = ours.site.run("token", "show").stdout.strip()
    on_stdio = {side: (server, server.pipe(server.codex, "app-server")) for side, server in bench.peers().items()}
    alone = bench.server(Bare, "builtin")
    interfaces = {
        "Unix socket": {SENPID: (ours, ours.connect())} | started(bench.peers()),
        "TCP with a token": {SENPID: (ours, ours.connect(status["listen"], token))},
        "`senpid stdio`": {SENPID: (ours, ours.pipe(daemon.SENPID, "stdio"))} | on_stdio,
        "`senpid app-server` on stdio": {SENPID: (alone, alone.pipe(daemon.SENPID, "app-server"))} | on_stdio,
        "client library": {SENPID: (ours, bench.cleanup.enter_context(LibraryClient(ours.url)))},
    }
    deltas = bench.size(jobs.DELTAS)
    for name, sides in interfaces.items():
        turn, burst = (jobs.LARGER_PROMPT, jobs.FEWER_FRAMES) if len(sides) > 1 else ("", "")
        target = slower(1.5) if name == "`senpid stdio`" else None
        yield Row(f"{name}: trivial request", bench.sample(1000, sides, jobs.ping, warm_up=50), target)
        yield Row(f"{name}: one-word turn", bench.sample(20, sides, jobs.one_word_turns(bench)), unlike=turn)
        samples = bench.sample(3, sides, partial(jobs.burst, deltas), warm_up=0, seconds=1)
        yield Row(f"{name}: {deltas:,} deltas", samples, unlike=burst)


class LibraryClient:
    """`senpid.client`, with as much of the measuring client's shape as the jobs use. Decoding counts here."""

    def __init__(self, url):
        self._runner = asyncio.Runner()
        self._deltas, self._ending = [], None
        self._client = self._runner.run(dial(url, on_notify=self._hear))
        self._runner.run(self._client.initialize("bench", "1.0"))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._runner.run(self._client.close())
        self._runner.close()

    def _hear(self, method, params):
        if method == "item/agentMessage/delta":
            self._deltas.append(params["delta"])
        elif method == "turn/completed":
            self._ending.set_result(params["turn"])

    def call(self, method, params):
        return self._runner.run(self._client.call(method, params))

    def ping(self):
        async def timed():
            began = now()
            result = await self._client.call("thread/loaded/list", {"limit": 1})
            took = now() - began
            check(len(result["data"]) <= 1, "the limit was ignored")
            return took

        return self._runner.run(timed())

    def turn(self, thread, script, answer, audience=()):
        async def timed():
            self._deltas, self._ending = [], asyncio.get_running_loop().create_future()
            began = now()
            await self._client.call("turn/start", {"threadId": thread, "input": text_input(script)})
            turn = await self._ending
            took = now() - began
            check(turn["status"] == "completed" and "".join(self._deltas) == answer, "the answer is wrong")
            return took

        return self._runner.run(timed())

    def say(self, thread, text):
        return self.turn(thread, f"say {text}", text)
