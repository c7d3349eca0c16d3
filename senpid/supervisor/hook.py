"""The `notify` command. Whatever it does, it costs the instance no more than a line in the log."""

import asyncio
import json
import logging
import os
import signal
import subprocess
from collections import deque
from contextlib import suppress

from msgspec import Struct

from senpid.errors import describe
from senpid.instance.environment import hook_environment
from senpid.instance.settings import Settings
from senpid.protocol.types import Json
from senpid.supervisor.children import Children
from senpid.supervisor.process import describe_exit, disown

log = logging.getLogger(__name__)

EVENTS = frozenset({"needs_input", "waiting", "completed", "failed"})
TIMEOUT_SECONDS = 30.0
_AT_ONCE = 4
_MAX_WAITING = 256


class SavedHook(Struct):
    running: list[int] = []
    waiting: list[Json] = []
    error: str | None = None


class Hook:
    def __init__(self, instance_name: str, children: Children) -> None:
        self.error: str | None = None  # of the latest run
        self._instance_name, self._children = instance_name, children
        self._waiting: deque[tuple[Settings, Json]] = deque()
        self._running: dict[int, asyncio.TimerHandle] = {}  # by pid
        self._late: set[int] = set()

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def tell(self, settings: Settings, event: Json) -> None:
        if not settings.notify or event["event"] not in EVENTS:
            return
        if len(self._waiting) >= _MAX_WAITING:
            self._waiting.popleft()
            self._failed(f"is {_MAX_WAITING} events behind, so the oldest was dropped")
        self._waiting.append((settings, event | {"instance": self._instance_name}))
        self._start_some()

    def save(self) -> SavedHook:
        return SavedHook(list(self._running), [event for _, event in self._waiting], self.error)

    def resume(self, saved: SavedHook, settings: Settings) -> None:
        self.error = saved.error
        for pid in saved.running:
            self._watch(pid)
        for event in saved.waiting:
            self.tell(settings, event)

    async def close(self, grace: float) -> None:
        """The last events get a moment to be told."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + grace
        while self._running and loop.time() < deadline:
            await asyncio.sleep(0.01)
        self._waiting.clear()
        for pid in list(self._running):
            self._kill(pid)

    def _start_some(self) -> None:
        while self._waiting and len(self._running) < _AT_ONCE:
            settings, event = self._waiting.popleft()
            try:
                process = subprocess.Popen(
                    settings.notify,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=hook_environment(settings, os.environ),
                    start_new_session=True,
                )
            except OSError as error:
                self._failed(f"cannot run: {describe(error)}")
                continue
            assert process.stdin
            os.set_blocking(process.stdin.fileno(), False)
            with suppress(OSError), process.stdin:  # it need not read the line, which fits in the pipe
                process.stdin.write(json.dumps(event).encode() + b"\n")
            self._watch(disown(process))

    def _watch(self, pid: int) -> None:
        self._running[pid] = asyncio.get_running_loop().call_later(TIMEOUT_SECONDS, self._kill, pid)
        self._children.watch_helper(pid, self._exited)

    def _kill(self, pid: int) -> None:
        self._late.add(pid)
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)

    def _exited(self, pid: int, exit_code: int) -> None:
        self._running.pop(pid).cancel()
        if pid in self._late:
            self._late.remove(pid)
            self._failed(f"was killed, as it did not finish in time ({TIMEOUT_SECONDS:g} s)")
        elif exit_code:
            self._failed(describe_exit(exit_code))
        else:
            self.error = None
        self._start_some()

    def _failed(self, how: str) -> None:
        self.error = f"the notify command {how}"
        log.warning("%s", self.error)
