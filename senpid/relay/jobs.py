"""A turn's ending, and what it means for a detached job.

Nobody is there to start a job again, so the relay does, once for each kind of trouble: after a crash or a hang
has cut its turn, and after a usage limit whose reset time is known. The new turn is a new request, which tells
the model what happened. Any other ending ends the job, and so do an interrupt, a stop and a newer turn.
"""

from senpid.protocol.types import Json
from senpid.relay import activity, approvals, connections, threads
from senpid.relay.backends import codex
from senpid.relay.context import Context
from senpid.relay.fields import dig, rows, text
from senpid.relay.state import Job, JobTurn, OutcomeCheck, Request, Thread

MAX_WAIT_SECONDS = 6 * 3600
_CLOCK_CHECK_SECONDS = 60.0  # timers stand still while the machine is suspended, and the reset time does not
_AFTER_CRASH = (
    "Your previous turn was cut off, because {reason}. {commands} Check the state of the work before you repeat "
    "anything, and then go on with the task."
)
_AFTER_LIMIT = "Your previous turn stopped at a usage limit, which has now been reset. Go on with the task."


def turn_requested(context: Context, thread: Thread, request: Request) -> None:
    """As a client's request that starts a turn leaves, since the turn can be over before its reply is read."""
    if not thread.active:  # or else it only steers the running one
        cancel(context, thread)
        thread.job = Job("", request.params.get("outputSchema")) if request.is_job else None


def turn_answered(context: Context, thread: Thread, turn_id: str) -> None:
    """`turn_id` is empty if a `turn/start` has failed, or will never be answered."""
    if thread.job and not thread.job.turn_id:
        thread.job.turn_id = turn_id
        thread.job = thread.job if turn_id else None
    if turn_id:
        activity.turn_began(context, thread, turn_id)


def cancel(context: Context, thread: Thread, status: str = "interrupted") -> bool:
    """The job starts no further turn. True if it was waiting to."""
    job = thread.job
    if job is None:
        return False
    was_waiting = bool(job.next_input)
    job.crashed = job.limited = True
    job.next_input, job.resume_at = "", None
    if was_waiting and thread.ending:
        thread.ending |= {"status": status}
        activity.publish_ending(context, thread)
        context.review(thread)
    return was_waiting


def give_up(context: Context, thread: Thread) -> None:
    """Neither its job nor its goal can go on."""
    if not cancel(context, thread, "failed") and thread.ending_is_due:
        activity.publish_ending(context, thread)


def turn_ended(context: Context, thread: Thread, turn: Json, *, cut: list[str] | None = None) -> None:
    """`cut` is given if a crash ended it, and holds the commands that were running."""
    if not activity.turn_ended(context, thread, turn):
        return
    approvals.settle_all(context, thread.id, text(turn, "id"))
    job, status = thread.job, text(turn, "status")
    if status == "interrupted" and text(turn, "id") == thread.turn_id:
        thread.interrupted, thread.turn_expected_until = True, 0.0
    goes_on = not thread.set_aside and (thread.goal_active or (cut is not None and thread.starts_itself))
    if (
        job
        and job.turn_id in ("", turn.get("id"))
        and status == "failed"
        and not (goes_on or thread.set_aside or context.state.refusal)
    ):
        if cut is not None and not job.crashed:
            running = f"These commands were running, and may have partly run: {'; '.join(cut)}."
            commands = running if cut else "A command that you had asked for may have partly run."
            job.crashed, job.next_input = True, _AFTER_CRASH.format(reason=context.state.cut_reason, commands=commands)
            return
        resets_at = _reset_time(context, turn)
        if resets_at and not job.limited and resets_at - context.wall <= MAX_WAIT_SECONDS:
            job.limited, job.next_input, job.resume_at = True, _AFTER_LIMIT, resets_at
            activity.publish(context, "waiting", thread, turn=text(turn, "id"), until=resets_at)
            return
    if goes_on and (status == "completed" or cut is not None):
        thread.ending_is_due = True  # once the goal has ended too
    else:
        activity.publish_ending(context, thread)


def _reset_time(context: Context, turn: Json) -> float | None:
    if dig(turn, "error", "codexErrorInfo") != "usageLimitExceeded":
        return None
    stated = dig(turn, "error", "resetsAt")
    if isinstance(stated, int | float):
        return float(stated)
    if context.state.limit_resets_at > context.wall:
        return context.state.limit_resets_at
    return codex.reset_time_in(text(turn, "error", "message"), context.wall)


def is_due(context: Context, thread: Thread) -> bool:
    """Whether its next turn should start now. If that is for later, the thread is looked at again then."""
    job = thread.job
    if job is None or not job.next_input or context.state.refusal:
        return False
    if job.resume_at and job.resume_at > context.wall:
        thread.due = context.now + min(job.resume_at - context.wall, _CLOCK_CHECK_SECONDS)
        context.tick_at(thread.due)
        return False
    job.resume_at = None
    return True


def start_turn(context: Context, thread: Thread) -> None:
    assert thread.job
    job, task = thread.job, context.begin(JobTurn(thread.id))
    params: Json = {"threadId": thread.id, "input": [{"type": "text", "text": job.next_input}]}
    job.next_input, job.turn_id, thread.turn_expected_until = "", "", context.now + connections.QUICK_SECONDS
    schema = {} if job.output_schema is None else {"outputSchema": job.output_schema}
    connections.ask(context, task, "turn/start", params | schema)


def turn_started(context: Context, task: JobTurn) -> None:
    if (thread := context.state.threads.get(task.thread_id)) is None:
        return
    if turn_id := text(task.results, "turn/start", "turn", "id"):
        turn_answered(context, thread, turn_id)
    else:
        thread.turn_expected_until = 0.0
        activity.publish_ending(context, thread)
    context.review(thread)


def conclude(context: Context, thread: Thread) -> None:
    """For a live thread. Its turn can end in the moment between one subscriber and the next."""
    if threads.is_busy(context, thread):
        return
    if activity.has_open_turn(thread) and not thread.checking:
        thread.checking = True
        task = context.begin(OutcomeCheck(thread.id, thread.turn_id))
        latest = {"limit": 3, "sortDirection": "desc", "itemsView": "notLoaded"}
        connections.ask(context, task, "thread/turns/list", {"threadId": thread.id} | latest)
    elif thread.ending_is_due and not thread.goal_active:
        activity.publish_ending(context, thread)


def outcome_checked(context: Context, task: OutcomeCheck) -> None:
    if thread := context.state.threads.get(task.thread_id):
        thread.checking = False
        stored = rows(task.results, "thread/turns/list", "data")
        turn = next((turn for turn in stored if text(turn, "id") == task.turn_id), None)
        if turn and text(turn, "status") != "inProgress":
            turn_ended(context, thread, turn)
        elif not threads.is_busy(context, thread):
            thread.ended_turns.append(task.turn_id)  # it never began, or has left no trace
        context.review(thread)
