"""The refusals that more than one handler makes. Clients match on their words."""

from senpid.protocol.errors import INVALID_REQUEST, RpcError


def refusal(message: str) -> RpcError:
    return RpcError(INVALID_REQUEST, message)


def invalid(problem: object) -> RpcError:
    return refusal(f"Invalid request: {problem}")


def unsupported(what: str) -> RpcError:
    return invalid(f"the built-in app-server cannot honour {what}")


def not_stored(thread_id: str) -> RpcError:
    return refusal(f"no rollout found for thread id {thread_id}")


def not_found(thread_id: str) -> RpcError:
    return refusal(f"thread not found: {thread_id}")


def bad_cursor(cursor: str) -> RpcError:
    return refusal(f"invalid cursor: {cursor}")
