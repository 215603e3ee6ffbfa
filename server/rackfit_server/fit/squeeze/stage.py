"""How the effort is shared. It is counted in rounds, so that the same question has one answer."""

import time
from itertools import islice

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.problem import NO_ROWS, Problem
from rackfit_server.fit.squeeze.loads import loads_of
from rackfit_server.fit.squeeze.prices import outpriced
from rackfit_server.fit.squeeze.quotas import Quotas
from rackfit_server.fit.squeeze.refilling import Refilling
from rackfit_server.work.memory_budget import need

# Pod sets times nodes. Past this the tables would take too much memory.
_MOST_CELLS, _BYTES_A_CELL = 500_000, 300
_MOST_QUOTAS, _MOST_RUNS = 24, 4
_PRICING_STEPS = 40_000_000
# A short run has a round for so many cells. A long one has this many times more.
_CELLS_A_ROUND, _LONG = 250, 250
_MOST_SHORT_ROUNDS = 24


class Squeeze:
    """Each way gives an outcome, and the rows of a placement that is in no order yet."""

    def __init__(self, problem: Problem, candidates: Ints) -> None:
        self._problem, self._candidates = problem, candidates
        self._cells = len(problem.pod_sets) * len(set(candidates[:, at.NODE].tolist()))
        self._runs: list[Refilling] = []

    def briefly(self, deadline: float) -> tuple[int, Ints]:
        """A short run for each quota, and its prices if that fails."""
        problem = self._problem
        if not 0 < self._cells <= _MOST_CELLS:
            return at.OPEN, NO_ROWS
        need("squeeze", self._cells * _BYTES_A_CELL)
        quotas, tried = Quotas(problem, self._candidates), 0
        rounds = min(1 + self._cells // _CELLS_A_ROUND, _MOST_SHORT_ROUNDS)
        for quota in islice(quotas.each(deadline), _MOST_QUOTAS):
            run = Refilling(problem, quota)
            if (placed := run.run(rounds, deadline)) is not None:
                return at.FITS, placed
            tried += 1
            if not outpriced(run.loads, run.fillings(), _PRICING_STEPS // tried, deadline):
                self._runs.append(run)
            if len(self._runs) == _MOST_RUNS or time.monotonic() > deadline:
                break
        # Under a wide counter, the same options have other quotas than the one that was refused.
        if quotas.complete and not (self._runs or (tried and problem.entangled)):
            return at.FRAGMENTED, NO_ROWS
        if not quotas.complete or problem.entangled:
            loads = loads_of(problem, self._candidates)
            if outpriced(loads, 0 * loads.most, _PRICING_STEPS // 4, deadline):
                return at.FRAGMENTED, NO_ROWS
        return at.OPEN, NO_ROWS

    def has_hope(self) -> bool:
        return bool(self._runs)

    def sees_few_shapes(self) -> bool:
        """Whether most nodes have several twins, which the solver is good at."""
        limits = self._runs[0].loads.limits
        return 4 * len(np.unique(limits, axis=0)) <= len(limits)

    def at_length(self, deadline: float) -> tuple[int, Ints]:
        """Go on with the runs that no prices refused, by turns."""
        for turn in range(_LONG * self._cells // _CELLS_A_ROUND):
            if (placed := self._runs[turn % len(self._runs)].run(1, deadline)) is not None:
                return at.FITS, placed
            if time.monotonic() > deadline:
                break
        return at.OPEN, NO_ROWS
