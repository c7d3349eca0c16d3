"""Playing a scenario against Codex and against another target, and judging what differs."""

import asyncio
import functools
from dataclasses import dataclass

from tests.parity import races
from tests.parity.allowlist import ALLOWLIST, CODEX_ONLY, sift
from tests.parity.compare import compare
from tests.parity.normalise import Normaliser
from tests.parity.scenarios import SCENARIOS
from tests.parity.stage import play
from tests.parity.targets import BUILTIN, DIRECT, RELAYED, SLEEPING, serve

TARGETS = (RELAYED, SLEEPING, BUILTIN)
REPLAYS = 2  # of plain Codex, whose first run may have had a rare race


@dataclass
class Recording:
    steps: list
    sleeps: int

    @property
    def frames(self):
        return [frame for step in self.steps for frames in step.received.values() for frame in frames]


@dataclass
class Verdict:
    recording: Recording
    differences: list
    allowed: int = 0
    unused: tuple = ()

    @property
    def problems(self):
        return [*map(str, self.differences), *(f"unused allowlist entry: {entry.field}" for entry in self.unused)]


def record(scenario, target, codex, mute=(), settle=True):
    with serve(target, codex) as server:
        stage = asyncio.run(play(SCENARIOS[scenario], server, mute))
    steps = races.settle(stage.steps) if settle and target != BUILTIN else stage.steps
    return Recording(Normaliser(server.folder).steps(steps), stage.sleeps)


@functools.cache
def reference(scenario, codex, mute):
    return record(scenario, DIRECT, codex, mute)


def judge(scenario, target, codex, allowlist=ALLOWLIST):
    """What the target sent, in its one run, must be what some run of plain Codex sent."""
    mute = CODEX_ONLY if target == BUILTIN else ()
    actual = record(scenario, target, codex)
    verdict = _verdict_on(reference(scenario, codex, mute), actual, scenario, target, allowlist)
    for _ in range(REPLAYS):
        if verdict.differences:
            verdict = _verdict_on(record(scenario, DIRECT, codex, mute), actual, scenario, target, allowlist)
    return verdict


def _verdict_on(expected, actual, scenario, target, allowlist):
    differences = list(compare(expected.steps, actual.steps))
    if target != BUILTIN:
        return Verdict(actual, differences)
    remaining, used = sift(differences, allowlist)
    unused = tuple(entry for entry in allowlist if entry.seen_in == scenario and entry not in used)
    return Verdict(actual, remaining, len(differences) - len(remaining), unused)
