"""One cluster, ready for questions."""

import copy
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from rackfit_server.fit.kernel.layout import END, Ints
from rackfit_server.fit.parts.index import PartIndex
from rackfit_server.fit.supply.columns import differing
from rackfit_server.fit.supply.pods import PodIndex
from rackfit_server.fit.supply.table import Table
from rackfit_server.hardware.skus import Sku
from rackfit_server.model.devices import DeviceRequest, View, is_vague
from rackfit_server.model.filters import Filter
from rackfit_server.model.labels import Labels, Pods, PodTerm
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.resources import PODS
from rackfit_server.model.rules import Rule
from rackfit_server.model.terms import Terms
from rackfit_server.work.memory_budget import need
from rackfit_server.work.stopping import briefly

T = TypeVar("T")

# With room for the copies that advice and plans make of a copy.
_COPIES = 3


class Supply:
    """Implements model.groups.Cluster.

    One thread owns a Supply, since the kernel scribbles on it. Give others a `copy`, or let
    them make their own from `frozen`.
    """

    def __init__(self, nodes: Iterable[Node], terms: Terms, allowed: Filter | None = None) -> None:
        self.terms = terms
        self.nodes = list(nodes)
        self.index = {node.name: place for place, node in enumerate(self.nodes)}
        self.table = Table(self.nodes, View(allowed))
        self.span: Ints = np.array([[0, len(self.nodes), 0]], np.int64)
        self.pod_index = PodIndex(self.nodes)
        self._shares_index = self._shares_pod_index = False
        self._mixed: Supply | None = None
        self._frozen: weakref.ref[Supply] | None = None
        self._vague: tuple[object, int, Sequence[Sku]] = None, 0, ()
        self._parts = [PartIndex.empty()]
        """The latest, which copies share, so that a worker's is of use to the next question."""

    @property
    def allowed(self) -> Filter | None:
        return self.table.view.allowed

    def has(self, node: Node) -> bool:
        """Whether it has this very object."""
        return node.name in self.index and self.nodes[self.index[node.name]] is node

    def put(self, node: Node) -> None:
        if node.name not in self.index:
            self._own_index()[node.name] = len(self.nodes)
        place = self.index[node.name]
        self._index_pods(place, node)
        self.table.put(place, node)
        self._changed()
        if self.table.wasteful:
            self.table = Table(self.nodes, self.table.view)

    def remove(self, name: str) -> None:
        place, last = self._own_index().pop(name), self.nodes[-1]
        self._index_pods(len(self.nodes) - 1, None)
        self.table.splice(len(self.nodes) - 1, (), last=True)
        if last.name != name:
            self.index[last.name] = place
            self.put(last)
        self._changed()

    def extend(self, idle: Sequence[Node]) -> None:
        """Add nodes that have new names and no allocations."""
        self._own_index().update((n.name, place) for place, n in enumerate(idle, len(self.nodes)))
        self.table.splice(len(self.nodes), idle)
        self._changed()

    def first(self, nodes: int) -> "Supply":
        """For one question of rules and amounts alone. Only a fit is then true of all the nodes."""
        view = copy.copy(self)
        view.span = np.array([[0, nodes, 0]], np.int64)
        return view

    def set_absent(self, places: Ints) -> None:
        self.table.set_absent(places)
        self._changed()

    def restrict(self, allowed: Filter) -> None:
        """Offer only the GPUs that pass the filter."""
        self.table = Table(self.nodes, View(allowed))
        self._changed()

    def mixing(self, requests: tuple[DeviceRequest, ...]) -> "Supply":
        """As a question sees it that does not tell apart the SKUs which these treat alike."""
        if self.table.gpus.shape[1] == 1 or self.table.view.mixing == requests:
            return self
        if self._mixed is None or self._mixed.table.view.mixing != requests:
            self._mixed = self.copy()
            table = self._mixed.table
            table.view = table.view._replace(mixing=requests)
            for place, node in enumerate(self.nodes):
                if len(node.gpus.skus) > 1:
                    table.put(place, node)
            table.figures(PODS)[:] = self.table.figures(PODS)
        self._mixed.terms = self.terms
        return self._mixed

    def copy(self) -> "Supply":
        need("copies", _COPIES * self.size)
        self._shares_index = self._shares_pod_index = True
        twin = copy.copy(self)
        twin.table, twin.span = self.table.copy(), self.span.copy()
        twin.nodes, twin._mixed, twin._frozen = twin.table.nodes, None, None
        return twin

    @property
    def size(self) -> int:
        """About how many bytes a copy takes."""
        return self.table.size

    def frozen(self) -> "Supply":
        """As it is now, for any thread to `copy` and none to ask. Calls that wait share one."""
        frozen = self._frozen() if self._frozen else None
        if frozen is None or frozen.terms is not self.terms:
            frozen = self.copy()
            self._frozen = weakref.ref(frozen)
        return frozen

    def briefly(self, question: Callable[[], T]) -> T | None:
        """Put a question to it on the event loop. None if that was taking too long."""
        answer = briefly(question)
        if answer is None:
            self._mixed = None
            self.table.recover()
        return answer

    def adopt(self, other: "Supply") -> None:
        """Keep the indexes that a worker built on a copy, so that the next question is quick."""

        def adopt() -> bool:
            self.table.adopt(other.table)
            self.pod_index.labels.adopt(other.pod_index.labels)
            return True

        self.briefly(adopt)

    def parts(self) -> PartIndex:
        index = self._parts[0] = self._parts[0].refreshed(self.nodes)
        return index

    def unread_parts(self) -> int:
        unread = differing(self.nodes, self._parts[0].nodes)
        return len(self.nodes if unread is None else unread)

    def select(self, rules: Sequence[Rule]) -> list[int]:
        places: list[int] = self.table.passing(rules).nonzero()[0].tolist()
        return places

    @property
    def vague_gpus(self) -> Sequence[Sku]:
        kinds, (read, count, vague) = self.table.kinds, self._vague
        if kinds is not read or len(kinds) != count:
            vague = tuple({sku: None for kind in kinds for sku in kind if is_vague(sku)})
            self._vague = kinds, len(kinds), vague
        return vague

    def has_free(self, sku: Sku) -> bool:
        kinds, free = self.table.gpus[:2, :, : len(self.nodes)]
        return bool(np.array([sku in kind for kind in self.table.kinds])[kinds[free > 0]].any())

    def has_label(self, key: str) -> bool:
        return self.table.labels.most_alike(key) > 0

    def values(self, key: str) -> list[str]:
        return self.table.labels.present(key)

    def lists(self, resource: str) -> bool:
        self.table.trim()
        return bool((self.table.figures(resource) >= 0).any())

    def pods(self, wanted: Pods) -> list[tuple[int, Allocation]]:
        index = self.pod_index
        rows = index.select([wanted], self.namespace_labels)
        pods = map(index.pods.__getitem__, rows.tolist())
        return list(zip(index.nodes(rows).tolist(), pods, strict=True))

    def hosting(self, wanted: Pods) -> list[int]:
        rows = self.pod_index.select([wanted], self.namespace_labels)
        places: list[int] = np.bincount(self.pod_index.nodes(rows)).nonzero()[0].tolist()
        return places

    def repelling(self) -> Iterator[tuple[PodTerm, Iterable[int]]]:
        return self.pod_index.all_repelling()

    def held(self) -> Iterator[tuple[int, Allocation]]:
        return ((at, each) for at in self.pod_index.held_on for each in self.nodes[at].held)

    def nominated(self) -> Iterator[tuple[int, Allocation]]:
        places = sorted(self.pod_index.nominated_on)
        return ((place, each) for place in places for each in self.nodes[place].nominated)

    def repelled_keys(self) -> set[str]:
        terms = (term for _, pod in self.nominated() for term in pod.repels)
        return {*self.pod_index.repelled_keys, *(r.key for t in terms for r in t.pods.labels)}

    def namespace_labels(self, namespace: str) -> Labels:
        return self.terms.namespace_labels(namespace)

    def _own_index(self) -> dict[str, int]:
        if self._shares_index:
            self.index, self._shares_index = self.index.copy(), False
        return self.index

    def _index_pods(self, place: int, node: Node | None) -> None:
        old = self.nodes[place] if place < len(self.nodes) else None
        if _used(old) or _used(node):
            if self._shares_pod_index:
                self.pod_index, self._shares_pod_index = self.pod_index.copy(), False
            self.pod_index.put(place, node)

    def _changed(self) -> None:
        self.span[0, END], self._mixed, self._frozen = len(self.nodes), None, None


def _used(node: Node | None) -> bool:
    return node is not None and bool(node.pods or node.held or node.nominated)
