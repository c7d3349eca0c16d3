"""Replacing a backend that has the wrong account, or lacks a variable that a thread needs.

If nothing is going on, that happens at once, and the request that showed it waits for the new backend.
Otherwise the supervisor does it at the next quiet moment.
"""

from senpid.protocol.errors import INVALID_REQUEST, RpcError
from senpid.relay import work
from senpid.relay.context import Context
from senpid.relay.state import Phase, Request, Survey

_MAX_LENT = 64


def try_now(context: Context, request: Request) -> bool:
    """True if the request must wait to see whether the backend goes. It does that once."""
    if request.renewal_tried:
        return False
    request.renewal_tried = context.changed = True
    if context.state.phase is Phase.SERVING:
        context.state.phase = Phase.SURVEYING
        context.begin(Survey(retire=True))
    return True


def lend(context: Context, variables: dict[str, str]) -> None:
    state = context.state
    state.lent = dict([*state.lent.items(), *variables.items()][-_MAX_LENT:])
    state.lacks_variables = context.changed = True


def old_account(context: Context) -> RpcError:
    in_the_way = ", ".join(work.summary(work.everything(context))) or "its last requests"
    return RpcError(
        INVALID_REQUEST,
        f"Codex's login has changed, and the backend still has the old one. It is replaced once this has ended: "
        f"{in_the_way}. To replace it at once, run {context.state.policy.reload_now}.",
    )
