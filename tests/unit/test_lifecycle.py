import itertools

import pytest

from senpid.supervisor.lifecycle import STABLE_SECONDS, TABLE, Action, Event, Lifecycle, State


def lose(lifecycle, now):
    lifecycle.handle(Event.LOST, now)
    return lifecycle.handle(lifecycle.departure, now)


@pytest.mark.parametrize(("state", "event"), list(itertools.product(State, Event)))
def test_no_event_lets_two_backends_overlap_or_one_be_forgotten(state, event):
    alive = {State.STARTING, State.RUNNING, State.UNRESPONSIVE}
    lifecycle = Lifecycle()
    lifecycle.state = state
    action = lifecycle.handle(event, 0)
    assert (action is None) == (lifecycle.state is state)
    assert (action is Action.SPAWN) == (state not in alive and lifecycle.state in alive)
    assert not (state is State.STOPPING and action is Action.SPAWN)
    if state in alive and lifecycle.state not in alive:
        assert lifecycle.state is State.STOPPING and action in (Action.KILL, Action.TERMINATE)


def test_shutdown_can_begin_in_every_state():
    assert {state for state in State if Event.RETIRE not in TABLE[state]} == {State.SLEEPING, State.STOPPING}


def test_the_first_restart_is_immediate_and_later_ones_back_off_until_it_fails():
    lifecycle, delays = Lifecycle(), []
    lifecycle.handle(Event.DEMAND, 0)
    while lose(lifecycle, 0) is Action.DELAY:
        delays.append(lifecycle.retry_delay)
        lifecycle.handle(Event.DELAY_OVER, 0)
    assert (delays, lifecycle.state, lifecycle.restarts) == ([0, 0.25, 0.5, 1], State.FAILED, 4)
    assert lifecycle.handle(Event.DEMAND, 0) is Action.SPAWN
    assert lose(lifecycle, 0) is Action.REFUSE_WAITING


@pytest.mark.parametrize(("uptime", "delay"), [(STABLE_SECONDS - 1, 0.25), (STABLE_SECONDS, 0)])
def test_only_a_stable_run_resets_the_backoff(uptime, delay):
    lifecycle = Lifecycle()
    lifecycle.handle(Event.DEMAND, 0)
    lose(lifecycle, 0)
    lifecycle.handle(Event.DELAY_OVER, 0)
    lifecycle.handle(Event.READY, 100)
    lose(lifecycle, 100 + uptime)
    assert lifecycle.retry_delay == delay
