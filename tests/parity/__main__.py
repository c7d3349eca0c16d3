"""Compare senpid with a Codex binary, and print the table."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from difflib import SequenceMatcher
from pathlib import Path

from senpid.errors import SenpidError
from senpid.protocol.errors import RpcError
from tests.parity import races
from tests.parity.allowlist import ALLOWLIST
from tests.parity.harness import TARGETS, judge, record, reference
from tests.parity.normalise import kind_of
from tests.parity.scenarios import SCENARIOS
from tests.parity.targets import DIRECT
from tests.support.codex import CODEX

_AT_ONCE_FOR_RACES = 6  # races show on a busy machine


def version_of(codex):
    with tempfile.TemporaryDirectory() as home:
        command = ["env", f"HOME={home}", f"CODEX_HOME={home}", codex, "--version"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def row_of(scenario, codex):
    """A scenario's counts by column, and what is wrong."""
    row, problems = Counter(), []
    for target in TARGETS:
        try:
            expected, verdict = reference(scenario, codex, ()), judge(scenario, target, codex)
        except (AssertionError, RpcError, SenpidError) as error:
            found = [f"the scenario could not be played: {error}"]
        else:
            found = verdict.problems
            row["steps"], row["frames"] = len(expected.steps), len(expected.frames)
            row["sleeps"] += verdict.recording.sleeps
            row["allowed"] += verdict.allowed
        row[target] = len(found)
        problems += [f"{scenario}, {target}: {problem}" for problem in found]
    return row, problems


def print_table(scenarios, codex):
    with ThreadPoolExecutor(2) as pool:
        rows, problems = zip(*pool.map(lambda scenario: row_of(scenario, codex), scenarios), strict=True)
    columns = ("steps", "frames", "sleeps", *TARGETS, "allowed")
    print(*(problem + "\n" for found in problems for problem in found), sep="", end="")
    print(f"| scenario | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, row in [*zip(scenarios, rows, strict=True), (f"all {len(rows)}", sum(rows, Counter()))]:
        print(f"| {name} | {' | '.join(str(row[column]) for column in columns)} |")
    differences = sum(map(len, problems))
    print(f"\n{version_of(codex)}: {differences} differences; the allowlist has {len(ALLOWLIST)} entries")
    return bool(differences)


def variations(recordings):
    """How the rarer sequences of frames depart from the commonest."""
    for same_step in zip(*recordings, strict=True):
        for role in same_step[0].received:
            seen = Counter(tuple(map(kind_of, step.received[role])) for step in same_step)
            (usual, _), *others = seen.most_common()
            for other, count in others:
                for edits in SequenceMatcher(None, usual, other).get_grouped_opcodes(1):
                    yield usual[edits[0][1] : edits[-1][2]], other[edits[0][3] : edits[-1][4]], count


def print_races(scenarios, codex, runs):
    seen, uncovered = Counter(), Counter()
    for scenario in scenarios:
        with ThreadPoolExecutor(_AT_ONCE_FOR_RACES) as pool:
            played = [pool.submit(record, scenario, DIRECT, codex, settle=False) for _ in range(runs)]
        recordings = [run.result().steps for run in played]
        for counts, each in ((seen, recordings), (uncovered, map(races.settle, recordings))):
            for usual, other, count in variations(each):
                counts[f"usually {', '.join(usual)}\n       but     {', '.join(other)}"] += count
    for title, counts in (("Codex against itself", seen), ("Not covered by races.py", uncovered)):
        print(f"{title}: {counts.total()}", *(f"{count:6} {text}" for text, count in counts.most_common()), sep="\n")
    return bool(uncovered)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.parity", description=__doc__)
    parser.add_argument("codex", nargs="?", default=CODEX, metavar="CODEX_BINARY", help="default: the pinned one")
    parser.add_argument("--only", action="append", choices=SCENARIOS, metavar="SCENARIO", help="may be repeated")
    parser.add_argument("--races", type=int, metavar="N", help="instead, compare N runs of Codex with each other")
    arguments = parser.parse_args()
    found = shutil.which(arguments.codex)
    if found is None:
        parser.error(f"{arguments.codex} is not a program")
    codex, scenarios = str(Path(found).absolute()), arguments.only or list(SCENARIOS)
    return print_races(scenarios, codex, arguments.races) if arguments.races else print_table(scenarios, codex)


if __name__ == "__main__":
    sys.exit(int(main()))
