"""Playing a scenario one step at a time, and recording what each client received in each step."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from tests.support.peer import Peer, text_input

_BARRIER = "barrier"


@dataclass
class Step:
    title: str
    received: dict = field(default_factory=dict)  # by client, its frames in order


class Actor(Peer):
    def __init__(self, url, role):
        super().__init__(url, initialize=False)
        self.role = role
        self.recorded = 0  # frames that belong to earlier steps

    async def take_frames(self):
        """What came in this step. A round trip makes sure that nothing sent is still on its way."""
        if self.close_code is None:
            await self.send({"id": _BARRIER, "method": "thread/loaded/list", "params": {}})
            await self.reply(_BARRIER, self.recorded)
        frames, self.recorded = self.frames[self.recorded :], len(self.frames)
        return [self._labelled(frame) for frame in frames if frame.get("id") != _BARRIER]

    def _labelled(self, frame):
        return frame if "method" in frame else frame | {"replyTo": self.methods.get(frame["id"])}


class Stage:
    """`alice` and `bob` are for subscribing; `carol` is the bystander."""

    def __init__(self, server, stack, mute):
        self.server, self.model, self.project = server, server.model, server.project
        self.steps = []
        self.sleeps = 0
        self.actors = {}
        self._stack = stack
        self.mute = mute  # what every client opts out of
        self._busy = False

    @contextlib.asynccontextmanager
    async def step(self, title, busy=False):
        """`busy` says that work goes on after this step, so that the daemon must refuse to sleep."""
        await self._sleep_if_asked(title)
        step = Step(title)
        self.steps.append(step)
        yield
        self._busy = busy
        await self.record(step)

    async def record(self, step):
        for role, actor in self.actors.items():
            step.received[role] = await actor.take_frames()

    async def _sleep_if_asked(self, title):
        if self.server.sleep and self.steps:
            refusal = await asyncio.to_thread(self.server.sleep)
            assert bool(refusal) == self._busy, f"before {title!r}: {refusal or 'it slept while there was work'}"
            self.sleeps += not refusal

    async def dial(self, role):
        actor = self.actors[role] = await self._stack.enter_async_context(Actor(self.server.url, role))
        return actor

    async def greet(self, actor, experimental=True, mute=()):
        capabilities = {"experimentalApi": experimental, "optOutNotificationMethods": [*mute, *self.mute]}
        await actor.call(
            "initialize", {"clientInfo": {"name": actor.role, "version": "1"}, "capabilities": capabilities}
        )
        await actor.send({"method": "initialized"})

    async def join(self, *roles, busy=False, **options):
        async with self.step(f"{' and '.join(roles)} connect", busy):
            for role in roles:
                await self.greet(await self.dial(role), **options)
        return [self.actors[role] for role in roles]

    async def leave(self, actor, busy=False):
        async with self.step(f"{actor.role} leaves", busy):
            await actor.close()

    async def wait(self, actor, *events):
        """Wait for a frame of each method, each after the one before."""
        since = actor.recorded
        for event in events:
            frame = await actor.event(event, since)
            since = next(at for at, known in enumerate(actor.frames) if known is frame) + 1

    async def ask(self, actor, method, params=None, *then, busy=False):
        """A step of one request, which ends with the reply and the events in `then`. Returns the result, if any."""
        async with self.step(f"{actor.role}: {method}", busy):
            reply = await actor.reply(await actor.request(method, params), actor.recorded)
            if "result" in reply:
                await self.wait(actor, *then)
        return reply.get("result")

    async def prompt(self, actor, thread, text, *then, busy=False, **params):
        """Start a turn, and return its id. By default the step lasts until the turn ends."""
        params |= {"threadId": thread, "input": text_input(text)}
        return (await self.ask(actor, "turn/start", params, *then or ["turn/completed"], busy=busy))["turn"]["id"]

    async def finale(self):
        """Catches whatever came late, or because of one last sleep."""
        await self.ask(self.actors["carol"], "thread/loaded/list", {"limit": 1})


async def play(scenario, server, mute=()):
    async with contextlib.AsyncExitStack() as stack:
        stage = Stage(server, stack, mute)
        await scenario(stage)
        await stage.finale()
        return stage
