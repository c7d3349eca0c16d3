"""What clients have set in the backend's process alone: settings, and a login that is not stored."""

from senpid.protocol.types import Json
from senpid.relay.fields import table, text
from senpid.relay.state import Volatile

LOGIN, LOGOUT = "account/login/start", "account/logout"
TOKEN_REFRESH = "account/chatgptAuthTokens/refresh"
# These can be made twice without harm.
_SETTINGS = frozenset({"skills/extraRoots/set", "experimentalFeature/enablement/set", "environment/add"})
METHODS = _SETTINGS | {LOGIN, LOGOUT}
_MAX_SETTINGS = 64
_NEEDS_A_PERSON = ("chatgpt", "chatgptDeviceCode")


def learn(volatile: Volatile, method: str, params: Json) -> None:
    """From one of METHODS that has succeeded."""
    if method in _SETTINGS:
        key = " ".join([method, text(params, "environmentId"), *table(params, "enablement")])
        volatile.settings.pop(key, None)
        volatile.settings[key] = (method, params)
        if len(volatile.settings) > _MAX_SETTINGS:
            del volatile.settings[next(iter(volatile.settings))]
    elif method == LOGOUT:
        volatile.login, volatile.unrepeatable_login = None, False
    elif params.get("type") not in _NEEDS_A_PERSON:
        is_in_memory = volatile.logins_in_memory or params.get("type") == "chatgptAuthTokens"
        volatile.login, volatile.unrepeatable_login = params if is_in_memory else None, False


def login_completed(volatile: Volatile, params: Json) -> None:
    if params.get("success") and params.get("loginId"):  # only a login that needs a person has an id
        volatile.login, volatile.unrepeatable_login = None, volatile.logins_in_memory


def tokens_refreshed(volatile: Volatile, tokens: Json) -> None:
    if volatile.login and volatile.login.get("type") == "chatgptAuthTokens":
        volatile.login |= tokens


def to_repeat(volatile: Volatile) -> list[tuple[str, Json]]:
    # The read is answered after the login's notifications, which no client must hear.
    login = [(LOGIN, volatile.login), ("account/read", {})] if volatile.login else []
    return [*volatile.settings.values(), *login]
