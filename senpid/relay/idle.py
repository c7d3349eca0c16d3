"""What a thread does when nobody asks anything of it: it is watched, falls asleep, wakes by itself, or expires.

`review` looks at one thread, acts if something is due, and otherwise says when to look again.
"""

from senpid.relay import (
    activity,
    connections,
    jobs,
    lifetime,
    loading,
    methods,
    monitor,
    open_turns,
    suspects,
    threads,
    work,
)
from senpid.relay.actions import BackendNeeded
from senpid.relay.backends import codex
from senpid.relay.context import Context
from senpid.relay.fields import rows
from senpid.relay.state import NOT_LOADED, Doze, Load, Phase, Survey, Thread
from senpid.relay.thread_states import Change, ThreadState

_RECHECK_SECONDS = 60.0  # nothing announces the end of a background terminal
_HEAD_START_SECONDS = 1.0  # for the requests that woke the backend


def review(context: Context, thread: Thread) -> None:
    _review(context, thread)
    if context.state.watchers and thread.id in context.state.threads:
        activity.show(context, thread)


def _review(context: Context, thread: Thread) -> None:
    if thread.waiting and thread.state is not ThreadState.LIVE:  # for its load, or for another suspect's
        return
    thread.due = None
    if thread.load or thread.checking:
        return
    if thread.state is not ThreadState.LIVE:
        _review_sleeper(context, thread)
    elif context.state.phase is Phase.SERVING:
        jobs.conclude(context, thread)
        if not threads.is_busy(context, thread) and jobs.is_due(context, thread):
            if context.state.monitor in thread.attached:
                jobs.start_turn(context, thread)
            else:
                monitor.watch(context, thread)
        if not thread.checking:
            _keep_watched(context, thread)
            _review_live(context, thread)


def _is_due(context: Context, thread: Thread, moment: float) -> bool:
    if moment > context.now:
        thread.due = min(moment, thread.due or moment)
        context.tick_at(moment)
    return moment <= context.now


def _keep_watched(context: Context, thread: Thread) -> None:
    """The monitor subscribes to a job, or to a working thread that no client does, and only for that long."""
    state, is_known = context.state, thread.attached and thread.verified
    if state.monitor in thread.attached:
        has_work = threads.is_busy(context, thread) or thread.goal_active or thread.waiting
        is_job = thread.job or thread.expects_job
        if not has_work or (len(thread.attached) > 1 and not is_job):
            threads.detach(context, context.monitor, thread)
            thread.watched_turn, thread.expects_job = -1 if thread.verified else thread.watched_turn, False
    elif thread.active and not (thread.ephemeral or is_known) and thread.watched_turn != thread.turns_begun:
        monitor.watch(context, thread)


def _review_live(context: Context, thread: Thread) -> None:
    timeout = context.state.policy.thread_idle_seconds
    if thread.active:
        return
    if threads.is_busy(context, thread):
        moments = (thread.turn_expected_until, thread.used_at + threads.DELIVERY_SECONDS)
        if later := [moment for moment in moments if moment > context.now]:
            _is_due(context, thread, min(later))
    elif not thread.announced:  # unloaded, and neither closed nor loaded again
        if _is_due(context, thread, thread.used_at + _RECHECK_SECONDS):
            lifetime.forget(context, thread)
    elif thread.attached and timeout is not None and _is_due(context, thread, thread.used_at + timeout):
        if _may_sleep(context, thread, terminals_matter=False):
            thread.checking = True
            context.begin(Doze(thread.id))
        else:
            _look_again(context, thread)


def _look_again(context: Context, thread: Thread) -> None:
    timeout = context.state.policy.thread_idle_seconds or _RECHECK_SECONDS
    _is_due(context, thread, context.now + min(max(timeout, 0.25), _RECHECK_SECONDS))


def _may_sleep(context: Context, thread: Thread, *, terminals_matter: bool) -> bool:
    state, family = context.state, threads.family(context.state, thread)
    held = {operation.thread_id for client in state.clients.values() for operation in client.operations}
    timeout = state.policy.thread_idle_seconds
    for member in family:
        reasons = {each.noun for each in work.of_thread(context, member)} - {"background terminal"}
        if reasons or member.load or member.requests or member.waiting or member.id in held:
            return False
        if member.state is ThreadState.LIVE and (timeout is None or context.now < member.used_at + timeout):
            return False
        if member.state is ThreadState.LIVE and (not member.verified or (terminals_matter and member.terminals != 0)):
            return False
    return True


