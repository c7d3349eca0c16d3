"""What the comparison sees, and what no allowlist can hide."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.parity import harness, races
from tests.parity.allowlist import ALLOWLIST, Allowed, sift
from tests.parity.compare import Kind, compare
from tests.parity.normalise import Normaliser
from tests.parity.stage import Step
from tests.parity.targets import BUILTIN, DIRECT, RELAYED

EVERYTHING = [Allowed(".*", lambda _: True, lambda _: True, "turn", "the widest entry that can be written")]
FIRST, SECOND = (f"01900000-0000-7000-8000-00000000000{n}" for n in (1, 2))


def note(method, **params):
    return {"method": method, "params": params}


def reply(method, **result):
    return {"id": 1, "replyTo": method, "result": result}


def recording(*steps, folder="/a"):
    return Normaliser(folder).steps([Step("step", received) for received in steps])


def unhidden(expected, actual, entries=EVERYTHING):
    return {difference.kind for difference in sift(compare(recording(expected), recording(actual)), entries)[0]}


def test_the_widest_entry_does_hide_values():
    sides = {"alice": [note("a", x=1, y=[{"z": 1}])]}, {"alice": [note("a", x=2, y=[{"z": 2}], more=True)]}
    assert unhidden(*sides, entries=[]) == {Kind.VALUE}
    assert unhidden(*sides) == set()


@pytest.mark.parametrize(
    "actual",
    [
        {"alice": [note("a")], "carol": [note("a")]},
        {"alice": [], "carol": [note("a")]},
        {"alice": [], "carol": []},
        {"alice": [note("a"), note("a")], "carol": []},
        {"alice": [note("b")], "carol": []},
    ],
)
def test_no_entry_hides_who_got_a_frame(actual):
    assert unhidden({"alice": [note("a")], "carol": []}, actual) == {Kind.AUDIENCE}


def test_no_entry_hides_a_frame_about_the_wrong_thread():
    started = [note("thread/started", threadId=FIRST), note("thread/started", threadId=SECOND)]
    expected, actual = ({"alice": started, "bob": [note("a", threadId=thread)]} for thread in (FIRST, SECOND))
    assert unhidden(expected, actual) == {Kind.AUDIENCE}


def test_no_entry_hides_a_frame_that_comes_a_step_late():
    early, late = {"alice": [note("a")]}, {"alice": []}
    remaining, _ = sift(compare(recording(early, late), recording(late, early)), EVERYTHING)
    assert [difference.kind for difference in remaining] == [Kind.AUDIENCE] * 2


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3)), min_size=2, max_size=8), st.data())
def test_no_entry_hides_the_order_of_frames(frames, data):
    shuffled = data.draw(st.permutations(frames))
    assume(shuffled != frames)
    expected, actual = ({"alice": [note(method, n=n) for method, n in each]} for each in (frames, shuffled))
    assert Kind.FRAME_ORDER in unhidden(expected, actual)


json_values = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from("xy"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("kl"), inner, max_size=2),
    max_leaves=5,
)


@given(st.lists(json_values, min_size=2, max_size=5), st.data())
def test_no_entry_hides_the_order_of_an_array(elements, data):
    shuffled = data.draw(st.permutations(elements))
    assume(shuffled != elements)
    expected, actual = ({"alice": [reply("a", deep=[{"data": each}])]} for each in (elements, shuffled))
    assert unhidden(expected, actual) == {Kind.ARRAY_ORDER}


@pytest.mark.parametrize("extra", [[], [{"path": "c", "score": 0}]])
def test_other_differences_do_not_disguise_the_order_of_an_array(extra):
    expected = [{"path": "a", "score": 9}, {"path": "b", "score": 8}]
    actual = [{"path": "b", "score": 2}, *extra, {"path": "a", "score": 1}]
    assert unhidden(*({"alice": [reply("a", files=files)]} for files in (expected, actual))) == {Kind.ARRAY_ORDER}


def test_an_extra_element_that_is_allowed_excuses_nothing_beside_it():
    message = {"id": "m", "type": "agentMessage", "text": "yes"}
    declined = {"id": "c", "type": "commandExecution", "status": "declined"}

    def history(*items):
        return {"alice": [reply("thread/read", turns=[{"items": [*items]}])]}

    assert unhidden(history(message), history(message, declined), ALLOWLIST) == set()
    assert unhidden(history(message), history(message | {"text": "no"}, declined), ALLOWLIST) == {Kind.VALUE}
    assert unhidden(history(message, declined), history(message), ALLOWLIST) == {Kind.VALUE}


def test_an_entry_covers_only_its_own_values():
    expected, actual = ({"alice": [note("a", modelProvider=name)]} for name in ("mock", "other"))
    assert unhidden(expected, actual, ALLOWLIST) == {Kind.VALUE}


def test_ids_times_paths_and_the_size_of_deltas_make_no_difference():
    def run(folder, thread, now, *deltas):
        where = {"threadId": thread, "itemId": f"item{now}", "cwd": f"{folder}/p", "startedAt": now}
        return recording({"alice": [note("d", **where, delta=delta) for delta in deltas]}, folder=folder)

    expected = run("/a", FIRST, 1_700_000_000, "one ", "two")
    assert not [*compare(expected, run("/b", SECOND, 1_800_000_000, "one two"))]
    assert [*compare(expected, run("/b", SECOND, 1_800_000_000, "two", "one "))]
    assert [*compare(expected, run("/b", SECOND, 1_800_000_000_000, "one two"))], "seconds are not milliseconds"


def settled(*frames):
    return races.settle([Step("step", {"alice": [*frames]})])[0].received["alice"]


@pytest.mark.parametrize("at", range(5))
def test_a_loose_reply_is_settled_wherever_it_came(at):
    started, warning, *work = reply("turn/start"), note("warning"), note("a"), note("b"), note("warning")
    frames = [warning, *work]
    frames.insert(at, started)
    assert settled(*frames) == [warning, started, *work]


def test_only_the_listed_races_are_settled():
    updated, completed = (note(f"fuzzyFileSearch/session{word}") for word in ("Updated", "Completed"))
    other, named = note("other"), reply("thread/name/set")
    assert settled(completed, updated) == [updated, completed]
    for frames in ([completed, other, updated], [other, named], [named, other], [other, other]):
        assert settled(*frames) == frames


def differs(monkeypatch, target, codex_sends, target_sends):
    """Each letter is the one frame of one play."""
    plays = {DIRECT: iter(codex_sends), target: iter(target_sends)}

    def record(scenario, played, codex, mute=()):
        return harness.Recording(recording({"alice": [note(next(plays[played]))]}), 0)

    monkeypatch.setattr(harness, "record", record)
    monkeypatch.setattr(harness, "reference", lambda scenario, codex, mute: record(scenario, DIRECT, codex))
    return bool(harness.judge("turn", target, "codex", allowlist=()).differences)


@pytest.mark.parametrize("target", [BUILTIN, RELAYED])
def test_one_odd_run_of_plain_codex_does_not_count_and_one_of_senpid_does(monkeypatch, target):
    assert not differs(monkeypatch, target, "xa", "a")
    assert differs(monkeypatch, target, "aaa", "xaa")
