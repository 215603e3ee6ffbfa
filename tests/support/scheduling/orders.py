"""Binding a file's pods one at a time, in every order and to every node that passes."""

import itertools
import json
import random
from collections import Counter

from tests.support.scheduling.admission import RejectedError, admit
from tests.support.scheduling.controllers import WORKLOADS, made_by
from tests.support.scheduling.filters import Filters, Pod
from tests.support.scheduling.objects import Objects, dig, name_of, namespace_of
from tests.support.scheduling.volumes import Volumes


class Orders:
    """`sent` is all that reaches the API server for the file, and `rejected` why some is refused.

    An order is a list of (pod, node name).
    """

    def __init__(self, cluster_items, file_items, namespace="default"):
        cluster = Objects(cluster_items)
        self.sent, owners = _sent(cluster, file_items, namespace)
        try:
            self.stored, self.rejected = admit(self.sent, cluster), None
        except RejectedError as error:
            self.stored, self.rejected = [], str(error)
        stored = Objects(self.stored)
        self.pods = [Pod(item, owners[name_of(item)]) for item in stored.all("Pod")]
        self._filters = Filters(cluster)
        self._volumes = Volumes(cluster, stored.all("PersistentVolumeClaim"))
        nodes = [name_of(node) for node in cluster.all("Node")]
        self._running, self._nominated = [], []
        for item in cluster.all("Pod"):
            if dig(item, "status", "phase") in ("Succeeded", "Failed"):
                continue
            if node := item["spec"].get("nodeName"):
                self._running.append((Pod(item), node))
            elif node := dig(item, "status", "nominatedNodeName"):
                self._nominated.append((Pod(item), node))
        # Of pods that no rule tells apart, it is enough to bind the first that waits.
        text, first = json.dumps([cluster_items, file_items]), {}
        self._twin = {
            pod: first.setdefault(
                repr((pod.workload, pod.spec, [i for i in pod.labels.items() if i[0] in text])), pod
            )
            for pod in self.pods
        }
        self._suited = {p: [n for n in nodes if self._filters.suits(p, n)] for p in first.values()}

    def unbound_mounts(self):
        return sum(self._volumes.is_unbound(key) for pod in self.pods for key in pod.claims)

    def any_order(self):
        """One that binds every pod, or None."""
        return self.order_for(None)

    def order_for(self, placement):
        """One that ends in a placement, given as a Counter of (workload, node), or None."""
        if self.rejected or not all(self._suited.values()):
            return None
        if placement is not None and placement.total() != len(self.pods):
            return None
        # With many pods, a search that starts badly takes long to back out. Chance is quicker.
        tries = range(300 if placement and len(self.pods) > 10 else 0)
        guesses = (self.random_order(random.Random(seed), placement) for seed in tries)
        ends = itertools.chain(guesses, self._ends(placement))
        return next((end for end in ends if len(end) == len(self.pods)), None)

    def volumes_after(self, order):
        """What each claim that waited for a pod has got, as `Volumes.mount` gives it."""
        taken = {}
        for done, (pod, node) in enumerate(order):
            taken = self._volumes.mount(pod, node, self._running + order[:done], taken)
        return taken

    def dead_end(self):
        """An order after which pods wait and no node passes for any of them, or None."""
        return next((end for end in self._ends(None) if len(end) < len(self.pods)), None)

    def random_order(self, rng, placement=None):
        """One that goes on by chance until it cannot, whether or not pods still wait."""
        order, taken = [], {}
        while step := next(self._steps(order, taken, placement, rng.shuffle), None):
            order, taken = step
        return order

    def _ends(self, placement):
        """Orders that cannot go on: one for each state that they end in."""
        seen = set()

        def go_on(order, taken):
            ended = True
            for longer, now_taken in self._steps(order, taken, placement):
                ended = False
                spots = Counter((self._twin[pod], node) for pod, node in longer)
                state = frozenset(spots.items()), frozenset(now_taken.items())
                if state not in seen:
                    seen.add(state)
                    yield from go_on(longer, now_taken)
            if ended:
                yield order

        return go_on([], {})

    def _steps(self, order, taken, placement, shuffle=lambda _: None):
        done, bound = dict(order), self._running + order
        waiting = {self._twin[pod]: pod for pod in reversed(self.pods) if pod not in done}
        left = placement and placement - Counter((pod.workload, node) for pod, node in order)
        shuffle(pods := list(reversed(waiting.values())))
        for pod in pods:
            shuffle(nodes := list(self._suited[self._twin[pod]]))
            for node in nodes:
                if placement and not left[pod.workload, node]:
                    continue
                ahead = [
                    (other, on)
                    for other, on in self._nominated
                    if on == node and other.priority >= pod.priority
                ]
                views = [bound + ahead, bound] if ahead else [bound]
                if all(self._filters.passes(self._twin[pod], node, view) for view in views):
                    now_taken = self._volumes.mount(pod, node, views[0], taken)
                    if now_taken is not None:
                        yield [*order, (pod, node)], now_taken


def _sent(cluster, file_items, namespace):
    """The objects to create, with pods last, and the name of each pod's workload."""
    others, pods, owners = [], [], {}
    for given in file_items:
        item = given | {"metadata": {"namespace": namespace} | given["metadata"]}
        if item["kind"] != "Pod":
            others.append(item)
        if item["kind"] in WORKLOADS:
            made, claims = made_by(item, cluster.all("Node"))
            pods += made
            owners |= {name_of(pod): name_of(item) for pod in made}
            others += claims
    new = [o for o in others if not cluster.one(o["kind"], name_of(o), namespace_of(o))]
    return new + pods, owners
