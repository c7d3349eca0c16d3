"""What the backend says to a new client, so that the relay can say it while the backend sleeps."""

import re

from senpid import __version__
from senpid.protocol.envelope import Json
from senpid.relay.fields import dig, table, text

# Codex takes its name from its first client, unless that is this one.
NEUTRAL_CLIENT = {"name": "codex_app_server_daemon", "version": __version__}
GREETING_NOTIFICATIONS = ("configWarning", "remoteControl/status/changed")
_CLIENT_SUFFIX = re.compile(r"(\) [^()]+) \([^()]*; [^()]*\)$")


class Greeting:
    def __init__(self) -> None:
        self.first_client: Json | None = None  # its name goes to each new backend first, as if none had stopped
        self.notifications: dict[tuple[str, bytes], None] = {}
        self.reply: Json | None = None
        self._names_clients = False

    def heard(self, reply: Json, *, names_clients: bool) -> None:
        self.reply = reply
        self._names_clients = names_clients

    def met(self, hello: Json) -> None:
        client = table(hello, "clientInfo")
        if self.first_client is None and client.get("name") != NEUTRAL_CLIENT["name"]:
            self.first_client = client

    @property
    def backend_version(self) -> str | None:
        agent = text(self.reply, "userAgent")
        found = re.search(r"\) senpid/(\S+)", agent) or re.search(r"/(\S+)", agent)
        return found[1] if found else None

    def reply_to(self, hello: Json) -> Json | None:
        """The backend's reply to this `initialize`; None unless that is certain."""
        name, version = dig(hello, "clientInfo", "name"), dig(hello, "clientInfo", "version")
        plain = all(isinstance(word, str) and re.fullmatch(r"[ -~]+", word) for word in (name, version))
        if self.reply is None or not plain or not _has_plain_capabilities(hello):
            return None
        self.met(hello)
        if not self._names_clients or name == NEUTRAL_CLIENT["name"] or self.first_client is None:
            return self.reply
        _, slash, rest = _CLIENT_SUFFIX.sub(r"\1", text(self.reply, "userAgent")).partition("/")
        return self.reply | {"userAgent": f"{self.first_client.get('name')}{slash}{rest} ({name}; {version})"}


def _has_plain_capabilities(hello: Json) -> bool:
    capabilities = hello.get("capabilities") or {}
    muted = dig(capabilities, "optOutNotificationMethods") or []
    return (
        isinstance(capabilities, dict)
        and isinstance(capabilities.get("experimentalApi", False), bool)
        and isinstance(muted, list)
        and all(isinstance(method, str) for method in muted)
    )
