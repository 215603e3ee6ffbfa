"""The cause and the figures of one pod set's refusal, beside sums over the nodes' own cards."""

import random
from collections import Counter
from functools import cache
from itertools import count

from rackfit_common.free.amounts import UNLIMITED, Usage
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.fit.engine import decide, recheck
from rackfit_server.fit.explain.report import report
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model import traits
from rackfit_server.model.devices import Device, DeviceRequest, Gpus
from rackfit_server.model.filters import Filter
from rackfit_server.model.labels import equals
from rackfit_server.model.nodes import Node
from rackfit_server.model.resources import CPU, GPUS, NOT_REPORTED, PODS
from rackfit_server.model.rules import IN_SERVICE, Labelled
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import Obstacle, PodSet, Workload
from tests.fit.edges import SKUS, A, B
from tests.support.ask import codes
from tests.support.seeds import seeds

FPGA, DENIED, CORE = "example.com/fpga", "denied", 1000
RULES = Labelled(code.REASON_CODE_NODE_SELECTOR, "x", ((equals("zone", "x"),),)), IN_SERVICE
OPEN, CLOSED = {"zone": "x"}, {"zone": "x", traits.OUT_OF_SERVICE: traits.CORDONED}
LACKS = {FPGA: "INSUFFICIENT_RESOURCE", CPU: "INSUFFICIENT_CPU", PODS: "POD_LIMIT"}
# The kernel looks at near nodes in one way and at far ones in another, and counts block by block.
PLACES = [0, 1, 31, 32, 33, 96, 300, 511, 512, 513, 529]


def machine(labels, free, *cards):
    slots, used = sum(card.slots for card in cards), sum(card.used for card in cards)
    skus = tuple(dict.fromkeys(card.sku for card in cards))
    gpus = Gpus(cards, skus, Usage(slots, used, slots - used, False), True)
    return Node("", labels, (), {FPGA: 1}, free, gpus, False)


ROOMY, IDLE = dict.fromkeys([FPGA, CPU, PODS], 99 * CORE), [Device(A, n) for n in "012"]
FILLERS = [
    machine({}, ROOMY, *IDLE),
    machine(OPEN, dict.fromkeys(ROOMY, 0), Device(A, "0", used=1)),
    machine(OPEN, ROOMY | {CPU: 0}),
    machine(CLOSED, ROOMY, IDLE[0]),
]


@cache
def filled(filler):
    names = [] if filler is None else range(PLACES[-1] + 1)
    allowed = Filter(frozenset(), frozenset([DENIED]), frozenset(), frozenset())
    return Supply([FILLERS[filler]._replace(name=str(n)) for n in names], Terms(), allowed)


def any_node(rng, unit, shared, endless):
    def amount(unit):
        return rng.choices([rng.randint(0, 5) * unit, NOT_REPORTED, UNLIMITED], [20, 1, endless])[0]

    skus = rng.choices(rng.sample(SKUS, rng.randint(1, 3)), k=rng.choice([0, 1, 2, 3, 4, 5]))
    names = [DENIED if rng.random() < 0.15 else "0", *"1234"]
    cards = [
        Device(sku, name, slots=rng.choice([1, 3]) if shared else 1, used=int(rng.random() < 0.2))
        for sku, name in zip(skus, names, strict=False)
    ]
    free = {FPGA: amount(unit), CPU: amount(CORE), PODS: rng.choice([1, 9, 9])}
    return machine(rng.choice([OPEN] * 6 + [CLOSED, {}]), free, *cards)


