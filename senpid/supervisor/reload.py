"""Swapping in new settings or a new binary behind connected clients."""

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from senpid.errors import SenpidError
from senpid.instance.settings import Settings, load_settings
from senpid.instance.token import load_token
from senpid.supervisor import orders
from senpid.supervisor.lifecycle import Event, State
from senpid.supervisor.orders import Progress

if TYPE_CHECKING:
    from senpid.supervisor.daemon import Daemon

log = logging.getLogger(__name__)


class Reloader:
    """Listeners and the token change at once. The backend changes at its next quiet moment."""

    def __init__(self, daemon: "Daemon") -> None:
        self.obstacle: str | None = None  # set while a swap is pending
        self._daemon = daemon
        self._wanted: Settings
        self._swap: asyncio.Task[SenpidError | None] | None = None
        self._checking = asyncio.Lock()

    async def reload(self, timeout: float, now: bool, progress: Progress) -> Settings:
        """Raises SenpidError if nothing changed, or the swap is still pending after the timeout."""
        keeper, instance = self._daemon.keeper, self._daemon.instance
        async with self._checking:
            settings = self._wanted = await self._checked_settings()
            if self.obstacle is None or self._swap is None:
                self.obstacle = "waiting for a quiet moment"
                self._swap = self._daemon.begin(self._swap_backend(self._swap))
            swap = self._swap
        if now:
            await orders.finish_turns(keeper, lambda: 0.0, progress)
            if self.obstacle is not None:
                keeper.fire(Event.RETIRE, "was reloaded")
        deadline = keeper.now() + timeout
        while not (await asyncio.wait([swap], timeout=0.1))[0]:
            if self.obstacle is not None and keeper.now() > deadline and not now:
                hint = f"it happens when that ends, or at once with {instance.command('reload --now')}"
                raise SenpidError(f"the reload is still {self.obstacle}", hint)
            progress(self.obstacle or "waiting for the new backend")
        if swap.cancelled():
            raise SenpidError(f"instance {instance.name} is stopping")
        if failure := swap.result():
            raise failure
        return settings

    async def _checked_settings(self) -> Settings:
        daemon, keeper = self._daemon, self._daemon.keeper
        settings = load_settings(daemon.instance, daemon.premises.flags)
        token = load_token(daemon.instance, settings.ws_auth)
        await orders.check_program(keeper, settings, token)
        old, new = keeper.settings.kind.name, settings.kind.name
        if old != new and any(session.subscriptions for session in keeper.relay.hub.sessions):
            hint = f"close them, or run {daemon.instance.command('restart')}"
            raise SenpidError(f"clients have threads of {old} open, which {new} cannot resume", hint)
        daemon.listen(settings, token)
        return settings

    async def _swap_backend(self, earlier: "asyncio.Task[SenpidError | None] | None") -> SenpidError | None:
        daemon, keeper = self._daemon, self._daemon.keeper
        if earlier:
            await asyncio.wait([earlier])
        was_asleep = keeper.state is State.SLEEPING
        await orders.retire_when_quiet(keeper, lambda obstacle: setattr(self, "obstacle", obstacle))
        self.obstacle = None
        try:
            await keeper.wake_with(self._wanted)
        except SenpidError as error:
            log.error("reload: %s", error)
            with suppress(SenpidError):
                daemon.listen(keeper.settings, load_token(daemon.instance, keeper.settings.ws_auth))
            return error
        log.info("reloaded")
        daemon.remember_backend()
        if was_asleep:
            await keeper.retire_if_quiet()
            await keeper.until(lambda: keeper.state is not State.STOPPING)
        return None
