"""A problem's pod sets as a tree of bundles, and the most that each cell could hold."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rackfit_server.fit.counters import Slices
from rackfit_server.fit.domains.narrowing import pairs_of, sums
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.kernel.search import MARGIN
from rackfit_server.fit.problem import Problem, as_floats


@dataclass
class Bundle:
    sizes: Mapping[int, int]
    """The replicas of each pod set in one time over."""
    times: int
    rows: Ints
    """Its candidates."""
    cells: Ints
    """For each of `rows`. In a bundle with no `inner`, each candidate is a cell."""
    parents: Ints
    """For each cell, the one around it. They rise."""
    exclusive: bool = False
    inner: list["Bundle"] = field(default_factory=list)


class _Tie(NamedTuple):
    sizes: Mapping[int, int]
    times: int
    domains: Ints
    """For each candidate."""
    exclusive: bool = False


class Bundles:
    """A tie that cuts across another is left out, so a packing must still be checked."""

    def __init__(self, problem: Problem, candidates: Ints) -> None:
        self._table, self.problem, self.candidates = problem.table, problem, candidates
        self.sets, self.nodes = candidates[:, at.SET], candidates[:, at.NODE]
        self._needs = problem.needs()
        self._replicas = {which: each.replicas for which, each in enumerate(problem.pod_sets)}
        self._peers = list(self._same_domain())
        rows = np.arange(len(candidates))
        self.root = Bundle(self._replicas, 1, rows, np.zeros_like(rows), np.zeros(1, np.int64))
        self._grow(self.root, self._ties())

    def room(self, bundle: Bundle, spare: Ints) -> Ints:
        """At most, for each cell, where each candidate has room for `spare`."""
        if not bundle.inner:
            return spare[bundle.rows]
        size = len(bundle.parents)
        most = np.full(size, 1 if bundle.exclusive else bundle.times)
        for inner in bundle.inner:
            held = sums(inner.parents, self.room(inner, spare), size)
            most = np.minimum(most, held // (inner.times // bundle.times))
        if len(bundle.sizes) > 1:
            together = self._any_room(bundle.sizes, bundle.rows, bundle.cells, spare, size)
            most = np.minimum(most, together // sum(bundle.sizes.values()))
            most = np.minimum(most, self._pooled_room(bundle, spare))
        return most

    def ruled_out(self) -> bool:
        """For a lone pod set with only local links, this is exact."""
        spare = self.candidates[:, at.REPLICAS]
        if not self.room(self.root, spare)[0]:
            return True
        rivals: dict[tuple[int, str], list[Slices]] = defaultdict(list)
        for each in (*self.problem.slices, *self._peers):
            for family in {"", each.exclusive}:
                others = rivals[each.key, family]
                if all(other.sizes.keys().isdisjoint(each.sizes) for other in others):
                    others.append(each)
        return any(
            len(each) > 1 and self._crowded(each, bool(f)) for (_, f), each in rivals.items()
        )

    def _crowded(self, rivals: Sequence[Slices], exclusive: bool) -> bool:
        """Whether the domains hold too few slices, even if all were as small as the smallest."""
        members = [which for each in rivals for which in each.sizes]
        domains = self.problem.domains(rivals[0].key, self.nodes)
        rows = (np.isin(self.sets, members) & (domains >= 0)).nonzero()[0]
        held = self._any_room(members, rows, domains[rows], self.candidates[:, at.REPLICAS], 0)
        held //= min(sum(each.sizes.values()) for each in rivals)
        return bool((held > 0 if exclusive else held).sum() < sum(each.times for each in rivals))

    def _any_room(
        self, members: Collection[int], rows: Ints, cells: Ints, spare: Ints, size: int
    ) -> Ints:
        """For each cell, the replicas of these sets in any mix, if each took the least of any."""
        owners, nodes, pair = pairs_of(cells, self.nodes[rows])
        most = sums(pair, spare[rows])
        for resource, amounts in self._needs.items():
            if least := amounts[list(members)].min():
                free = self._table.figures(resource)[nodes]
                most = np.where(free == at.UNLIMITED, most, np.minimum(most, free // least))
        return sums(owners, most, size)

    def _pooled_room(self, bundle: Bundle, spare: Ints) -> Ints:
        """For each cell, by its total of each resource, less what no replica could use."""
        size, sets = len(bundle.parents), self.sets[bundle.rows]
        owners, nodes, pair = pairs_of(bundle.cells, self.nodes[bundle.rows])
        most = np.full(size, float(bundle.times))
        for resource, amounts in self._needs.items():
            if not (grain := np.gcd.reduce(amounts[list(bundle.sizes)])):
                continue
            free = self._table.figures(resource)[nodes]
            usable = as_floats(free) - free % grain
            taken = np.bincount(pair, amounts[sets].astype(float) * spare[bundle.rows], len(nodes))
            held = np.bincount(owners, np.clip(usable, 0, taken), size)
            each = sum(float(amounts[which]) * count for which, count in bundle.sizes.items())
            most = np.minimum(most, held / each * MARGIN)
        return most.astype(np.int64)

    def _same_domain(self) -> Iterator[Slices]:
        """The pod sets of each Same, as one slice."""
        for links in self.problem.linked().values():
            if (first := next(iter(links.values()))).test == at.SAME:
                yield Slices(first.key, 1, "", {which: self._replicas[which] for which in links})

    def _ties(self) -> list[_Tie]:
        """Outermost first."""
        shared = [each for each in self._peers if len(each.sizes) > 1]
        ties = [
            _Tie(sizes, times, self.problem.domains(key, self.nodes), bool(exclusive))
            for key, times, exclusive, sizes in (*shared, *self.problem.slices)
        ]
        options = self.candidates[:, at.OPTION]
        firsts = self.sets[self.candidates[:, at.RANK] == 0]
        choosy = (np.bincount(firsts) > 1).nonzero()[0].tolist()
        ties += [_Tie({which: self._replicas[which]}, 1, options) for which in choosy]
        return sorted(ties, key=lambda tie: (tie.times, -len(tie.sizes)))

    def _grow(self, bundle: Bundle, ties: Sequence[_Tie]) -> None:
        loose, sets = set(bundle.sizes), self.sets[bundle.rows]
        for index, (sizes, times, domains, exclusive) in enumerate(ties):
            if sizes.keys() <= loose and times % bundle.times == 0:
                loose -= sizes.keys()
                own = np.isin(sets, list(sizes)) & (domains[bundle.rows] >= 0)
                rows = bundle.rows[own]
                parents, _, cells = pairs_of(bundle.cells[own], domains[rows])
                inner = Bundle(sizes, times, rows, cells, parents, exclusive)
                self._grow(inner, ties[index + 1 :])
                bundle.inner.append(inner)
        # The largest are the hardest to find a domain for.
        bundle.inner.sort(key=lambda inner: -sum(inner.sizes.values()))
        for which in sorted(loose):
            own = (sets == which).nonzero()[0]
            own = own[np.argsort(bundle.cells[own], kind="stable")]
            rows, cells = bundle.rows[own], np.arange(len(own))
            bundle.inner.append(
                Bundle({which: 1}, self._replicas[which], rows, cells, bundle.cells[own])
            )
