"""What clients have set in the backend's process alone: settings, and a login that is not stored."""

from senpid.protocol.types import Json
from senpid.relay.fields import table, text
from senpid.relay.state import Memory

LOGIN, LOGOUT = "account/login/start", "account/logout"
TOKEN_REFRESH = "account/chatgptAuthTokens/refresh"
# These can be made twice without harm.
_SETTINGS = frozenset({"skills/extraRoots/set", "experimentalFeature/enablement/set", "environment/add"})
METHODS = _SETTINGS | {LOGIN, LOGOUT}
_MAX_SETTINGS = 64
_NEEDS_A_PERSON = ("chatgpt", "chatgptDeviceCode")


def learn(memory: Memory, method: str, params: Json) -> None:
    """From one of METHODS that has succeeded."""
    if method in _SETTINGS:
        key = " ".join([method, text(params, "environmentId"), *table(params, "enablement")])
        memory.settings.pop(key, None)
        memory.settings[key] = (method, params)
        if len(memory.settings) > _MAX_SETTINGS:
            del memory.settings[next(iter(memory.settings))]
    elif method == LOGOUT:
        memory.login, memory.unrepeatable_login = None, False
    elif params.get("type") not in _NEEDS_A_PERSON:
        is_in_memory = memory.logins_in_memory or params.get("type") == "chatgptAuthTokens"
        memory.login, memory.unrepeatable_login = params if is_in_memory else None, False


def login_completed(memory: Memory, params: Json) -> None:
    if params.get("success") and params.get("loginId"):  # only a login that needs a person has an id
        memory.login, memory.unrepeatable_login = None, memory.logins_in_memory


def tokens_refreshed(memory: Memory, tokens: Json) -> None:
    if memory.login and memory.login.get("type") == "chatgptAuthTokens":
        memory.login |= tokens


def to_repeat(memory: Memory) -> list[tuple[str, Json]]:
    # The read is answered after the login's notifications, which no client must hear.
    login = [(LOGIN, memory.login), ("account/read", {})] if memory.login else []
    return [*memory.settings.values(), *login]
