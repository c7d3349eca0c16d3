"""Where Codex disagrees with itself from run to run. `python -m tests.parity --races N` measures that.

These rules give Codex's frames the order that they usually have. They are never applied to the
built-in server, which has to send that order every time.
"""

from tests.parity.normalise import kind_of
from tests.parity.stage import Step

# Pairs of frames that Codex sends in either order when they are next to each other, usual order first.
RACES = frozenset(
    {
        ("thread/settings/updated", "reply turn/start"),
        ("warning", "reply turn/start"),
        ("item/completed commandExecution declined", "thread/status/changed active"),
        ("fuzzyFileSearch/sessionUpdated", "fuzzyFileSearch/sessionCompleted"),
        # Not seen, but the same race as the first two: a reply against the first news of the work it set off.
        ("reply turn/start", "thread/status/changed active"),
        ("reply thread/compact/start", "thread/status/changed active"),
        ("reply thread/settings/update", "thread/settings/updated"),
    }
)
# Frames that Codex sometimes sends twice in a row.
STUTTERS = frozenset({"thread/status/changed notLoaded"})


def settle(steps):
    return [Step(step.title, {role: _settled(got) for role, got in step.received.items()}) for step in steps]


def _settled(frames):
    settled = []
    for frame in frames:
        kind, at = kind_of(frame), len(settled)
        if kind in STUTTERS and settled and settled[-1].get("params") == frame["params"]:
            continue
        while at and (kind, kind_of(settled[at - 1])) in RACES:
            at -= 1
        settled.insert(at, frame)
    return settled
