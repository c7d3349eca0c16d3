"""The handshake, and honest answers about what needs a Codex account."""

import os
import sys

from senpid import __version__
from senpid.agent.runtime import Agent
from senpid.protocol.types import Json
from senpid.server import params
from senpid.server.connection import Call, Clients, notify
from senpid.server.errors import refusal
from senpid.server.store.database import Database

# The Codex whose protocol this server speaks. Clients read it from userAgent to choose features.
PROTOCOL_VERSION = "0.173.0"
_PROBE = "codex_app_server_daemon"  # a manager's probe, which does not name the process


class AccountMethods:
    def __init__(self, clients: Clients, agent: Agent, database: Database) -> None:
        self.originator: str | None = None  # the first client's name, which names the process
        self._clients, self._agent, self._database = clients, agent, database

    def initialize(self, call: Call, request: params.Initialize) -> Json:
        client, info = call.client, request.client_info
        if client.name is not None:
            raise refusal("Already initialized")
        if not info.name.isprintable():
            raise refusal(f"Invalid clientInfo.name: {info.name!r}. Must be a valid HTTP header value.")
        capabilities = request.capabilities or params.Capabilities()
        client.initialize(
            info.name, capabilities.experimental_api, capabilities.opt_out_notification_methods or frozenset()
        )
        self._clients[client] = None
        if info.name != _PROBE:
            self.originator = self.originator or info.name
        call.afterwards(
            lambda: notify([client], "remoteControl/status/changed", self.remote_control_status(call, request))
        )
        system = os.uname()
        platform = f"{system.sysname} {system.release}; {system.machine}"
        return {
            "userAgent": f"{self.originator or 'senpid'}/{PROTOCOL_VERSION} ({platform}) "
            f"senpid/{__version__} ({info.name}; {info.version})",
            "codexHome": str(self._database.path.parent),
            "platformFamily": "unix",
            "platformOs": "macos" if sys.platform == "darwin" else sys.platform,
        }

    def read(self, call: Call, _: params.Params) -> Json:
        return {
            "account": {"type": "apiKey"} if self._agent.has_credential() else None,
            "requiresOpenaiAuth": False,
        }

    def rate_limits(self, call: Call, _: params.Params) -> Json:
        raise refusal("codex account authentication required to read rate limits")

    def usage(self, call: Call, _: params.Params) -> Json:
        raise refusal("codex account authentication required to read token usage")

    def remote_control_status(self, call: Call, _: params.Params) -> Json:
        return {
            "status": "disabled",
            "serverName": os.uname().nodename,
            "installationId": self._database.identity,
            "environmentId": None,
        }

    def remote_control_clients(self, call: Call, _: params.Params) -> Json:
        return {"data": [], "nextCursor": None}
