"""Where Codex disagrees with itself from run to run. `python -m tests.parity --races N` measures that.

These rules give Codex's frames the order that they usually have. They are never applied to the
built-in server, which has to send that order every time.
"""

from tests.parity.normalise import kind_of
from tests.parity.stage import Step

# These requests hand their work to another task, so the reply can come anywhere among that work's
# notifications. It usually comes first, or straight after the frames that are named here.
LOOSE_REPLIES = {
    "reply turn/start": ("thread/settings/updated", "warning"),
    "reply turn/steer": (),
    "reply thread/compact/start": (),
    "reply thread/settings/update": (),
    "reply fuzzyFileSearch/sessionStart": (),
    "reply fuzzyFileSearch/sessionUpdate": (),
}
# Pairs of frames that Codex sends in either order when they are next to each other, usual order first.
RACES = frozenset(
    {
        ("item/completed commandExecution declined", "thread/status/changed active"),
        ("fuzzyFileSearch/sessionUpdated", "fuzzyFileSearch/sessionCompleted"),
    }
)
# Frames that Codex sometimes sends twice in a row.
STUTTERS = frozenset({"thread/status/changed notLoaded"})


def settle(steps):
    return [Step(step.title, {role: _settled(got) for role, got in step.received.items()}) for step in steps]


def _settled(frames):
    settled = _in_usual_order(frame for frame in frames if kind_of(frame) not in LOOSE_REPLIES)
    for reply in (frame for frame in frames if kind_of(frame) in LOOSE_REPLIES):
        earlier = (*LOOSE_REPLIES, *LOOSE_REPLIES[kind_of(reply)])
        at = next((at for at, frame in enumerate(settled) if kind_of(frame) not in earlier), len(settled))
        settled.insert(at, reply)
    return settled


def _in_usual_order(frames):
    settled = []
    for frame in frames:
        kind, at = kind_of(frame), len(settled)
        if kind in STUTTERS and settled and settled[-1].get("params") == frame["params"]:
            continue
        while at and (kind, kind_of(settled[at - 1])) in RACES:
            at -= 1
        settled.insert(at, frame)
    return settled
