"""Serving the instance's sockets, as its settings and its files change."""

from collections.abc import Callable

from senpid.instance.settings import Settings
from senpid.supervisor.control import ControlServer
from senpid.supervisor.resources import Resources
from senpid.transport.listeners import Listeners


class Endpoints:
    """`on_token` is told of each new token, which backends must not see."""

    def __init__(
        self,
        resources: Resources,
        listeners: Listeners,
        control: ControlServer,
        on_token: Callable[[str | None], object],
    ) -> None:
        self.resources, self.listeners, self.control = resources, listeners, control
        self._on_token = on_token

    def serve(self) -> None:
        wanted = list(self.resources.sockets.values())
        for bound in [bound for bound in self.listeners.sockets if bound not in wanted]:
            self.listeners.remove(bound)
        for bound in [bound for bound in wanted if bound not in self.listeners.sockets]:
            self.listeners.add(bound)
        self.control.serve(self.resources.control)

    def listen(self, settings: Settings, token: str | None) -> None:
        """Serve these settings' addresses. If one cannot be bound, nothing changes."""
        self.resources.listen(settings.addresses)
        self.serve()
        self.set_token(token)

    def set_token(self, token: str | None) -> None:
        self._on_token(token)
        self.listeners.set_token(token)

    @property
    def has_visitors(self) -> bool:
        """Whether someone has connected who is not a client yet, or is giving a command."""
        return self.listeners.upgrading or self.control.busy
