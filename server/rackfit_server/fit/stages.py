"""The stages that one compiled problem goes through, cheapest first."""

import time

from rackfit_server.fit.domains.bundles import Bundles
from rackfit_server.fit.domains.packer import DomainPacker
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.judge import judge
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.ordering import Ordering
from rackfit_server.fit.parts.rows import PartRows
from rackfit_server.fit.problem import NO_ROWS, Problem, rows_of
from rackfit_server.fit.solver.regions import MANY_CANDIDATES, Regions
from rackfit_server.fit.solver.solver import solve
from rackfit_server.fit.squeeze.stage import Squeeze
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.work.memory_budget import need

# Steps of the exact search. Quick is well under a millisecond, and long is a few.
QUICK_STEPS, _LONG_STEPS = 40_000, 1_000_000
# A step of a sweep is one look at a node, which is far cheaper.
_SWEEP_STEPS = 16
_BYTES_A_CANDIDATE = 8 * at.CANDIDATE_WIDTH

Found = tuple[int, int, list[int]]
"""The outcome, the stage and the placement."""
_Rows = tuple[int, int, Ints]
"""The same, with the placement as rows."""


def attempt(
    supply: Supply, patience: int, problem: Problem, deadline: float | None, parts: PartRows | None
) -> Found:
    """With rows for devices, only the solver may find the placement."""
    table, steps = supply.table, QUICK_STEPS if deadline is None else _LONG_STEPS
    outcome, stage, *placed = judge(
        table.arrays, problem.asked, supply.span, len(problem.pod_sets), patience, steps
    ).tolist()
    if parts and outcome == at.FITS:
        outcome, placed = at.OPEN, []
    if outcome <= at.OPEN and problem.entangled:
        need("candidates", len(problem.pod_sets) * len(table.nodes) * _BYTES_A_CANDIDATE)
        tangle = _Tangle(problem, _SWEEP_STEPS * steps, parts)
        outcome, stage, rows = tangle.untangle(rows_of(placed), deadline)
    elif outcome == at.OPEN and deadline is not None and time.monotonic() < deadline:
        shortlist = problem.candidates(cut=True)
        need("candidates", len(shortlist) * _BYTES_A_CANDIDATE)
        outcome, stage, rows = _Search(problem, shortlist, parts).by_turns(deadline)
    else:
        return outcome, stage, placed
    return outcome, stage, rows.ravel().tolist()


class _Search:
    """The stages that take time."""

    def __init__(self, problem: Problem, candidates: Ints, parts: PartRows | None) -> None:
        self._problem, self._candidates, self._parts = problem, candidates, parts

    def by_turns(self, deadline: float, roomy: bool = False) -> _Rows:
        """A short local search, and then a long one and the solver, whichever is likelier first."""
        if self._parts:
            return self._solver(deadline)
        squeeze = Squeeze(self._problem, self._candidates)
        outcome, rows = squeeze.briefly(part_of(deadline, 1 / 2))
        if outcome == at.OPEN and squeeze.has_hope():
            if roomy or squeeze.sees_few_shapes():
                found = self._solver(part_of(deadline, 1 / 2))
                if found[0] != at.OPEN:
                    return found
            outcome, rows = squeeze.at_length(part_of(deadline, 3 / 4))
        if outcome == at.FITS and len(rows := self._in_order(rows, part_of(deadline, 1 / 8))):
            return at.FITS, at.SQUEEZE, rows
        return (outcome, at.SQUEEZE, NO_ROWS) if outcome > at.OPEN else self._solver(deadline)

    def _solver(self, deadline: float) -> _Rows:
        outcome, rows = solve(self._problem, self._candidates, deadline, self._parts)
        return outcome, at.SOLVER, rows

    def _in_order(self, rows: Ints, deadline: float) -> Ints:
        return rows


class _Tangle(_Search):
    """For an entangled problem that its local links do not refuse."""

    def __init__(self, problem: Problem, steps: int, parts: PartRows | None) -> None:
        self._ordering, self._steps = Ordering(problem), steps
        super().__init__(problem, self._ordering.candidates, parts)

    def untangle(self, relaxed: Ints, deadline: float | None) -> _Rows:
        """`relaxed` is a placement by local links alone, if one is known."""
        ordering, rows = self._ordering, NO_ROWS
        if ordering.ruled_out():
            return at.FRAGMENTED, at.BOUNDS, NO_ROWS
        if self._problem.slices:
            bundles = Bundles(self._problem, self._candidates)
            if bundles.ruled_out():
                return at.FRAGMENTED, at.BOUNDS, NO_ROWS
            if not self._parts:
                rows = ordering.checked(DomainPacker(bundles).placement(), self._steps)
        elif len(relaxed):
            rows = ordering.greedy(relaxed, self._steps)
        if len(rows):
            return at.FITS, at.GREEDY, rows
        if deadline is None or time.monotonic() > deadline:
            return at.OPEN, at.BOUNDS, NO_ROWS
        return self.by_turns(deadline, roomy=len(relaxed) > 0)

    def _solver(self, deadline: float) -> _Rows:
        everywhere = self._candidates
        if len(everywhere) > MANY_CANDIDATES:
            regions = Regions(self._problem, everywhere)
            if regions.ruled_out(part_of(deadline, 1 / 4)):
                return at.FRAGMENTED, at.SOLVER, NO_ROWS
            if 2 * len(sample := regions.sample()) < len(everywhere):
                _, bound = self._solved(sample, part_of(deadline, 1 / 4))
                if len(bound):
                    return at.FITS, at.SOLVER, bound
        outcome, bound = self._solved(everywhere, deadline)
        if outcome != at.FITS or len(bound):
            return outcome, at.SOLVER, bound
        if (found := self._ordering.search(everywhere, deadline)) is None:
            return at.OPEN, at.SOLVER, NO_ROWS
        return at.FITS if len(found) else at.FRAGMENTED, at.SOLVER, found

    def _solved(self, among: Ints, deadline: float) -> tuple[int, Ints]:
        """The solver's outcome, and its placement if an order is found for that."""
        outcome, rows = solve(self._problem, among, deadline, self._parts)
        return outcome, self._in_order(rows, part_of(deadline, 1 / 4)) if len(rows) else rows

    def _in_order(self, rows: Ints, deadline: float) -> Ints:
        return self._ordering.order_of(rows, self._steps, deadline)


def part_of(deadline: float, share: float) -> float:
    now = time.monotonic()
    return now + (deadline - now) * share
