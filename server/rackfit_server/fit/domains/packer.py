"""A greedy placement in few domains. For a lone pod set with only local links it cannot fail."""

from collections.abc import Sequence

import numpy as np

from rackfit_server.fit.domains.bundles import Bundle, Bundles
from rackfit_server.fit.domains.narrowing import fewest, pairs_of, shares, snuggest, sums
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.binding import open_candidates
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.supply.columns import Mask

# Each trial of what cells can really hold takes an eighth off those that fall short.
_TRIALS = 16


class DomainPacker:
    def __init__(
        self, bundles: Bundles, levels: Sequence[Ints] = (), weights: Sequence[int] = ()
    ) -> None:
        """`levels` give each node's domain. A pod set with a weight, which is what a replica takes
        of the scarce thing, is kept in few of them."""
        self._problem, self._bundles, self._levels = bundles.problem, bundles, levels
        self._table = self._problem.table
        self._weights = np.array(weights or [0] * len(self._problem.pod_sets), np.int64)
        self._on = np.zeros(len(bundles.candidates), np.int64)

    def placement(self) -> Ints:
        """Rows that have yet to be checked and put in order. They may leave replicas out."""
        self._fill(self._bundles.root, np.ones(1, np.int64), None)
        rows = self._bundles.candidates[self._on > 0, : at.OPTION]
        rows[:, at.REPLICAS] = self._on[self._on > 0]
        return rows

    def _fill(self, bundle: Bundle, times: Ints, near: Mask | None) -> None:
        """Put the bundle in each cell so many times, on the nodes `near` where they suffice."""
        if not bundle.inner:
            self._on[bundle.rows] += times
            return
        if len(bundle.inner) > 1 and self._levels and np.count_nonzero(times) == 1:
            near = self._region(bundle, times, near)
        for inner in bundle.inner:
            wanted, spare = times * (inner.times // bundle.times), self._spare(inner)
            if near is not None and self._weight(inner):
                nearby = spare * near[self._bundles.nodes]
                if (dealt := self._deal(inner, wanted, nearby)).sum() == wanted.sum():
                    self._fill(inner, dealt, near)
                    continue
            self._fill(inner, self._deal(inner, wanted, spare), None)

    def _deal(self, bundle: Bundle, wanted: Ints, spare: Ints) -> Ints:
        """Share out among the bundle's cells what each cell around them wants."""
        rooms = self._bundles.room(bundle, spare) * (wanted[bundle.parents] > 0)
        if len(bundle.sizes) > 1:
            rooms = self._proven(bundle, rooms)
        if not rooms.any():
            return rooms
        total, dealt = int(wanted.sum()), np.zeros_like(rooms)
        one_parent = np.count_nonzero(wanted) == 1
        if one_parent and bundle.inner and total == 1:
            dealt[self._best_cell(bundle, rooms, spare)] = 1
            return dealt
        nodes = np.zeros(len(rooms), np.int64)
        nodes[bundle.cells] = self._bundles.nodes[bundle.rows]
        levels = [level[nodes] for level in self._levels] if self._weight(bundle) else []
        cells, keys = rooms.nonzero()[0], list[Ints]()
        if one_parent:
            cells = fewest(
                rooms, total, [*levels, np.arange(len(rooms))] if bundle.inner else levels
            )
        for level in levels:
            keys += [-sums(level, rooms)[level], level]
        if bundle.inner:
            keys.append(-rooms)
        else:
            keys.append(self._table.tier[self._problem.row(min(bundle.sizes)).tier_row, nodes])
        cells = cells[np.lexsort([key[cells] for key in (*reversed(keys), bundle.parents)])]
        dealt[cells] = shares(bundle.parents[cells], rooms[cells], wanted)
        return dealt

    def _proven(self, bundle: Bundle, rooms: Ints) -> Ints:
        """Several pod sets compete for a cell's nodes, so try them in all the cells at once."""
        before, size = self._on, sum(bundle.sizes.values())
        for trial in range(_TRIALS):
            self._on = before.copy()
            self._fill(bundle, rooms, None)
            short = sums(bundle.cells, (self._on - before)[bundle.rows], len(rooms)) < rooms * size
            if not short.any():
                break
            rooms = np.where(short, rooms * 7 // 8 if trial < _TRIALS - 1 else 0, rooms)
        self._on = before
        return rooms

    def _best_cell(self, bundle: Bundle, rooms: Ints, spare: Ints) -> int:
        weighed = bool(self._weight(bundle))
        weights = self._weights if weighed else np.ones_like(self._weights)
        cells, nodes, held = self._weighed(bundle, rooms > 0, spare, weights)
        levels = [level[nodes] for level in self._levels] if weighed else []
        return snuggest(cells, held, self._weight(bundle), levels)

    def _region(self, bundle: Bundle, times: Ints, near: Mask | None) -> Mask | None:
        """The fewest domains that seem to hold all the bundle's pod sets together."""
        if not (wanted := self._weight(bundle) * int(times.sum())):
            return near
        _, nodes, held = self._weighed(bundle, times > 0, self._spare(bundle), self._weights)
        if near is not None and held[near[nodes]].sum() >= wanted:
            held = held * near[nodes]
        region = np.zeros(len(self._table.nodes), np.bool_)
        region[nodes[fewest(held, wanted, [level[nodes] for level in self._levels])]] = True
        return region

    def _weighed(
        self, bundle: Bundle, cells: Mask, spare: Ints, weights: Ints
    ) -> tuple[Ints, Ints, Ints]:
        """Each node of these cells: its cell, its place, and the most weight that it can take."""
        own = cells[bundle.cells]
        rows = bundle.rows[own]
        held = spare[rows] * weights[self._bundles.sets[rows]]
        if len(bundle.sizes) == 1:
            return bundle.cells[own], self._bundles.nodes[rows], held
        owners, nodes, pair = pairs_of(bundle.cells[own], self._bundles.nodes[rows])
        most = np.zeros(len(nodes), np.int64)
        np.maximum.at(most, pair, held)
        return owners, nodes, most

    def _weight(self, bundle: Bundle) -> int:
        return sum(int(self._weights[which]) * size for which, size in bundle.sizes.items())

    def _spare(self, bundle: Bundle) -> Ints:
        """The room of the bundle's candidates, beside what is placed so far."""
        rows, spare = self._on.nonzero()[0], np.zeros_like(self._on)
        on = np.concatenate([self._on[rows], np.zeros_like(bundle.rows)])
        asked = self._bundles.candidates[np.concatenate([rows, bundle.rows])]
        found = open_candidates(self._table.arrays, self._problem.asked, asked, on)
        spare[bundle.rows] = found[len(rows) :]
        return spare
