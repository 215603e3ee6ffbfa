"""An index of a cluster's allocations, by their labels and by whom they repel."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.supply.columns import Columns, Mask, grown
from rackfit_server.model.labels import EXISTS, IN, Labels, Pods, PodTerm, Requirement, matches
from rackfit_server.model.nodes import Allocation, Node

_VACANT = Allocation({}, replicas=0)
_NAMESPACE = " namespace"
Anchor = tuple[str, str | None] | None
"""A label that a pod must have to match some term, with any value if that is None."""


def _read(pod: Allocation, key: Any) -> Hashable:
    return pod.namespace if key == _NAMESPACE else pod.labels.get(key)


class PodIndex:
    """Nodes go by their places in the table."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.pods: list[Allocation] = []
        self.nominated_on: set[int] = set()
        self.held_on: set[int] = set()
        self.repelled_keys: Counter[str] = Counter()
        self._repelling: dict[Anchor, dict[PodTerm, Counter[int]]] = {}
        self._borrowed: set[Anchor] = set()
        """Those whose terms a copy shares, until one of the two changes them."""
        self.labels = Columns(self.pods, _read)
        self._rows_on: dict[int, Sequence[int]] = {}
        self._vacant: list[int] = []
        for place, node in enumerate(nodes):
            if pods := node.allocations:
                self._rows_on[place] = range(len(self.pods), len(self.pods) + len(pods))
                self.pods += pods
                for pod in pods:
                    if pod.repels:
                        self._count_terms(pod, place, 1)
            self._note(place, node)
        self._figures: Ints = np.zeros((3, len(self.pods)), np.int64)
        """Each row's node, its replicas, and those that are not terminating."""
        for place, rows in self._rows_on.items():
            self._figures[0, rows[0] : rows[-1] + 1] = place
        self._figures[1] = [pod.replicas for pod in self.pods]
        self._figures[2] = [0 if pod.terminating else pod.replicas for pod in self.pods]

    def put(self, place: int, node: Node | None) -> None:
        pods, rows = node.allocations if node else (), list(self._rows_on.pop(place, ()))
        while len(rows) < len(pods):
            rows.append(self._vacant.pop() if self._vacant else len(self.pods))
            self.pods += [_VACANT] * (rows[-1] == len(self.pods))
        self._figures, changed = grown(self._figures, 0, len(self.pods)), []
        for index, row in enumerate(rows):
            pod = pods[index] if index < len(pods) else _VACANT
            if pod != self.pods[row]:
                self._count_terms(self.pods[row], place, -1)
                self._count_terms(pod, place, 1)
                self._figures[:, row] = place, pod.replicas, 0 if pod.terminating else pod.replicas
                changed.append(row)
            self.pods[row] = pod
        self.labels.refresh(changed)
        self._vacant += rows[len(pods) :]
        if pods:
            self._rows_on[place] = rows[: len(pods)]
        self.nominated_on.discard(place)
        self.held_on.discard(place)
        if node:
            self._note(place, node)

    def select(self, wanted: Sequence[Pods], namespace_labels: Callable[[str], Labels]) -> Ints:
        """The rows of the pods that are among each of `wanted`."""
        mask: Mask = self._figures[1, : len(self.pods)] > 0
        for labels, namespaces, selector in wanted:
            if labels:
                mask &= self.labels.matching(labels)
            if selector is None:
                mask &= self.labels.meeting(Requirement(_NAMESPACE, IN, namespaces))
            elif selector:
                known = self.labels.column(_NAMESPACE).values
                chosen = namespaces.union(
                    n for n in known if matches(selector, namespace_labels(n))
                )
                mask &= self.labels.meeting(Requirement(_NAMESPACE, IN, chosen))
        return mask.nonzero()[0]

    def nodes(self, rows: Ints) -> Ints:
        return np.take(self._figures[0], rows)

    def replicas(self, rows: Ints, terminating: bool) -> Ints:
        return np.take(self._figures[1 if terminating else 2], rows)

    @property
    def repels(self) -> bool:
        return bool(self._repelling)

    def repelling(self, labels: Labels) -> Iterator[tuple[PodTerm, Counter[int]]]:
        """The terms that may match a pod with these labels, and the nodes whose pods have each."""
        for anchor in anchors_in(labels):
            yield from self._repelling.get(anchor, {}).items()

    def all_repelling(self) -> Iterator[tuple[PodTerm, Counter[int]]]:
        return (pair for terms in self._repelling.values() for pair in terms.items())

    def copy(self) -> "PodIndex":
        twin = copy.copy(self)
        twin.pods, twin._figures = self.pods.copy(), self._figures.copy()
        twin.nominated_on, twin.held_on = self.nominated_on.copy(), self.held_on.copy()
        twin.labels, twin.repelled_keys = self.labels.copy(twin.pods), self.repelled_keys.copy()
        twin._rows_on, twin._vacant = self._rows_on.copy(), self._vacant.copy()
        twin._repelling = self._repelling.copy()
        twin._borrowed, self._borrowed = set(self._repelling), set(self._repelling)
        return twin

    def _note(self, place: int, node: Node) -> None:
        if node.nominated:
            self.nominated_on.add(place)
        if node.held:
            self.held_on.add(place)

    def _count_terms(self, pod: Allocation, place: int, sign: int) -> None:
        for term in pod.repels:
            for requirement in term.pods.labels:
                _add(self.repelled_keys, requirement.key, sign)
            for anchor in anchors_of(term):
                terms = self._repelling.setdefault(anchor, {})
                if anchor in self._borrowed:
                    self._borrowed.remove(anchor)
                    terms = self._repelling[anchor] = {t: n.copy() for t, n in terms.items()}
                _add(terms.setdefault(term, Counter()), place, sign)
                if not terms[term]:
                    del terms[term]
                if not terms:
                    del self._repelling[anchor]


def anchors_in(labels: Labels) -> list[Anchor]:
    return [None, *labels.items(), *((key, None) for key in labels)]


def anchors_of(term: PodTerm) -> Sequence[Anchor]:
    for key, operator, values in term.pods.labels:
        if operator in (IN, EXISTS):
            return [(key, value) for value in values] if operator == IN else [(key, None)]
    return [None]


def _add(counter: Counter[Any], key: Hashable, more: int) -> None:
    counter[key] += more
    if not counter[key]:
        del counter[key]
