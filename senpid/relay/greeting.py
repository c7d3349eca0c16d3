"""What the backend says to a new client, so that the relay can say it while the backend sleeps."""

import re

from senpid import __version__
from senpid.protocol.types import Json
from senpid.relay import methods, operations
from senpid.relay.fields import dig, rows, table, text
from senpid.relay.state import Client, Greeting

# Codex takes its name from its first client, unless that is this one.
NEUTRAL_CLIENT = {"name": "codex_app_server_daemon", "version": __version__}
MUTED = "optOutNotificationMethods"
_MAX_NOTIFICATIONS = 32
_CLIENT_SUFFIX = re.compile(r"(\) [^()]+) \([^()]*; [^()]*\)$")
# The relay must hear these, so it mutes them itself instead of letting the backend do it.
_NEEDED = {
    *methods.TURN_PROGRESS,
    *methods.REMOVED,
    *operations.ENDED_BY,
    *(methods.RESOLVED, methods.SETTINGS_UPDATED, methods.STATUS),
}


def take_over_muting(client: Client, hello: Json) -> Json:
    """The `initialize` params to send to the backend."""
    muted = rows(hello, "capabilities", MUTED)
    if not all(isinstance(method, str) for method in muted):
        return hello
    client.muted = frozenset(muted)
    if client.muted.isdisjoint(_NEEDED):
        return hello
    rest = [method for method in muted if method not in _NEEDED]
    return hello | {"capabilities": table(hello, "capabilities") | {MUTED: rest}}


def meet(greeting: Greeting, hello: Json) -> None:
    client = table(hello, "clientInfo")
    if greeting.first_client is None and client.get("name") != NEUTRAL_CLIENT["name"]:
        greeting.first_client = client


def hear(greeting: Greeting, method: str, params: str) -> None:
    if method == "remoteControl/status/changed":  # only the latest is true
        greeting.notifications = [told for told in greeting.notifications if told[0] != method]
    if len(greeting.notifications) < _MAX_NOTIFICATIONS and (method, params) not in greeting.notifications:
        greeting.notifications.append((method, params))


def is_news(client: Client, method: str, params: str) -> bool:
    """Note that a client is being told this, and say whether it is the first time."""
    told = method + params
    if told in client.greeted_with:
        return False
    if len(client.greeted_with) < 2 * _MAX_NOTIFICATIONS:
        client.greeted_with.add(told)
    return True


def backend_version(greeting: Greeting) -> str | None:
    agent = text(greeting.reply, "userAgent")
    found = re.search(r"\) senpid/(\S+)", agent) or re.search(r"/(\S+)", agent)
    return found[1] if found else None


def reply_to(greeting: Greeting, hello: Json) -> Json | None:
    """The backend's reply to this `initialize`; None unless that is certain."""
    name, version = dig(hello, "clientInfo", "name"), dig(hello, "clientInfo", "version")
    plain = all(isinstance(word, str) and re.fullmatch(r"[ -~]+", word) for word in (name, version))
    if greeting.reply is None or not plain or not _has_plain_capabilities(hello):
        return None
    meet(greeting, hello)
    if not greeting.names_clients or name == NEUTRAL_CLIENT["name"] or greeting.first_client is None:
        return greeting.reply
    _, slash, rest = _CLIENT_SUFFIX.sub(r"\1", text(greeting.reply, "userAgent")).partition("/")
    return greeting.reply | {"userAgent": f"{greeting.first_client.get('name')}{slash}{rest} ({name}; {version})"}


def _has_plain_capabilities(hello: Json) -> bool:
    capabilities = hello.get("capabilities") or {}
    muted = dig(capabilities, MUTED) or []
    return (
        isinstance(capabilities, dict)
        and isinstance(capabilities.get("experimentalApi", False), bool)
        and isinstance(muted, list)
        and all(isinstance(method, str) for method in muted)
    )
