"""Starting, steering and interrupting turns."""

from collections.abc import Callable

from senpid.protocol.envelope import Json
from senpid.server import params, settings
from senpid.server.connection import Call, Outcome
from senpid.server.errors import refusal, unsupported
from senpid.server.thread import Thread
from senpid.server.turn import Turn, user_message


def _when_free(call: Call, thread_id: str, is_free: Callable[[Turn], bool], act: Callable[[Thread], Json]) -> Outcome:
    """Act now, or once the turn that is in the way has ended."""

    def in_the_way() -> Turn | None:
        turn = call.app.threads.get(thread_id).turn
        return turn if turn and not is_free(turn) else None

    async def later() -> Json:
        while turn := in_the_way():
            await turn.ended.wait()
        return act(call.app.threads.get(thread_id))

    return later() if in_the_way() else act(call.app.threads.get(thread_id))


def _check_no_context(request: params.TurnStart | params.TurnSteer) -> None:
    if request.additional_context:
        raise unsupported("`additionalContext`: put it in `input`")


def start(call: Call, request: params.TurnStart) -> Outcome:
    """During a turn this steers it, as in Codex."""
    if request.tool_output is not None:
        raise unsupported("`toolOutput`")
    _check_no_context(request)

    def begin(thread: Thread) -> Json:
        changed = settings.for_turn(thread.settings, request)
        message = user_message(request.input, request.client_user_message_id) if request.input else None
        if turn := thread.turn:
            thread.change(changed)
            if message:
                turn.steer(message)
        else:
            turn = thread.start_turn(
                lambda conversation, host: conversation.run_turn(host, request.input, request.output_schema),
                changed,
                message,
            )
        call.afterwards(thread.outbox.flush)
        return {"turn": turn.row._replace(started=None).to_wire()}

    return _when_free(call, request.thread_id, lambda turn: turn.steerable and not turn.stopping, begin)


def steer(call: Call, request: params.TurnSteer) -> Json:
    _check_no_context(request)
    turn = call.app.threads.get(request.thread_id).turn
    if not request.expected_turn_id:
        raise refusal("expectedTurnId must not be empty")
    if turn is None or turn.stopping:
        raise refusal("no active turn to steer")
    if turn.id != request.expected_turn_id:
        raise refusal(f"expected active turn id `{request.expected_turn_id}` but found `{turn.id}`")
    if not turn.steerable:
        raise refusal("cannot steer a compact turn")
    if not request.input:
        raise refusal("input must not be empty")
    turn.steer(user_message(request.input, request.client_user_message_id))
    return {"turnId": turn.id}


def interrupt(call: Call, request: params.TurnInterrupt) -> None:
    """The reply waits until the turn has stopped. An empty `turnId` means whichever is running."""
    turn = call.app.threads.get(request.thread_id).turn
    if turn is None:
        raise refusal("no active turn to interrupt")
    if request.turn_id not in (turn.id, ""):
        raise refusal(f"expected active turn id {request.turn_id} but found {turn.id}")
    turn.interrupt(lambda: call.reply({}))


def compact(call: Call, request: params.OfThread) -> Outcome:
    """As in Codex, this takes the place of a running turn."""

    def begin(thread: Thread) -> Json:
        thread.start_turn(lambda conversation, host: conversation.compact(host), thread.settings, steerable=False)
        call.afterwards(thread.outbox.flush)
        return {}

    if running := call.app.threads.get(request.thread_id).turn:
        running.interrupt()
    return _when_free(call, request.thread_id, lambda _: False, begin)
