"""Every device of a supply, as arrays."""

import threading
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.supply.columns import differing
from rackfit_server.model.cards import stock_of
from rackfit_server.model.nodes import Node
from rackfit_server.model.parts import SLOTS, Stock
from rackfit_server.work.stopping import unbroken

_KEPT_READINGS = 512
_NONE: Ints = np.zeros(0, np.int64)


class Reading(NamedTuple):
    """What a function gives for each kind, as places in `values`. The first value is None."""

    values: list[Any]
    numbers: Ints

    def amounts(self, name: str) -> Ints:
        """Where the values are what a selector takes: how much that is of one capacity."""
        each = np.array([dict(takes or ()).get(name, 0) for takes in self.values], np.int64)
        return each.take(self.numbers)


class Kinds:
    """Kinds keep their numbers, so a selector is asked once about each. Threads share it."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._kinds: list[Hashable] = []
        self._readings: dict[Hashable, Reading] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._kinds)

    def numbers(self, kinds: Sequence[Hashable]) -> list[int]:
        with unbroken(), self._lock:
            for kind in kinds:
                if self._numbers.setdefault(kind, len(self._kinds)) == len(self._kinds):
                    self._kinds.append(kind)
            return [self._numbers[kind] for kind in kinds]

    def read(self, key: Hashable, function: Callable[[Any], Hashable]) -> Reading:
        values, numbers = known = self._readings.get(key) or Reading([None], _NONE)
        if new := self._kinds[len(numbers) :]:
            places = {value: place for place, value in enumerate(values)}
            more = [places.setdefault(function(kind), len(places)) for kind in new]
            if len(self._readings) >= _KEPT_READINGS:
                self._readings = {}
            known = self._readings[key] = Reading(list(places), np.append(numbers, more))
        return known


class PartIndex(NamedTuple):
    """It is never changed. Each array has an entry for each device, a node's all in a row."""

    nodes: Sequence[Node]
    stocks: Sequence[Stock]
    kinds: Kinds
    node: Ints
    position: Ints
    """In its node's stock."""
    kind: Ints
    id: Ints
    """A hash, or 0 for none."""
    state: Ints
    """A hash of its place, of what it has left, and of its node's counters."""
    counted: Ints
    """1 if it would consume counters, and -1 if they cannot cover it."""
    left: dict[str, Ints]

    @classmethod
    def empty(cls) -> "PartIndex":
        return cls((), (), Kinds(), _NONE, _NONE, _NONE, _NONE, _NONE, _NONE, {SLOTS: _NONE})

    def read(self, key: Hashable, function: Callable[[Any], Hashable]) -> Reading:
        """For each device."""
        values, numbers = self.kinds.read(key, function)
        return Reading(values, numbers.take(self.kind))

    def by_node(self, numbers: Ints | NDArray[np.bool_]) -> Ints:
        """For each node, the sum over its devices."""
        sums = np.zeros(len(self.nodes), np.int64)
        np.add.at(sums, self.node, numbers.astype(np.int64, copy=False))
        return sums

    def refreshed(self, nodes: Sequence[Node]) -> "PartIndex":
        """For these nodes. Only those that it has not seen are read."""
        size = len(nodes)
        changed = differing(nodes, self.nodes, size) or []
        if size == len(self.nodes) and not changed:
            return self
        if len(self.kinds) > 2 * len(self.node) + 1024:
            return PartIndex.empty().refreshed(nodes)
        stale = np.arange(max(size, len(self.nodes))) >= size
        stale[changed] = True
        stocks = [*self.stocks[:size], *[Stock()] * (size - len(self.stocks))]
        for place in changed:
            stocks[place] = stock_of(nodes[place])
        parts = [part for place in changed for part in stocks[place].parts]
        rows = list(chain.from_iterable(_rows(place, stocks[place]) for place in changed))
        node, position, ids, state, counted = np.array(rows, np.int64).reshape(-1, 5).T
        kind = np.array(self.kinds.numbers([part.kind for part in parts]), np.int64)
        left = {name: [0] * len(parts) for name in self.left}
        for index, part in enumerate(parts):
            for name, amount in part.left:
                (left.get(name) or left.setdefault(name, [0] * len(parts)))[index] = amount
        kept, nothing = ~stale.take(self.node), np.zeros(len(self.node), np.int64)

        def joined(old: Ints, new: Ints | list[int]) -> Ints:
            return np.concatenate([old[kept], np.asarray(new, np.int64)])

        return PartIndex(
            list(nodes),
            stocks,
            self.kinds,
            joined(self.node, node),
            joined(self.position, position),
            joined(self.kind, kind),
            joined(self.id, ids),
            joined(self.state, state),
            joined(self.counted, counted),
            {name: joined(self.left.get(name, nothing), new) for name, new in left.items()},
        )


def _rows(place: int, stock: Stock) -> list[tuple[int, int, int, int, int]]:
    counters, starved = hash(stock.counters), set(map(id, stock.starved()))
    return [
        (
            place,
            position,
            hash(part.id),
            hash((position, part.left, part.consumes, part.in_use, counters)),
            -1 if id(part) in starved else bool(part.consumes and not part.in_use),
        )
        for position, part in enumerate(stock.parts)
    ]
