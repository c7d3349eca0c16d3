"""Swapping in new settings or a new binary behind connected clients."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from senpid.errors import ConfigError, SenpidError
from senpid.instance.environment import backend_environment
from senpid.instance.settings import Settings, load_settings
from senpid.instance.token import load_token
from senpid.progress import Progress
from senpid.supervisor import drain
from senpid.supervisor.backend import Backend
from senpid.supervisor.endpoints import Endpoints
from senpid.supervisor.lifecycle import Event, State
from senpid.supervisor.process import describe_exit, find_program, spawn

log = logging.getLogger(__name__)

Begin = Callable[[Coroutine[Any, None, Any]], "asyncio.Task[Any]"]
_CHECK_SECONDS = 30.0


class Reloader:
    """Listeners and the token change at once. The backend changes at its next quiet moment."""

    def __init__(self, backend: Backend, endpoints: Endpoints, begin: Begin) -> None:
        self.obstacle: str | None = None  # set while a swap is pending
        self._backend, self._endpoints, self._begin = backend, endpoints, begin
        self._wanted: Settings
        self._swap: asyncio.Task[SenpidError | None] | None = None
        self._checking = asyncio.Lock()

    @property
    def is_busy(self) -> bool:
        """With more than waiting for a quiet moment."""
        return self._checking.locked() or (self._swap is not None and not self._swap.done() and self.obstacle is None)

    async def reload(self, timeout: float, now: bool, progress: Progress) -> Settings:
        """Raises SenpidError if nothing changed, or the swap is still pending after the timeout."""
        backend, instance = self._backend, self._backend.instance
        async with self._checking:
            settings = self._wanted = await self._checked_settings()
            if self.obstacle is None or self._swap is None:
                self.obstacle = "waiting for a quiet moment"
                self._swap = self._begin(self._swap_backend(self._swap))
            swap = self._swap
        if now:
            await drain.finish_turns(backend, lambda: 0.0, progress)
            if self.obstacle is not None:
                backend.fire(Event.RETIRE, "was reloaded")
        deadline = backend.now() + timeout
        while not (await asyncio.wait([swap], timeout=0.1))[0]:
            if self.obstacle is not None and backend.now() > deadline and not now:
                hint = f"it happens when that ends, or at once with {instance.command('reload --now')}"
                raise SenpidError(f"the reload is still {self.obstacle}", hint)
            progress(self.obstacle or "waiting for the new backend")
        if swap.cancelled():
            raise SenpidError(f"instance {instance.name} is stopping")
        if failure := swap.result():
            raise failure
        return settings

    async def _checked_settings(self) -> Settings:
        instance = self._backend.instance
        settings = load_settings(instance, self._endpoints.resources.flags)
        token = load_token(instance, settings.ws_auth)
        await self._check_program(settings, token)
        self._check_kind(settings)
        self._endpoints.listen(settings, token)
        return settings

    async def _check_program(self, settings: Settings, token: str | None) -> None:
        """Raises SenpidError unless the backend that these settings name can run, and can load its own config."""
        instance, kind = self._backend.instance, settings.kind
        find_program(instance, settings, backend_environment(instance, settings, os.environ))
        if settings.command[1:2] == kind.command[1:2]:
            for arguments, fault in ((kind.check_arguments, "run"), (kind.config_check_arguments, "load its config")):
                if arguments:
                    await self._try(settings, token, arguments, fault)

    async def _try(self, settings: Settings, token: str | None, arguments: tuple[str, ...], fault: str) -> None:
        children = self._backend.children
        trial = spawn(self._backend.instance, settings, token, arguments)
        children.watch(trial)
        try:
            await children.exits_within(trial, _CHECK_SECONDS)
            code = trial.exit_code
        finally:
            await children.end(trial)
        if code != 0:
            outcome = "did not finish" if code is None else describe_exit(code)
            raise ConfigError(
                f"{trial.program} cannot {fault}: with `{' '.join(arguments)}` it {outcome}{trial.last_words}"
            )

    def _check_kind(self, settings: Settings) -> None:
        old, new = self._backend.settings.kind.name, settings.kind.name
        if old != new and self._backend.relay.has_subscribers:
            hint = f"close them, or run {self._backend.instance.command('restart')}"
            raise SenpidError(f"clients have threads of {old} open, which {new} cannot resume", hint)

    async def _swap_backend(self, earlier: "asyncio.Task[SenpidError | None] | None") -> SenpidError | None:
        backend = self._backend
        if earlier:
            await asyncio.wait([earlier])
        was_asleep = backend.state is State.SLEEPING
        await drain.retire_when_quiet(backend, lambda obstacle: setattr(self, "obstacle", obstacle))
        self.obstacle = None
        try:
            self._check_kind(self._wanted)  # again: a client may have opened a thread since
            await backend.wake_with(self._wanted)
        except SenpidError as error:
            log.error("reload: %s", error)
            with suppress(SenpidError):
                self._endpoints.listen(backend.settings, load_token(backend.instance, backend.settings.ws_auth))
            return error
        log.info("reloaded")
        backend.remember()
        if was_asleep:
            await backend.retire_if_quiet()
            await backend.until(lambda: backend.state is not State.STOPPING)
        return None
