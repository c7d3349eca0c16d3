"""A row of results, and the target that it is held to."""

import statistics
from dataclasses import dataclass
from enum import StrEnum

SENPID = "senpid"
CODEX, NEWEST = CODEXES = ("Codex", "newest Codex")
PEERS = (*CODEXES, "Codex daemon", "supervisord", "pm2")
SMALL = "the small size"
NOISE = 0.05


class Kind(StrEnum):
    """What a target compares senpid with. Each kind is counted by itself."""

    PEER = "a peer"
    GROWTH = "the same job at a smaller size"
    FLOOR = "a floor: work that senpid has to wait for"
    OTHER = "another of senpid's own figures, or a fixed limit"


@dataclass(frozen=True)
class Target:
    """senpid's figure may be at most `limit` times that of the side called `against`; or `limit`, if none is."""

    limit: float
    against: str | None = None
    kind: Kind = Kind.OTHER


def faster(times):
    return Target(1 / times, CODEX, Kind.PEER)


def slower(times):
    return Target(times, CODEX, Kind.PEER)


def growth(limit, against=SMALL):
    return Target(limit, against, Kind.GROWTH)


def floor(limit, against):
    return Target(limit, against, Kind.FLOOR)


@dataclass
class Row:
    """`samples` has a list for senpid, for each peer and for each baseline. A peer that failed has the reason.

    `unlike` says how the work of the sides differs, if it does. A row with a `headline` is in the README too.
    """

    name: str
    samples: dict
    target: Target | None = None
    unit: str = "ms"
    unlike: str = ""
    headline: str = ""

    def value(self, side):
        samples = self.samples.get(side)
        return statistics.median(samples) if isinstance(samples, list) else None

    def ratio(self, side):
        return self.value(SENPID) / self.value(side) if self.value(side) else None

    def _best(self, sides):
        return min((side for side in sides if self.value(side)), key=self.value, default=None)

    @property
    def best_peer(self):
        return self._best(PEERS)

    @property
    def outcome(self):
        """The figure to compare with the target's limit; None if there is none. Of two Codexes, the better counts."""
        if self.target is None:
            return None
        against = self.target.against
        return self.ratio(self._best(CODEXES) if against == CODEX else against) if against else self.value(SENPID)

    @property
    def beats_its_floor(self):
        return self.outcome is not None and self.target.kind is Kind.FLOOR and self.outcome < 1 - NOISE

    @property
    def met(self):
        """None if the row proves nothing either way."""
        return None if self.outcome is None or self.beats_its_floor else self.outcome <= self.target.limit


def grown(name, samples, small, times, unit="ms", unlike=""):
    """A row for a larger job than that of the row `small`, which may cost `times` as much."""
    return Row(name, samples | {SMALL: small.samples[SENPID]}, growth(times), unit, unlike)


def column(samples, index):
    """One of the figures, where each sample has several."""
    return {side: [each[index] for each in got] if isinstance(got, list) else got for side, got in samples.items()}
