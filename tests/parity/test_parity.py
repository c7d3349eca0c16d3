"""Every scenario, against the pinned Codex and each target."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.parity.allowlist import ALLOWLIST, CODEX_ONLY, Allowed
from tests.parity.harness import judge, reference
from tests.parity.scenarios import SCENARIOS
from tests.parity.targets import BUILTIN, RELAYED, SLEEPING
from tests.support.codex import CODEX


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_target_differs_from_codex(scenario):
    with ThreadPoolExecutor() as pool:
        verdicts = {target: pool.submit(judge, scenario, target, CODEX) for target in (SLEEPING, RELAYED, BUILTIN)}
        assert len(reference(scenario, CODEX, ()).frames) > 20
    problems = [f"{target}: {problem}" for target, verdict in verdicts.items() for problem in verdict.result().problems]
    assert not problems, "\n".join(problems)
    assert verdicts[SLEEPING].result().recording.sleeps >= 5


def test_an_unused_entry_fails():
    spare = Allowed("preview", "a", "b", "file-search", "nothing needs it")
    verdict = judge("file-search", BUILTIN, CODEX, (*ALLOWLIST, spare))
    assert verdict.problems == ["unused allowlist entry: preview"]


def test_every_entry_has_a_reason_and_a_scenario_that_must_use_it():
    assert all(entry.reason and entry.seen_in in SCENARIOS for entry in ALLOWLIST)


def test_codex_sends_each_notification_that_its_clients_opt_out_of():
    assert {frame.get("method") for frame in reference("settings", CODEX, ()).frames} >= {*CODEX_ONLY}
