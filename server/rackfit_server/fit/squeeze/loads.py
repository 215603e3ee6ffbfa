"""A problem's candidates as dense tables of floats. They allow all that the kernel does."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Floats, Ints
from rackfit_server.fit.kernel.search import MARGIN
from rackfit_server.fit.problem import Problem, as_floats
from rackfit_server.fit.supply.table import Table

_MOST_MEASURES = 8


class Loads(NamedTuple):
    places: Ints
    """The table's number for each of these nodes, in order."""
    wanted: Ints
    """[set]"""
    most: Ints
    """[node, set]: the room for that set alone."""
    needs: Floats
    """[set, measure]"""
    limits: Floats
    """[node, measure]"""

    def fullness(self) -> Floats:
        """For each measure, the share that the workload needs."""
        share: Floats = self.wanted @ self.needs / self.limits.sum(0)
        return share

    def scales(self) -> Floats:
        """What one of each measure adds to a replica's size. The scarcest count the most."""
        scales: Floats = (self.fullness() / self.fullness().max()) ** 4 / (self.wanted @ self.needs)
        return scales


def loads_of(problem: Problem, candidates: Ints) -> Loads:
    places, nodes = np.unique(candidates[:, at.NODE], return_inverse=True)
    wanted = problem.replicas
    most = np.zeros((len(places), len(wanted)), np.int64)
    np.add.at(most, (nodes, candidates[:, at.SET]), candidates[:, at.REPLICAS])
    most = np.minimum(most, wanted)
    each, free = zip(*_measures(problem, candidates, places), strict=True)
    needs, limits = np.stack(each, 1), np.stack(free, 1).clip(0)
    asked = np.einsum("ns,sm->nm", most, needs)
    loads = Loads(places, wanted, most, needs, np.minimum(limits, asked) * MARGIN)
    binding = (asked > limits).any(0)
    kept = np.lexsort((-loads.fullness(), ~binding))[: np.clip(binding.sum(), 1, _MOST_MEASURES)]
    return loads._replace(needs=needs.take(kept, 1), limits=loads.limits.take(kept, 1))


def _measures(problem: Problem, candidates: Ints, places: Ints) -> Iterator[tuple[Floats, Floats]]:
    """What each set needs of one, and what each node has."""
    table, sets = problem.table, problem.pod_sets
    for resource, amounts in problem.needs().items():
        yield amounts.astype(float), as_floats(table.figures(resource)[places])
    if (gpus := np.array([each.gpus.each if each.gpus else 0 for each in sets], float)).any():
        yield from _gpu_measures(table, gpus, candidates, places)
    for start, links in problem.linked(entangled=False).items():
        sharing = {n: link for n, link in links.items() if link.test == at.AT_MOST and link.adds}
        if len(sharing) > 1:
            adds, key = np.zeros(len(sets)), next(iter(sharing.values())).key
            adds[list(sharing)] = [link.adds for link in sharing.values()]
            cells = problem.domains(key, places)
            spare = max(link.most for link in sharing.values()) - problem.counts[start + cells]
            yield adds, np.where(cells < 0, np.inf, spare)


def _gpu_measures(
    table: Table, gpus: Floats, candidates: Ints, places: Ints
) -> Iterator[tuple[Floats, Floats]]:
    """All GPUs. Where a node has several kinds, also each kind for the sets that have no other."""
    sets, nodes, slots = candidates[gpus[candidates[:, at.SET]] > 0, : at.REPLICAS].T
    used = np.zeros(table.gpus.shape[1:], bool)
    used[slots, nodes] = True
    kinds, free = table.gpus[0], as_floats(np.where(used, table.gpus[1], 0)[:, places])
    yield gpus, free.sum(0)
    for kind in np.unique(kinds[used & (used.sum(0) > 1)]):
        others = np.bincount(sets, kinds[slots, nodes] != kind, len(gpus))
        if (own := np.where(others, 0, gpus)).any():
            yield own, np.where(kinds[:, places] == kind, free, 0).sum(0)
