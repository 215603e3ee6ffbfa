"""The best plan: the fewest pods dropped, then the lowest priorities, then the fewest moves."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations

from rackfit_server.plans.baseline import Spot
from rackfit_server.plans.lifting import freed_by
from rackfit_server.plans.room.hopeless import Hopeless
from rackfit_server.plans.room.movers import Party
from rackfit_server.plans.room.needs import NEVER
from rackfit_server.plans.room.search import NOBODY, OutOfTimeError, Plan, Search
from rackfit_server.work.deadlines import share_of

_Harm = tuple[int, list[int]]
"""How many are dropped, and their priorities from the highest down."""

_MOST_CEILINGS = 8
# With a plan in hand, a proof that would take more sets of victims than this is not begun.
_MOST_SETS = 100_000


class Choice:
    def __init__(self, search: Search, below: int | None) -> None:
        """Pods of a priority under `below` may be dropped."""
        self._search, self._baseline, self._below = search, search.baseline, below
        self._deficits = search.shortages.deficits(search.needs)
        self.best: Plan | None = None
        self.finished = False
        """Whether every better plan was tried or ruled out."""
        self._at_the_bound = False
        """Whether amounts alone rule out a better one."""

    def run(self, deadline: float) -> None:
        """Quick ways come first, so that there is a plan to give should time run out."""
        search = self._search
        if not self._deficits:
            self._within(deadline, 0.3, lambda: self._trim(search.dive()))
        if self.best and len(self.best.moves) <= max(search.least(), 1):
            self.finished = self._at_the_bound = True
            return
        preempting = not self.best and self._below is not None
        if preempting:
            self._within(deadline, 0.3, self._dive_dropping)
        self.finished = self._within(deadline, 0.5 if preempting else 1, self._moves_alone)
        if preempting and not (self.best and not self.best.dropped):
            self.finished &= self._within(deadline, 1, self._every_drop)

    def is_proven(self) -> bool:
        """After `run`: whether no better plan exists, or with no `best`, no plan at all."""
        search = self._search
        if self._at_the_bound and self.best and len(self.best.moves) == 1:
            return True
        if any(each.gpus or each.wants for each in search.workload.pod_sets):
            search.movers.doubt_claims()
        unsettled = (search.left_open or search.doubts) and not self._at_the_bound
        return self.finished and not (unsettled or search.movers.doubts)

    def _within(self, deadline: float, share: float, stage: Callable[[], None]) -> bool:
        self._search.deadline = share_of(deadline, 1 / share)
        with suppress(OutOfTimeError):
            stage()
            return True
        return False

    def _dive_dropping(self) -> None:
        levels = sorted({self._priority(party) for party in self._victims})
        for ceiling in [*levels[:-1][: _MOST_CEILINGS - 1], *levels[-1:]][::-1]:

            def droppable(spot: Spot, ceiling: int = ceiling) -> bool:
                return self._baseline.pod(spot).priority <= ceiling

            self._trim(self._search.dive(droppable))

    def _trim(self, plan: Plan | None) -> None:
        """Keep a plan, and leave in place or move each pod that it need not have dropped."""
        if plan is None:
            return
        self._keep(plan)
        search = self._search
        lifted = sorted({*plan.moves, *plan.dropped}, key=lambda s: -self._baseline.pod(s).priority)
        for party in dict.fromkeys(map(search.movers.party, lifted)):
            moved, dropped = Party(plan.moves), plan.dropped
            if len(moved) + len(dropped) > max(search.least(), 1):
                plan = search.trial(moved - party, dropped - party) or plan
            if party <= plan.dropped:
                plan = search.trial(moved | party, dropped - party) or plan
            self._keep(plan)

    def _moves_alone(self) -> None:
        if not self._deficits:
            self._shorten(NOBODY)

    def _every_drop(self) -> None:
        victims, seen = self._victims, set[Hashable]()
        for size in range(1, len(victims) + 1):
            for dropped in self._sets_of(size):
                self._search.check_time()
                if self._could_beat(self._harm(dropped)) and self._make_up(list(dropped), NEVER):
                    kinds = frozenset(Counter(map(self._search.movers.kind, dropped)).items())
                    if kinds not in seen and not self._search.movers.budgets.exceeded(dropped):
                        seen.add(kinds)
                        self._shorten(dropped)
            if self.best and size >= len(self.best.dropped):
                return
            # If it is no use to drop them all, it is no use to drop some.
            if size == 1 and not self.best and self._hopeless.after(NOBODY.union(*victims)):
                return

    def _sets_of(self, size: int) -> Iterator[Party]:
        """Those of so many parties that could be of use."""
        victims, best = self._victims, self.best
        if best and size == len(best.dropped):
            lowest = self._priority(victims[0])
            victims = [
                party
                for party in victims
                if self._could_beat((size, [self._priority(party), *[lowest] * (size - 1)]))
            ]
        largest = max(map(len, victims), default=0)
        if not self._make_up([spot for party in victims for spot in party], size * largest):
            return
        if best and math.comb(len(victims), size) > _MOST_SETS:
            raise OutOfTimeError
        yield from (NOBODY.union(*parties) for parties in combinations(victims, size))

    def _shorten(self, dropped: Party) -> None:
        best, search = self.best, self._search
        tied = best is not None and self._harm(best.dropped) == self._harm(dropped)
        if search.least(dropped) >= NEVER or (not tied and self._hopeless.after(dropped)):
            return
        for plan in search.shorter(dropped, len(best.moves) - 1 if best and tied else NEVER - 1):
            self._keep(plan)

    def _make_up(self, spots: Sequence[Spot], most: int) -> bool:
        """Whether dropping up to `most` of these could free what the whole cluster lacks."""
        baseline = self._baseline
        for name, lack in self._deficits.items():
            frees = (
                freed_by(baseline.nodes[spot.place], baseline.pod(spot), name) for spot in spots
            )
            if sum(sorted(frees, reverse=True)[:most]) < lack:
                return False
        return True

    def _could_beat(self, harm: _Harm) -> bool:
        best = self.best
        return best is None or (harm, 0) < (self._harm(best.dropped), len(best.moves))

    def _keep(self, plan: Plan) -> None:
        def cost(each: Plan) -> tuple[_Harm, int]:
            return self._harm(each.dropped), len(each.moves)

        self.best = min(self.best or plan, plan, key=cost)

    def _harm(self, dropped: Party) -> _Harm:
        return len(dropped), sorted((self._baseline.pod(s).priority for s in dropped), reverse=True)

    def _priority(self, party: Party) -> int:
        return max(self._baseline.pod(spot).priority for spot in party)

    @cached_property
    def _movable(self) -> list[Spot]:
        found: list[Spot] = []
        for place in range(len(self._baseline.nodes)):
            self._search.check_time()
            found += filter(self._search.movers.party, self._baseline.spots([place]))
        return found

    @cached_property
    def _victims(self) -> list[Party]:
        """Lowest priority first."""
        parties = dict.fromkeys(map(self._search.movers.party, self._movable))
        lower = (p for p in parties if self._below is not None and self._priority(p) < self._below)
        return sorted(lower, key=self._priority)

    @cached_property
    def _hopeless(self) -> Hopeless:
        return Hopeless(self._search, self._movable)
