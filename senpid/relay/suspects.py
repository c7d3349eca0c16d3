"""Finding the one thread that crashes the backend, so that the others can go on.

A thread that was loading or working at two crashes in a row is a suspect. Suspects are brought back one at
a time, and each has a while to itself. One that is alone at a further crash is set aside: it no longer wakes by
itself, and its goal is paused. If none was alone, the latest to come back goes first in the next round.
"""

from senpid.relay import threads
from senpid.relay.actions import CrashExplained, Log
from senpid.relay.context import Context
from senpid.relay.state import Load, Thread
from senpid.relay.thread_states import Change

_SUSPECT_CRASHES = 2
_TRIAL_SECONDS = 10.0  # doubled at each crash that nobody was alone at
_STABLE_SECONDS = 60.0


def is_suspect(thread: Thread) -> bool:
    return thread.crashes >= _SUSPECT_CRASHES


def must_wait(context: Context, thread: Thread, *, by_itself: bool) -> bool:
    """Whether another suspect is on trial. A request waits for that one's load only, and not for its turn."""
    state = context.state
    other = state.threads.get(state.trial)
    if not is_suspect(thread) or other is None or other is thread or other.fault:
        return False
    if by_itself and other.starts_itself and not other.load:
        return True  # it was on trial at the last crash, so it goes first
    if context.now < state.trial_until and (other.load or (by_itself and threads.is_busy(context, other))):
        context.tick_at(state.trial_until)
        thread.due = state.trial_until
        return True
    return False


def begin_trial(context: Context, thread: Thread) -> None:
    if is_suspect(thread):
        doublings = min(thread.crashes - _SUSPECT_CRASHES, 8)
        context.state.trial, context.state.trial_until = thread.id, context.now + _TRIAL_SECONDS * 2**doublings
        progressed(context, thread)


def progressed(context: Context, thread: Thread) -> None:
    """Its load has begun or ended, or its turn is over."""
    if context.state.trial == thread.id:
        for other in filter(is_suspect, context.state.threads.values()):
            context.review(other)


def turn_ended(context: Context, thread: Thread) -> None:
    # A goal may get through a turn or two before it runs the same command again.
    if not thread.goal_active or context.now > context.state.started_at + _STABLE_SECONDS:
        thread.crashes = 0
    progressed(context, thread)


def judge(context: Context) -> list[Thread]:
    """At a crash, before anything is forgotten. Returns the thread to set aside, if there is one."""
    state = context.state
    loading = {task.thread_id for task in state.tasks.values() if isinstance(task, Load) and task.sent}
    involved = []
    for thread in state.threads.values():
        if thread.id in loading or thread.active or thread.starting or thread.turn_expected_until > context.now:
            if is_suspect(thread):
                involved.append(thread)
            thread.crashes += 1
        elif thread.loaded:
            thread.crashes = 0
    # A thread whose client keeps starting turns is at every crash too, so it is the last to be blamed.
    loaders = [thread for thread in involved if thread.id in loading]
    likely = loaders or [thread for thread in involved if thread.self_started] or involved
    return likely if len(likely) == 1 else []


def set_aside(context: Context, thread: Thread, reason: str) -> None:
    thread.move(Change.FAILED)
    thread.set_aside = True
    thread.fault = (
        f"senpid has set thread {thread.id} aside: it was loading or working at {thread.crashes} crashes in a row "
        f"({reason})"
    )
    context.actions += [Log(thread.fault), CrashExplained()]
