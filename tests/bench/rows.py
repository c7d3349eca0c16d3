"""A row of results, and the target that it is held to."""

import statistics
from dataclasses import dataclass

SENPID = "senpid"
CODEX = "Codex"
PEERS = (CODEX, "Codex daemon", "supervisord", "pm2")


@dataclass(frozen=True)
class Target:
    """senpid's figure may be at most `limit` times that of the side called `against`; or `limit`, if none is."""

    limit: float
    against: str | None = None


def faster(times):
    return Target(1 / times, CODEX)


@dataclass
class Row:
    """`samples` has a list for senpid, for each peer and for each baseline. A peer that failed has the reason."""

    name: str
    samples: dict
    target: Target | None = None
    unit: str = "ms"

    def value(self, side):
        samples = self.samples.get(side)
        return statistics.median(samples) if isinstance(samples, list) else None

    def ratio(self, side):
        return self.value(SENPID) / self.value(side) if self.value(side) else None

    @property
    def best_peer(self):
        return min((peer for peer in PEERS if self.value(peer)), key=self.value, default=None)

    @property
    def outcome(self):
        """The figure to compare with the target's limit; None if there is none."""
        if self.target is None:
            return None
        return self.ratio(self.target.against) if self.target.against else self.value(SENPID)

    @property
    def met(self):
        return None if self.outcome is None else self.outcome <= self.target.limit


def grown(name, samples, small, times, unit="ms"):
    """A row for a job that is `times` as large as that of the row `small`, and may cost as much more."""
    return Row(name, samples | {"the small size": small.samples[SENPID]}, Target(times, "the small size"), unit)


def column(samples, index):
    """One of the figures, where each sample has several."""
    return {side: [each[index] for each in got] if isinstance(got, list) else got for side, got in samples.items()}
