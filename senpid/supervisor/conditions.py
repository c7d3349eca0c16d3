"""Waiting for something to become true of the supervisor's state."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from senpid.progress import Progress


def once(progress: Progress) -> Progress:
    """Pass a note on only when it differs from the one before."""
    last = ""

    def tell(note: str) -> None:
        nonlocal last
        if note != last:
            last = note
            progress(note)

    return tell


class Conditions:
    """Whoever changes the backend's state, its work or its clients calls `changed`."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Event, Callable[[], object]] = {}

    def changed(self) -> None:
        # This runs for every reply, and a condition costs far less than waking its task.
        for news, condition in self._waiters.items():
            if not news.is_set() and condition():
                news.set()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """False after the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None if timeout == float("inf") else timeout):
                while not condition():
                    self._waiters[news := asyncio.Event()] = condition
                    try:
                        await news.wait()
                    finally:
                        del self._waiters[news]
        return bool(condition())

    async def until_changed(self, picture: Callable[[], object], timeout: float | None) -> None:
        seen = picture()
        await self.until(lambda: picture() != seen, timeout)
