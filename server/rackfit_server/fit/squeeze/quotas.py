"""Settling what the local search cannot: options, and replicas for each domain of a wide counter.

An integer program chooses both, with all the nodes that share those domains and their kinds of GPU
poured into one pool.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints, Link
from rackfit_server.fit.problem import Problem
from rackfit_server.fit.solver.link_rows import add_link_rows
from rackfit_server.fit.solver.options import Option, choose_options
from rackfit_server.fit.solver.program import Program, ones
from rackfit_server.fit.solver.slice_rows import add_slice_rows
from rackfit_server.fit.squeeze.loads import loads_of

# Each pool is first held back by this much of the workload's slack, so that none is left brim-full.
_HELD_BACK = (0.8, 0.4)
_FEW_VARIABLES, _MOST_VARIABLES = 100, 3_000
# Amounts reach the program in about this many steps, rounded so that no placement is lost.
_GRAIN = 2**13


class Quota(NamedTuple):
    candidates: Ints
    """At most one for each pod set and node."""
    goals: Ints
    """For each candidate."""
    wanted: Ints
    """For each goal."""


class Quotas:
    def __init__(self, problem: Problem, candidates: Ints) -> None:
        self._problem, self._replicas, self._linked = problem, problem.replicas, problem.linked()
        self.complete = False
        """Whether every placement is known to have the options of some quota given so far."""
        self._keys = [set[int]() for _ in problem.pod_sets]
        """The keys by whose domains each pod set's replicas are counted out."""
        self._capped = False
        self._candidates = self._untie(candidates.copy())
        self._tried: list[list[Option]] = []

    def each(self, deadline: float) -> Iterator[Quota]:
        candidates = self._candidates
        firsts = candidates[candidates[:, at.RANK] == 0]
        if len(firsts) == len(self._keys) and not any(self._keys) and self._agree(firsts):
            self.complete = not self._capped
            yield Quota(candidates, candidates[:, at.SET], self._replicas)
            return
        self._pour()
        # With a pool for every node or two, this would be the solver's own program.
        if len(self._merged) > np.clip(len(candidates) // 2, _FEW_VARIABLES, _MOST_VARIABLES):
            return
        for held_back in _HELD_BACK:
            if quota := self._choose(held_back, deadline):
                yield quota
        while quota := self._choose(0, deadline):
            yield quota

    def _untie(self, candidates: Ints) -> Ints:
        """Find each pod set's keys. A spread over single nodes is only capped, if that will do."""
        counts = self._problem.counts
        for which, ties in enumerate(self._problem.ties):
            own = candidates[:, at.SET] == which
            for link in ties.entangled.values():
                cells = self._problem.domains(link.key, candidates[own, at.NODE])
                if link.test == at.SPREAD and link.adds and np.bincount(cells + 1).max() == 1:
                    spare = counts[link.start + at.LOWEST] + link.most - counts[link.start + cells]
                    room = spare.clip(0, candidates[own, at.REPLICAS])
                    if room.sum() >= self._replicas[which]:
                        candidates[own, at.REPLICAS], self._capped = room, True
                        continue
                self._keys[which].add(link.key)
        for slices in self._problem.slices:
            for which in slices.sizes:
                self._keys[which].add(slices.key)
        return candidates

    def _agree(self, firsts: Ints) -> bool:
        """Whether the pod sets of each Same have their one option in one domain."""
        for links in self._linked.values():
            first = next(iter(links.values()))
            domains = self._problem.domains(first.key, firsts[list(links), at.NODE])
            if first.test == at.SAME and np.ptp(domains):
                return False
        return True

    def _pour(self) -> None:
        """Merge the candidates of each pod set, option and pool."""
        problem, candidates = self._problem, self._candidates
        self._loads = loads = loads_of(problem, candidates)
        keys = {ties.option_key for ties in problem.ties if ties.option_key >= 0}
        traits = [problem.domains(key, loads.places) for key in sorted(keys.union(*self._keys))]
        if any(each.gpus for each in problem.pod_sets):
            traits += list(problem.table.gpus[0][:, loads.places])
        pools = np.unique(np.stack(traits, 1), axis=0, return_inverse=True)[1]
        self._limits = np.zeros((pools.max() + 1, loads.limits.shape[1]))
        np.add.at(self._limits, pools, loads.limits)
        pools = pools[np.searchsorted(loads.places, candidates[:, at.NODE])]
        options = candidates[:, at.OPTION].max() + 1
        names = (candidates[:, at.SET] * options + candidates[:, at.OPTION]) * len(self._limits)
        _, firsts, self._merged_into = np.unique(names + pools, True, True)
        self._merged, self._pools = candidates[firsts], pools[firsts]
        room = np.bincount(self._merged_into, candidates[:, at.REPLICAS])
        self._merged[:, at.REPLICAS] = np.minimum(room, loads.wanted[self._merged[:, at.SET]])

    def _choose(self, held_back: float, deadline: float) -> Quota | None:
        program, merged = Program(), self._merged
        placeable = [(each, program.variable(each[at.REPLICAS])) for each in merged.tolist()]
        rooms = defaultdict[Option, dict[int, int]](dict)
        for each, variable in placeable:
            rooms[each[at.SET], each[at.OPTION]][variable] = 1
        firsts = {(each[at.SET], each[at.OPTION]): each for each, _ in placeable}
        chosen = choose_options(program, self._problem, firsts.values(), rooms)
        add_link_rows(program, self._problem, placeable, self._is_counted_out)
        add_slice_rows(program, self._problem, placeable)
        self._limit_pools(program, held_back)
        for options in self._tried:
            program.at_most(ones(chosen[each] for each in options), len(options) - 1)
        solution = program.solve(deadline)
        if not solution:
            self.complete = solution is not None and not (held_back or self._capped)
            return None
        options = [each for each, variable in chosen.items() if solution[variable]]
        # Options that were held back may yet be tried with other counts in their domains.
        if not (held_back and any(self._keys)):
            self._tried.append(options)
        return self._quota(dict(options), solution)

    def _is_counted_out(self, link: Link) -> bool:
        """The program can count a counter only if it does so for every pod set that has it."""
        return all(link.key in self._keys[which] for which in self._linked[link.start])

    def _limit_pools(self, program: Program, held_back: float) -> None:
        needs = self._loads.needs
        share = 1 - held_back * (1 - self._loads.fullness().clip(0.8, 1))
        grain = np.maximum(needs.max(0) / _GRAIN, 1)
        sizes, limits = np.floor(needs / grain), np.floor(self._limits * share / grain)
        for pool, measure in np.ndindex(limits.shape):
            taken = sizes[self._merged[:, at.SET], measure] * (self._pools == pool)
            if len(variables := taken.nonzero()[0]):
                each = {variable: int(taken[variable]) for variable in variables.tolist()}
                program.at_most(each, int(limits[pool, measure]))

    def _quota(self, options: dict[int, int], solution: list[int]) -> Quota:
        goals: dict[tuple[int, ...], int] = {}
        goal_of, wanted = np.full(len(self._merged), -1), np.zeros(len(self._merged), np.int64)
        for index, (which, node, _, _, option, _) in enumerate(self._merged.tolist()):
            if options[which] == option:
                keys = self._keys[which]
                name = which, *(int(self._problem.domains(key, node)) for key in keys)
                goal = goal_of[index] = goals.setdefault(name, len(goals))
                so_far = wanted[goal] + solution[index]
                wanted[goal] = so_far if keys else self._replicas[which]
        each = goal_of[self._merged_into]
        kept = (each >= 0) & (wanted[each] > 0)
        return Quota(self._candidates[kept], each[kept], wanted[: len(goals)])
