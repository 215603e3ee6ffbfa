"""Smaller programs for an entangled problem on many nodes.

A region is the nodes that share every domain that is wider than a few nodes.
"""

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.problem import Problem
from rackfit_server.fit.solver.link_rows import add_link_rows
from rackfit_server.fit.solver.program import Program, ones

# Fewer candidates than this are solved as they are.
MANY_CANDIDATES = 600
_SPARE_DOMAINS = 8


class Regions:
    def __init__(self, problem: Problem, candidates: Ints) -> None:
        self._problem, domains = problem, problem.asked[1]
        entangled = {link.key for ties in problem.ties for link in ties.entangled.values()}
        self._wide = sorted(
            k for k in entangled if k >= 0 and 2 * domains[k].max() < domains.shape[1]
        )
        nodes = candidates[:, at.NODE]
        keys = [*domains[self._wide][:, nodes], candidates[:, at.OPTION], candidates[:, at.SET]]
        order = np.lexsort([-candidates[:, at.REPLICAS], *keys])
        self._candidates = candidates[order]
        """By pod set, option and region, and then roomiest first."""
        self._starts = np.flatnonzero(np.diff(np.stack(keys)[:, order], prepend=-2).any(axis=0))

    def ruled_out(self, deadline: float) -> bool:
        """Whether it fails even where each region is one node with all their room."""
        program, merged = Program(), self._candidates[self._starts]
        merged[:, at.REPLICAS] = np.add.reduceat(self._candidates[:, at.REPLICAS], self._starts)
        placeable = [(each, program.variable(each[at.REPLICAS])) for each in merged.tolist()]
        for which, replicas in enumerate(self._problem.replicas.tolist()):
            own = [variable for each, variable in placeable if each[at.SET] == which]
            program.row(ones(own), replicas, replicas)
        add_link_rows(program, self._problem, placeable, lambda link: link.key in self._wide)
        return program.solve(deadline) == []

    def sample(self) -> Ints:
        """Some of each pod set's candidates. They often do for a small workload."""
        nodes, wanted = self._candidates[:, at.NODE], int(self._problem.replicas.sum())
        keys = [*self._wide, *(each.key for each in self._problem.slices)]
        finest = max((self._problem.domains(key, nodes) for key in keys), key=np.max, default=nodes)
        if keys and finest.max() > 2 * (few := wanted + _SPARE_DOMAINS):
            # Some whole domains for each pod set, at random: their order may follow a wider key's.
            lots = np.random.default_rng(0).permutation(finest.max() + 2)[finest]
            own = np.split(lots, np.flatnonzero(np.diff(self._candidates[:, at.SET])) + 1)
            chosen = np.isin(lots, np.concatenate([np.unique(each)[:few] for each in own]))
        else:
            # The roomiest of each region, as many as the workload has replicas.
            firsts = np.repeat(self._starts, np.diff(self._starts, append=len(nodes)))
            chosen = np.isin(nodes, nodes[np.arange(len(nodes)) - firsts < wanted])
        kept: Ints = self._candidates[chosen]
        kept[:, at.RANK] = (
            np.diff(kept[:, [at.SET, at.OPTION]], axis=0, prepend=-1).any(axis=1) == 0
        )
        return kept
