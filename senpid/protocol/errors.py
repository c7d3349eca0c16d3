"""Error frames, as exceptions."""

from typing import Any

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603
OVERLOADED = -32001


class RpcError(Exception):
    """An error that the peer sent, or that is to be sent to it."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    def to_wire(self) -> dict[str, Any]:
        wire = {"code": self.code, "message": self.message}
        return wire if self.data is None else wire | {"data": self.data}


class NoActiveTurn(RpcError):
    """There was no running turn to interrupt or steer."""


class NoSuchThread(RpcError):
    """No stored thread has this id."""


class ThreadNotLoaded(RpcError):
    """The thread must be resumed first."""


class NotInitialized(RpcError):
    """A request came before `initialize`."""


class AlreadyInitialized(RpcError):
    """`initialize` came twice."""


# Servers disagree on the codes and agree on these words.
_BY_PREFIX: dict[str, type[RpcError]] = {
    "no active turn": NoActiveTurn,
    "no rollout found for thread id": NoSuchThread,
    "thread not found": ThreadNotLoaded,
    "Not initialized": NotInitialized,
    "Already initialized": AlreadyInitialized,
}


def error_from_wire(wire: object) -> RpcError:
    """The most specific exception for the `error` member of a reply."""
    fields = wire if isinstance(wire, dict) else {"message": wire}
    code, message = fields.get("code"), str(fields.get("message"))
    kind = next((kind for prefix, kind in _BY_PREFIX.items() if message.startswith(prefix)), RpcError)
    return kind(code if isinstance(code, int) else INTERNAL_ERROR, message, fields.get("data"))
