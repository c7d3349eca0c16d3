"""File search, done by a process of its own. In a thread, a long walk would take the GIL from every other request."""

import asyncio
import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from senpid.errors import describe
from senpid.protocol.errors import INTERNAL_ERROR, RpcError, error_from_wire
from senpid.protocol.types import Json
from senpid.server.errors import refusal

_MATCHER = (sys.executable, "-P", "-m", "senpid.server.file_matcher")


class FileSearch:
    """One search runs at a time. A matcher that has died is replaced for the next."""

    def __init__(self) -> None:
        self._asker = ThreadPoolExecutor(1)
        self._matcher: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()  # so that none starts behind `close`
        self._closed = False

    async def search(self, query: str, roots: Sequence[str]) -> list[Json]:
        return await self._ask(query, roots) if query.strip() else []

    async def prepare(self, roots: Sequence[str]) -> None:
        """Walk the roots while the person is still typing. What goes wrong is told when they search."""
        with suppress(RpcError):
            await self._ask("", roots)

    def close(self) -> None:
        """Give up any walk that is under way."""
        with self._starting:
            self._closed = True
        if self._matcher:
            self._matcher.kill()
            self._matcher.wait()

    def _running_matcher(self) -> "subprocess.Popen[bytes]":
        with self._starting:
            if self._closed:
                raise refusal("the app-server is stopping")
            if self._matcher is None or self._matcher.poll() is not None:
                self._matcher = subprocess.Popen(_MATCHER, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            return self._matcher

    async def _ask(self, query: str, roots: Sequence[str]) -> list[Json]:
        return await asyncio.get_running_loop().run_in_executor(self._asker, self._exchange, query, roots)

    def _exchange(self, query: str, roots: Sequence[str]) -> list[Json]:
        try:
            matcher = self._running_matcher()
            assert matcher.stdin and matcher.stdout
            matcher.stdin.write(json.dumps([query, roots]).encode() + b"\n")
            matcher.stdin.flush()
            line = matcher.stdout.readline()
        except OSError as error:
            raise RpcError(INTERNAL_ERROR, f"cannot search for files: {describe(error)}") from None
        if not line.endswith(b"\n"):
            matcher.wait()
            raise RpcError(INTERNAL_ERROR, "the file search was cut short; try again")
        answer: list[Json] | Json = json.loads(line)
        if isinstance(answer, dict):
            raise error_from_wire(answer)
        return answer