class Stand:
    """How a node stands with a pod set."""

    def __init__(self, node, pod_set):
        gpus, self.name, self.has = pod_set.gpus, node.name, dict(node.free)
        accepted = [card for card in node.gpus.cards if gpus and gpus.accepts(card.sku)]
        self.kinds = {} if gpus else {None: []}
        for card in (card for card in accepted if card.id != DENIED):
            self.kinds.setdefault(gpus.mixed or card.sku, []).append(card.open)
        self.installed = sum(card.slots for card in accepted if card.id != DENIED)
        self.has[GPUS] = max((sum(map(bool, each)) for each in self.kinds.values()), default=0)
        self.cause = next(
            (rule.code for rule in RULES if not rule.allows(node)),
            0 if self.kinds else code.REASON_CODE_GPUS_FILTERED,
        )
        self.cause = code.REASON_CODE_NO_SUCH_GPU if gpus and not accepted else self.cause

    def room(self, kind, needs):
        slots, each = self.kinds.get(kind, []), needs.get(GPUS)
        rooms = [max(self.has[name], 0) // n for name, n in needs.items() if name != GPUS]
        if each:
            too_many = next(r for r in count(1) if sum(min(n, r) for n in slots) < r * each)
            rooms.append(too_many - 1)
        return min(rooms)


def headline(stands, needs, replicas):
    """The code, and words that hold the figures. None if it fits."""
    suitable = [each for each in stands if not each.cause]
    kinds = {kind for each in suitable for kind in each.kinds}

    def room(*names):
        some = {name: needs[name] for name in names}
        return max((sum(each.room(kind, some) for each in suitable) for kind in kinds), default=0)

    def total(name):
        return min(sum(max(each.has[name], 0) for each in suitable), UNLIMITED)

    if (most := room(*needs)) >= replicas:
        return None
    if not suitable:
        return "", ""
    if any(all(each.has[name] < 0 for each in suitable) for name in needs):
        return "NOT_REPORTED", ""
    said = f"there is room for {most} of {replicas} "
    if GPUS not in needs:
        for name, lack in LACKS.items():
            if (free := total(name)) < needs[name] * replicas:
                return lack, f"have {free // CORE if name == CPU else free:,} ", said
        return "FRAGMENTED", said
    of_kind = [sum(sum(each.kinds.get(kind, ())) for each in suitable) for kind in kinds]
    free, needed = sum(of_kind), needs[GPUS] * replicas
    installed = sum(each.installed for each in suitable)
    closed = sum(each.installed for each in stands if each.cause == IN_SERVICE.code)
    if installed + closed < needed:
        return "TOO_FEW_GPUS", f"have only {installed} ", f", {free} free"
    if installed < needed:
        return "OUT_OF_SERVICE", f"; {free} are free, and {closed} are"
    if free < needed:
        return "GPUS_BUSY", f"only {free} of the {installed} " if free else "none is free"
    if max(of_kind) < needed:
        return "GPUS_MIXED", f"; {free} are free, but at most {max(of_kind)} of"
    if room(GPUS) < replicas:
        largest = max(each.has[GPUS] for each in suitable)
        return "FRAGMENTED", f"; {free} are free", f"at most {largest} for one", said
    for name in FPGA, PODS:
        rooms = (
            min(
                max(s.has[name], 0) // needs[name],
                sum(s.room(k, {GPUS: needs[GPUS]}) for k in kinds),
            )
            for s in suitable
        )
        if sum(rooms) < replicas:
            has = f"have {total(name):,} " if total(name) < UNLIMITED else "which is not free"
            return LACKS[name], has, said
    return "GPUS_STRANDED", f"; {free} are free", said


def exclusions(stands, needs):
    """By a code or a resource: how many nodes, the one that is named, and what it lacks."""
    found, lacks = {}, {}
    for each in stands:
        if not each.cause:
            lacks[each] = {r: n - each.has[r] for r, n in needs.items() if each.has[r] < n}
        unreported = min(each.has.values()) < 0 and code.REASON_CODE_NOT_REPORTED
        if cause := each.cause or unreported:
            found.setdefault(cause, [0, each.name, 0])[0] += 1
    for name in needs:
        if short := [each for each in lacks if name in lacks[each] and each.has[name] >= 0]:
            nearest = min(short, key=lambda each: (len(lacks[each]), lacks[each][name]))
            found[name] = [len(short), nearest.name, lacks[nearest][name]]
    return found


def test_a_refusal_gives_the_true_cause_and_figures():
    seen = Counter()
    for seed in seeds(400, 1500):
        rng = random.Random(seed)
        supply = filled(rng.randrange(len(FILLERS)) if seed % 5 == 0 else None).copy()
        unit, shared = rng.choice([1, 1, 2**31 + 1]), rng.random() < 0.3
        endless = rng.choice([1, 1, 20])
        for place in sorted(rng.sample(PLACES, rng.randint(1, 6))):
            supply.put(any_node(rng, unit, shared, endless)._replace(name=str(place)))
        requests = {FPGA: rng.randint(1, 2) * unit, CPU: rng.randint(1, 3) * CORE, PODS: 1}
        gpus = DeviceRequest(rng.randint(1, 3), rng.choice([(), (), (A,), (A, B)]), seed % 4 == 1)
        pod_set = PodSet(1, 1, requests, RULES, gpus=gpus if seed % 4 else None)
        needs = requests | ({GPUS: gpus.each} if pod_set.gpus else {})
        stands = [Stand(node, pod_set) for node in supply.nodes]
        # A refusal for another reason must not change what is said of the pod set.
        obstacles = [Obstacle(code.REASON_CODE_QUOTA, "")] * (rng.random() < 0.2)
        for replicas in 1, 2, 3, 5:
            workload = Workload("", [pod_set._replace(replicas=replicas)], obstacles=obstacles)
            report(answer := code.GroupFit(), decision := decide(supply, workload))
            del answer.reasons[: len(obstacles)]
            if not (expected := headline(stands, needs, replicas)):
                assert not answer.reasons, seed
                assert obstacles or recheck(decision, supply), seed
                continue
            (reason,), (name,), (cause, *figures) = answer.reasons, codes(answer), expected
            assert name == cause or not cause, seed
            assert [each for each in figures if each not in reason.message] == [], seed
            assert exclusions(stands, needs) == {
                each.resource or each.code: [each.nodes, each.nearest_node, each.lacking]
                for each in reason.exclusions
            }, seed
            seen[cause] += 1
    assert len(seen) == 11
