"""Limits on all of an instance's agent processes together. Each takes seconds of CPU to start, and hundreds of MiB.

Agents start a few at a time, so that a burst of jobs does not run into the start timeout. The first one starts alone:
a new or upgraded opencode sets up its database then, and a second process that does the same crashes.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from senpid.acp.session import AgentSession

MAX_SPARE = 2
_HOLD_SECONDS = 15.0  # a start that takes longer may have hung, and no longer holds up the others


class Crowd:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(1)
        self._later_places = (os.cpu_count() or 1) - 1
        self._idle: dict[AgentSession, Callable[[], bool]] = {}  # the longest idle first

    @asynccontextmanager
    async def starting(self) -> AsyncIterator[None]:
        """Start an agent and open its session within this block."""
        await self._places.acquire()
        self._end_spare_agents()
        left: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        left.add_done_callback(lambda _: self._places.release())
        timer = asyncio.get_running_loop().call_later(_HOLD_SECONDS, left.cancel)
        try:
            yield
        finally:
            timer.cancel()
            left.cancel()
        for _ in range(self._later_places):
            self._places.release()
        self._later_places = 0

    def note_idle(self, agent: AgentSession, is_spare: Callable[[], bool]) -> None:
        """`is_spare` says whether it could be ended early at no loss."""
        self._idle[agent] = is_spare

    def forget(self, agent: AgentSession) -> None:
        self._idle.pop(agent, None)

    def _end_spare_agents(self) -> None:
        """A thread stays loaded for a while after its client has left. A script's loop would pile up their agents."""
        spare = [agent for agent, is_spare in self._idle.items() if agent.is_open and is_spare()]
        for agent in spare[:-MAX_SPARE]:
            agent.connection.process.end()
