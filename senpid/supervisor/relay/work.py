"""Whether the backend may be stopped without anyone losing anything and, if not, why."""

from collections import Counter

from senpid.protocol.envelope import Json
from senpid.relay.fields import rows
from senpid.supervisor.relay.hub import Hub
from senpid.supervisor.relay.threads import Thread

_WAITS = {"waitingOnApproval": "an approval", "waitingOnUserInput": "an answer"}


def busy_threads(hub: Hub) -> list[Thread]:
    """Those with a turn that is about to start, running, or over but not yet delivered."""
    now = hub.outside.now()
    undelivered = {turn.thread_id for session in hub.sessions for turn in session.turns if turn.announced}
    return [
        thread for thread in hub.book if thread.active or thread.turn_expected_until > now or thread.id in undelivered
    ]


def requests_in_flight(hub: Hub) -> int:
    """Clients' requests, and the relay's own about a thread."""
    calls = sum(len(session.upstream.calls) for session in (*hub.sessions, *hub.departed) if session.upstream)
    return calls + sum(thread.chores for thread in hub.book)


def only_polls_in_flight(hub: Hub) -> bool:
    calls = [call for session in hub.sessions if session.upstream for call in session.upstream.calls.values()]
    return bool(calls) and all(call.is_poll for call in calls) and len(awake_because(hub)) == 1


def awake_because(hub: Hub) -> list[str]:
    """Empty when the backend may sleep. Clients that are only connected are no reason."""
    if hub.monitor is None:
        return []
    busy = busy_threads(hub)
    counts: Counter[tuple[str, str]] = Counter()
    counts["turn", "running"] = len(busy)
    counts["approval", "open"] = sum(thread.waits_for_person for thread in busy)
    counts["request", "in flight"] = requests_in_flight(hub)
    for thread in hub.book:
        counts["goal", "active"] += thread.goal_active
        counts["background terminal", "running"] += thread.terminals or 0
        counts["ephemeral thread", "in use"] += (
            thread.ephemeral and not thread.fault and bool(hub.subscribers(thread.id))
        )
    for session in hub.sessions:
        counts.update((label, "open") for label in session.holds.labels())
    reasons = [f"{count} {_plural(noun, count)} {state}" for (noun, state), count in counts.items() if count]
    return [*reasons, "remote control is on"] if hub.remote_control else reasons


def describe(thread: Thread) -> Json:
    """For `status`. It names the kind of an open approval, never its text, which can hold secrets."""
    waits = [_WAITS.get(str(flag), "a person") for flag in rows(thread.status, "activeFlags")]
    return {"id": thread.id, "cwd": thread.cwd or None, "waiting_for": waits[0] if waits else None}


def _plural(noun: str, count: int) -> str:
    return noun if count == 1 else noun + ("es" if noun.endswith(("ch", "ss")) else "s")
