"""The counters of one question, and what ties each pod set to them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints, Link
from rackfit_server.fit.supply.columns import Mask
from rackfit_server.fit.supply.table import Table
from rackfit_server.model import traits
from rackfit_server.model.constraints import Sliced


class Bar(NamedTuple):
    """Nodes that a pod set cannot use, whatever else is placed."""

    code: int
    subject: str
    nodes: Mask


@dataclass
class Ties:
    """Links are by the start of their counter."""

    bars: list[Bar] = field(default_factory=list)
    local: dict[int, Link] = field(default_factory=dict)
    entangled: dict[int, Link] = field(default_factory=dict)
    option_key: int = -1
    option_domains: int = 1

    @property
    def links(self) -> tuple[Link, ...]:
        return *self.local.values(), *self.entangled.values()


class Key(NamedTuple):
    """A division of the nodes into domains."""

    row: int
    """In the question's `domains`, or -1 where each node is its own."""
    domains: int
    by_node: bool
    """Whether no domain has two nodes."""


class Counter(NamedTuple):
    key: Key
    start: int
    tracked: bool


class Slices(NamedTuple):
    """Each is in one domain."""

    key: int
    """The row of `domains`, or -1 where each node is its own."""
    times: int
    exclusive: str
    sizes: dict[int, int]
    """Each pod set's replicas in one slice."""


class Counters:
    def __init__(self, table: Table, pod_sets: int) -> None:
        self.table, self.size = table, len(table.nodes)
        self.ties = [Ties() for _ in range(pod_sets)]
        self.entangled = False
        self.slices: dict[tuple[str, str], Slices] = {}
        self.domains: list[Ints] = []
        self._keys: dict[str, Key] = {traits.NAME: Key(-1, self.size, True)}
        self._counters: dict[Hashable, Counter] = {}
        self._cells = 0
        self._bases: list[tuple[Counter, Ints]] = []

    def key(self, label: str) -> Key:
        if label not in self._keys:
            labels = self.table.labels
            domains, by_node = len(labels.column(label).values), labels.most_alike(label) <= 1
            self._keys[label] = Key(self.add_row(labels.ids(label)), domains, by_node)
        return self._keys[label]

    def ids(self, key: Key) -> Ints:
        """Each node's domain, or -1."""
        return np.arange(self.size) if key.row < 0 else self.domains[key.row]

    def among(self, key: Key, nodes: Mask) -> Key:
        """The same domains, with the other nodes in none."""
        return key._replace(row=self.add_row(np.where(nodes, self.ids(key), -1)))

    def add_row(self, numbers: Ints) -> int:
        self.domains.append(numbers)
        return len(self.domains) - 1

    def find(self, name: Hashable) -> Counter | None:
        return self._counters.get(name)

    def counter(
        self, name: Hashable, key: Key, base: Ints | None = None, tracked: bool = False
    ) -> Counter:
        """The counter of this name. A new one's cells start at `base`, else at 0."""
        if name not in self._counters:
            start = self._cells + len(at.COUNTER_HEAD)
            counter = self._counters[name] = Counter(key, start, tracked)
            self._cells = start + key.domains
            if base is not None:
                self._bases.append((counter, base))
        return self._counters[name]

    def link(
        self,
        index: int,
        counter: Counter,
        test: int,
        adds: int = 1,
        most: int = 0,
        extra: int = -1,
        ordered: bool = False,
    ) -> None:
        """`ordered` says that the outcome turns on which replica is bound first."""
        key, start, tracked = counter
        link = Link(test, adds, most, key.row, start, key.domains * tracked, extra)
        if not ordered and (test == at.SAME or key.by_node):
            self.ties[index].local[start] = link
        else:
            self.ties[index].entangled[start], self.entangled = link, True

    def slice(self, index: int, replicas: int, sliced: Sliced) -> None:
        """A replica of a slice cannot move alone, so this always entangles."""
        times = replicas // sliced.size
        fresh = Slices(self.key(sliced.key).row, times, sliced.exclusive, {})
        slices = self.slices.setdefault((sliced.key, sliced.group), fresh)
        assert slices.times * sliced.size == replicas
        slices.sizes[index], self.entangled = sliced.size, True

    def settle_on(self, index: int, keys: Sequence[Key]) -> None:
        """Make these keys' domains part of a pod set's option."""
        ties, (row, domains, _) = self.ties[index], keys[0]
        if len(keys) > 1 or row < 0:
            each = np.stack([self.ids(key) for key in keys])
            combined, ids = np.unique(each, axis=1, return_inverse=True)
            row, domains = self.add_row(np.where(each.min(0) < 0, -1, ids)), combined.shape[1]
        ties.option_key, ties.option_domains = row, domains

    def arrays(self) -> tuple[Ints, Ints]:
        counts = np.zeros(self._cells, np.int64)
        for (key, start, tracked), base in self._bases:
            counts[start : start + key.domains] = base
            if tracked:
                lowest = counts[start + at.LOWEST] = base.min()
                counts[start + at.AT_LOWEST] = np.count_nonzero(base == lowest)
            else:
                counts[start + at.TOTAL] = (base > 0).any()
        if len(self.domains) == 1:
            return self.domains[0].reshape(1, self.size), counts
        return np.array(self.domains, np.int64).reshape(len(self.domains), self.size), counts