def count_terminals(context: Context, task: Survey | Doze, candidates: list[Thread]) -> None:
    for thread in candidates:
        if thread.terminals != 0 and thread.loaded and not (thread.active or thread.load):
            task.turns_ended[thread.id] = thread.turns_ended
            connections.ask(context, task, methods.TERMINALS, {"threadId": thread.id}, thread.id)


def note_terminals(context: Context, task: Survey | Doze) -> None:
    for thread_id, turns_ended in task.turns_ended.items():
        thread, error = context.state.threads.get(thread_id), task.errors.get(thread_id)
        if thread is None or thread.active or thread.turns_ended != turns_ended:
            continue
        if error is None or connections.is_unsupported(error) or error.startswith("thread not found"):
            thread.terminals = len(rows(task.results, thread_id, "data"))
        else:
            thread.terminals = thread.terminals or 1  # not known, so it stays awake
        if not thread.terminals:
            for connection_id in thread.attached:
                open_turns.forget_ended(context.state.connections[connection_id], thread_id)


def doze(context: Context, task: Doze) -> None:
    """Put a thread and its sub-agents to sleep, unless they have background terminals."""
    thread = context.state.threads.get(task.thread_id)
    if thread is None:
        return
    task.step += 1
    if task.step == 1:
        count_terminals(context, task, threads.family(context.state, thread))
    if task.waiting:
        return
    note_terminals(context, task)
    thread.checking = False
    if thread.state is not ThreadState.LIVE or context.state.phase is not Phase.SERVING:
        context.review(thread)
    elif _may_sleep(context, thread, terminals_matter=True):
        for member in threads.family(context.state, thread):
            if member.state is ThreadState.LIVE:
                member.move(Change.IDLE)
                member.pretended = member.announced
                threads.detach_all(context, member)
                context.review(member)
    else:
        _look_again(context, thread)


def wakes_by_itself(thread: Thread) -> bool:
    is_job_due = bool(thread.job and thread.job.next_input and not thread.job.resume_at)
    has_work = thread.starts_itself or thread.active or is_job_due
    return has_work and not thread.fault and thread.state is not ThreadState.LIVE


def _review_sleeper(context: Context, thread: Thread) -> None:
    state = context.state
    if thread.fault:
        jobs.give_up(context, thread)
    if thread.set_aside or (thread.cut and not thread.loaded):  # the next backend says how that turn ended
        return
    if jobs.is_due(context, thread) and state.phase is Phase.DOWN:
        context.actions.append(BackendNeeded())
    family = threads.family(state, thread)
    is_needed = (
        thread.announced and not thread.fault and any(each.loaded and threads.is_busy(context, each) for each in family)
    )
    if is_needed or wakes_by_itself(thread):
        if state.phase is not Phase.SERVING or suspects.must_wait(context, thread, by_itself=True):
            return
        is_first = any(isinstance(task, Load) and task.asker for task in state.tasks.values())
        if is_first and not _is_due(context, thread, state.started_at + _HEAD_START_SECONDS):
            return
        if not any(member.load for member in family):
            sleepers = (each for each in family if each.state is not ThreadState.LIVE and not each.fault)
            loading.wake(context, next(sleepers))
    elif thread.job and thread.job.next_input:
        return
    elif not thread.subscribers and thread.state is not ThreadState.FALLING_ASLEEP:
        # A backend that had never stopped would unload it now. A count of crashes is worth keeping for a while.
        delay = state.unload_seconds if thread.announced else _RECHECK_SECONDS * bool(thread.crashes)
        if _is_due(context, thread, thread.used_at + delay):
            _expire(context, thread)


def _expire(context: Context, thread: Thread) -> None:
    if thread.announced and not thread.loaded:
        context.broadcast(methods.STATUS, {"threadId": thread.id, "status": NOT_LOADED})
        context.broadcast(methods.CLOSED, {"threadId": thread.id})
    elif thread.loaded:  # faulty, and still in the backend. It stays on the books until that has closed it.
        return
    lifetime.forget(context, thread)
    codex.discard_if_blank(context, thread)
