"""What every group needs: servers, inputs, sizes, and samples taken in turn."""

import contextlib
import gc
import itertools
import random
import string
from functools import partial

from tests.bench.client import Wrong, now
from tests.bench.rows import CODEX, PEERS, SENPID
from tests.bench.servers import Bare, Supervised


class Bench:
    """`codexes` has the program of each Codex that is a peer, and `managers` the class of each other peer."""

    def __init__(self, folder, model, codexes, managers, *, seed, smoke):
        self.folder, self.model, self.smoke = folder, model, smoke
        self.codexes, self.managers = codexes, managers
        self.random = random.Random(seed)
        self.cleanup = contextlib.ExitStack()
        self._numbers = itertools.count()

    def size(self, full):
        return max(full // 100, 2) if self.smoke else full

    def count(self, full):
        return 1 if self.smoke else full

    def word(self, letters=8):
        return "".join(self.random.choices(string.ascii_lowercase, k=letters))

    def server(self, manager, kind, model=None, codex=CODEX):
        """It is not started yet, and ends with the group."""
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        server = manager(folder, kind, model or self.model)
        if kind == "codex":
            server.use_codex(self.codexes[codex])
        self.cleanup.callback(server.close)
        return server

    def peers(self, model=None):
        """Each Codex, with nothing in front of it."""
        return {side: self.server(Bare, "codex", model, side) for side in self.codexes}

    def rivals(self, model=None):
        """Those, and the built-in app-server behind its supervisor."""
        return {SENPID: self.server(Supervised, "builtin", model)} | self.peers(model)

    def sample(self, count, sides, measure, *, warm_up=1, seconds=5):
        """Call `measure(*arguments)` for each of `sides` in turn, in a new order each round.

        A peer that has used up its `seconds` sits out the remaining rounds. A wrong answer from a peer
        becomes its result; any other ends the group.
        """
        jobs = {side: partial(measure, *arguments) for side, arguments in sides.items()}
        samples, spent = {side: [] for side in sides}, dict.fromkeys(sides, 0)
        gc.collect()
        for number in range(0 if self.smoke else -warm_up, self.count(count)):
            for side in self.random.sample(list(jobs), len(jobs)):
                began = now()
                try:
                    value = jobs[side]()
                except (Wrong, ConnectionError) as failure:
                    if side not in PEERS:
                        raise
                    samples[side] = str(failure)
                    del jobs[side]
                    continue
                if number >= 0:
                    samples[side].append(value)
                    spent[side] += now() - began
                    if side in PEERS and spent[side] > seconds * 1000:
                        del jobs[side]
        return samples


def started(servers):
    """Each server with a client, by side: the arguments that most measurements take."""
    return {side: (server, server.start()[1]) for side, server in servers.items()}
