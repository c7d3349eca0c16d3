"""Starting, steering and interrupting turns."""

import functools

from msgspec.structs import replace

from senpid.protocol.errors import INVALID_REQUEST, RpcError
from senpid.protocol.types import Json
from senpid.server import injected, params, review, settings
from senpid.server.connection import Call, Outcome
from senpid.server.engines import SettingsChange
from senpid.server.errors import not_found, refusal, unsupported
from senpid.server.loaded import Threads
from senpid.server.thread import Thread
from senpid.server.turn import user_message


class TurnMethods:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def start(self, call: Call, request: params.TurnStart) -> Outcome:
        """During a turn this steers it, as in Codex."""
        if request.tool_output is not None:
            raise unsupported("`toolOutput`")
        _check_no_context(request)

        def begin(thread: Thread) -> Json:
            wanted = self._with_known_model(call, thread, request)
            changed = settings.for_turn(settings.leaving_model(thread.settings, wanted.model, thread.models), wanted)
            changed = self._threads.engines.accept(SettingsChange(call, wanted, thread.settings, changed))
            message = user_message(request.input, request.client_user_message_id) if request.input else None
            if turn := thread.turn:
                thread.change(changed)
                if message:
                    turn.steer(message)
            else:
                turn = thread.start_turn(
                    lambda engine, host: engine.run_turn(host, request.input, request.output_schema), changed, message
                )
            call.afterwards(thread.outbox.flush)
            return {"turn": turn.as_accepted()}

        return self._threads.when_free(
            request.thread_id, lambda turn: turn.kind == "regular" and not turn.stopping, begin
        )

    def _with_known_model(self, call: Call, thread: Thread, request: params.TurnStart) -> params.TurnStart:
        """For a title, codex-acp asks for a small model of OpenAI's, in a throwaway thread beside the person's.

        That turn gets the model of the person's thread, which has seen the same text already.
        """
        is_chore = not thread.record.key and request.output_schema is not None
        if not is_chore or request.model in (None, thread.settings.model) or thread.models.knows(request.model):
            return request
        beside = [each for each in self._threads.loaded.values() if each.record.key and call.client in each.subscribers]
        latest = max(beside, key=lambda each: each.record.updated, default=None)
        return replace(request, model=latest.settings.model) if latest else request

    def steer(self, call: Call, request: params.TurnSteer) -> Json:
        _check_no_context(request)
        turn = self._threads.get(request.thread_id).turn
        if not request.expected_turn_id:
            raise refusal("expectedTurnId must not be empty")
        if turn is None or turn.stopping:
            raise refusal("no active turn to steer")
        if turn.id != request.expected_turn_id:
            raise refusal(f"expected active turn id `{request.expected_turn_id}` but found `{turn.id}`")
        if turn.kind in ("compact", "review"):
            # With this data, Codex's terminal UI keeps the message for the next turn.
            message, cause = f"cannot steer a {turn.kind} turn", {"activeTurnNotSteerable": {"turnKind": turn.kind}}
            raise RpcError(INVALID_REQUEST, message, {"message": message, "codexErrorInfo": cause})
        if not request.input:
            raise refusal("input must not be empty")
        turn.steer(user_message(request.input, request.client_user_message_id))
        return {"turnId": turn.id}

    def interrupt(self, call: Call, request: params.TurnInterrupt) -> None:
        """The reply waits until the turn has stopped. An empty `turnId` means whichever is running."""
        turn = self._threads.get(request.thread_id).turn
        if turn is None:
            raise refusal("no active turn to interrupt")
        if request.turn_id not in (turn.id, ""):
            raise refusal(f"expected active turn id {request.turn_id} but found {turn.id}")
        turn.interrupt(lambda: call.reply({}))

    def compact(self, call: Call, request: params.OfThread) -> Outcome:
        """As in Codex, this takes the place of a running turn."""

        def begin(thread: Thread) -> Json:
            thread.start_turn(lambda engine, host: engine.compact(host), thread.settings, kind="compact")
            call.afterwards(thread.outbox.flush)
            return {}

        if running := self._threads.get(request.thread_id).turn:
            running.interrupt()
        return self._threads.when_free(request.thread_id, lambda _: False, begin)

    def review(self, call: Call, request: params.ReviewStart) -> Outcome:
        label, prompt = review.describe(request.target)

        def begin(thread: Thread) -> Json:
            work = functools.partial(review.run, thread.session, label, prompt)
            turn = thread.start_turn(work, thread.settings, kind="review")
            call.afterwards(thread.outbox.flush)
            return {"turn": turn.as_accepted(), "reviewThreadId": thread.id}

        return self._threads.when_free(request.thread_id, lambda _: False, begin)

    def prepare_plan(self, call: Call, request: params.ApprovedPlan) -> Json:
        """The first message of a new thread that is to carry out another's plan."""
        self._threads.get(request.thread_id)
        return {"prompt": f"Carry out this plan, which I have approved:\n\n{request.markdown}"}

    async def inject(self, call: Call, request: params.InjectItems) -> Json:
        thread = self._threads.get(request.thread_id)
        if entries := injected.entries_of(request.items):
            engine = await thread.engine()
            if thread.closing:
                raise not_found(thread.id)
            thread.add_context(engine, entries)
            thread.outbox.commit()
        return {}


def _check_no_context(request: params.TurnStart | params.TurnSteer) -> None:
    if request.additional_context:
        raise unsupported("`additionalContext`: put it in `input`")
