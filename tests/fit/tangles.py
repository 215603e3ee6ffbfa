"""Drawn workloads whose pods bear on each other, and a brute force that asks `verify`."""

from collections import Counter

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_NODE_SELECTOR as CAUSE
from rackfit_server.fit.verify import Binding, Surroundings, is_valid
from rackfit_server.model import traits
from rackfit_server.model.constraints import Apart, AtMost, Beside, Same, Sliced, Spread
from rackfit_server.model.devices import DeviceRequest, View
from rackfit_server.model.labels import EXISTS, IN, Pods, PodTerm, Requirement, equals
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.resources import CPU, GPUS, PODS
from rackfit_server.model.rules import Labelled
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import PodSet, Workload
from tests.fit.edges import A, B, named_cards

KINDS = [Same, AtMost, Sliced, Sliced, Apart, Apart, Beside, Beside, Beside, Spread, Spread, Spread]


def tangle(rng):
    """Nodes, and pod sets of one slice. Each keeps to a few features, so that those meet."""
    kinds, keys = rng.sample(KINDS, 2), rng.choices(["zone", "zone", "rack", traits.NAME], k=2)
    nominating, with_gpus = rng.random() < 0.3, rng.random() < 0.2

    def some_pods():
        apps = frozenset(rng.choice(["a", "a", "b", "ab", "ab", "c"]))
        return Pods((Requirement("app", IN, apps),), frozenset([""]))

    def pod():
        repels = tuple(PodTerm(key, some_pods()) for key in keys if rng.random() < 0.15)
        requests, labels = {CPU: rng.randint(0, 2), GPUS: 1}, {"app": rng.choice("abcd")}
        return Allocation(requests, "", labels, repels, rng.randint(0, 1), rng.random() < 0.15)

    def node(name):
        labels = {key: rng.choice("xy") for key in ("zone", "rack") if rng.random() < 0.9}
        free, cards = {CPU: rng.randint(1, 4), PODS: 9}, {rng.choice([A, B]): [1, 1]}
        pods = [pod() for _ in range(rng.choice([0, 0, 0, 1, 2]))]
        waiting = [pod() for _ in range(rng.choice([0, 1, 1, 2]) * nominating)]
        return Node(
            name, labels, (), free, free, named_cards(cards), False, False, pods, (), waiting
        )

    def constraints(kind, unit):
        own, pods = sorted(set(rng.sample(keys, rng.choice([1, 1, 2])))), some_pods()
        if kind is Same:
            return [Same(CAUSE, "same", key, "g") for key in own]
        if kind is AtMost:
            limits, unless = (("x", 2), ("n0", 1)), ((equals("rack", "y"),),)
            return [AtMost(CAUSE, "few", own[0], "g", 3, rng.randint(1, 2), limits, unless)]
        if kind is Sliced:
            return [Sliced(CAUSE, "sliced", own[0], str(unit), 2, rng.choice(["", "job"]))]
        if kind is Apart:
            return [Apart(CAUSE, "apart", PodTerm(key, some_pods())) for key in own]
        if kind is Beside:
            return [Beside(CAUSE, "beside", tuple(PodTerm(key, some_pods()) for key in own))]
        among = (Labelled(CAUSE, "", (tuple(Requirement(key, EXISTS) for key in own),)),)
        skew, domains = rng.choice([1, 1, 2]), rng.choice([1, 1, 1, 2, 3])
        pods = pods if rng.random() < 0.95 else None
        return [Spread(CAUSE, "even", key, pods, skew, among, domains) for key in own]

    def pod_set(unit):
        own = [kind for kind in dict.fromkeys(kinds) if rng.random() < 0.5]
        return PodSet(
            unit,
            1 + (Sliced in own),
            {CPU: rng.choice([1, 1, 2]), PODS: 1},
            (),
            tuple(each for kind in own for each in constraints(kind, unit)),
            DeviceRequest(1) if with_gpus and rng.random() < 0.7 else None,
            labels={"app": rng.choice("aab")},
            priority=rng.randint(0, 2),
            scheduled=rng.random() < 0.8 or bool(set(own) - {Apart}),
        )

    return [node(f"n{n}") for n in range(rng.randint(2, 4))], [
        *map(pod_set, range(rng.randint(1, 3)))
    ]


def grown(pod_set):
    sliced = any(isinstance(each, Sliced) for each in pod_set.constraints)
    return pod_set._replace(replicas=pod_set.replicas + 1 + sliced)


def some_order_binds(nodes, sets):
    around, seen = Surroundings(nodes, Terms(), View(), nodes), set()
    # Slices are whole only at the end.
    unsliced = [
        each._replace(constraints=tuple(c for c in each.constraints if not isinstance(c, Sliced)))
        for each in sets
    ]

    def extends(steps):
        if (state := tuple(sorted(steps))) in seen:
            return False
        counts = Counter(which for which, _ in steps)
        used, left = sorted(counts), [w for w, each in enumerate(sets) if counts[w] < each.replicas]
        so_far = [unsliced[w]._replace(replicas=counts[w]) for w in used] if left else sets
        bindings = [
            Binding(used.index(w), nodes[p], nodes[p].gpus.skus if sets[w].gpus else (), 1)
            for w, p in steps
        ]
        if not is_valid(around, Workload("", so_far), bindings):
            return False
        seen.add(state)
        return not left or any(extends([*steps, (w, p)]) for w in left for p in range(len(nodes)))

    return extends([])
