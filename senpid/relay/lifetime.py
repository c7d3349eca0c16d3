"""The end of the relay's entry for a thread."""

from senpid.relay import activity, approvals, jobs, threads
from senpid.relay.context import Context
from senpid.relay.state import NOT_LOADED, Thread


def forget(context: Context, thread: Thread) -> None:
    jobs.cancel(context, thread)
    approvals.settle_all(context, thread.id)
    thread.status, thread.starts_itself, thread.goal_active = NOT_LOADED, False, False
    thread.ended_turns.append(thread.turn_id)
    if thread.ending_is_due:
        activity.publish_ending(context, thread)
    if context.state.watchers:
        activity.show(context, thread)
    activity.remember(context, thread)
    threads.remove(context, thread)
