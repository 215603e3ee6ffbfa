"""Pod sets that may mix kinds of GPU, on nodes that may not say which cards are busy."""

import random
import time
from collections import Counter
from functools import cache
from itertools import combinations, permutations, product

from rackfit_common.free.amounts import Usage
from rackfit_proto.rackfit.v1.fit_pb2 import (
    VERDICT_FITS,
    VERDICT_NO_FIT,
    VERDICT_UNDECIDED,
    GroupFit,
)
from rackfit_server.fit.engine import decide, recheck
from rackfit_server.fit.explain.report import report
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.devices import Device, DeviceRequest, Gpus
from rackfit_server.model.nodes import Node
from rackfit_server.model.resources import PODS
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import Obstacle, PodSet, Workload
from tests.fit.edges import SKUS, A, B, C
from tests.support.seeds import seeds


def machine(name, skus, busy=0, named=False):
    cards = tuple(Device(sku, str(n) * named) for n, sku in enumerate(skus))
    counted = Usage(len(cards), busy, len(cards) - busy, False)
    gpus = Gpus(cards, tuple(dict.fromkeys(skus)), counted, named)
    return Node(name, {}, (), {PODS: 9}, {PODS: 9}, gpus, False)


def mixing(unit, replicas, cards, *skus):
    return PodSet(unit, replicas, {PODS: 1}, (), gpus=DeviceRequest(cards, skus, mixed=True))


@cache
def serves(gpus, requests):
    """Whichever of its cards are the busy ones."""
    wanted = [each.alternatives for each in requests for _ in range(each.each)]
    return all(
        any(all(map(tuple.__contains__, wanted, some)) for some in permutations(free, len(wanted)))
        for free in combinations([card.sku for card in gpus.cards], gpus.counted.free)
    )


def all_served(nodes, placed):
    return all(serves(n.gpus, tuple(gpus for gpus, on in placed if on == n.name)) for n in nodes)


def some_way_serves(nodes, sets):
    replicas = [each.gpus for each in sets for _ in range(each.replicas)]
    every = product([node.name for node in nodes], repeat=len(replicas))
    return any(all_served(nodes, [*zip(replicas, on, strict=True)]) for on in every)


def assert_blames_just_those_that_fail_alone(refusal, nodes, sets):
    report(answer := GroupFit(), refusal)
    blamed = {each.unit_ids[0] for each in answer.reasons if len(each.unit_ids) == 1}
    assert blamed == {each.unit for each in sets if not some_way_serves(nodes, [each])}


def test_a_fit_holds_whichever_cards_are_busy_and_is_never_missed():
    seen = Counter()
    for seed in seeds(150, 1000):
        rng = random.Random(seed)
        nodes = [
            machine(name, rng.choices(SKUS, k=rng.randint(3, 5)), 0 if named else busy, named)
            for name in "ab"[: rng.randint(1, 2)]
            for named, busy in [(rng.random() < 0.25, rng.choice([0, 1, 1, 1]))]
        ]
        sets = [
            mixing(unit, rng.choice([1, 1, 2]), rng.randint(1, 2), *skus)
            for unit, skus in enumerate(rng.sample([(A, B), (B, C), (A, B, C), (A,)], 2))
        ]
        plain = PodSet(2, 1, {PODS: 1}, ())
        fits = some_way_serves(nodes, sets)
        decision = decide(
            Supply(nodes, Terms()), Workload("", [*sets, plain]), time.monotonic() + 600
        )
        if decision.verdict == VERDICT_UNDECIDED:
            # The answer would have to name cards on one node, and cannot on another.
            assert (fits, len({node.gpus.named for node in nodes})) == (True, 2), seed
        else:
            assert decision.verdict == (VERDICT_FITS if fits else VERDICT_NO_FIT), seed
        if decision.verdict == VERDICT_NO_FIT:
            assert_blames_just_those_that_fail_alone(decision, nodes, sets)
        stopped = decide(Supply(nodes, Terms()), Workload("", sets, obstacles=[Obstacle(0, "")]))
        assert_blames_just_those_that_fail_alone(stopped, nodes, sets)
        placed = [
            (sets[decision.pod_sets[each.pod_set].unit].gpus, each.node.name)
            for each in decision.bindings()
            for _ in range(each.replicas * (decision.pod_sets[each.pod_set].unit != plain.unit))
        ]
        assert all_served(nodes, placed), seed
        seen[decision.verdict] += 1
    assert min(seen[VERDICT_FITS], seen[VERDICT_NO_FIT]) > seen.total() / 5


def test_a_fit_by_unions_stands_only_on_nodes_as_they_were_that_name_no_cards():
    hidden = machine("hidden", [A, B, C, C], busy=1)
    sets = [mixing(0, 1, 1, A, B), mixing(1, 1, 2, A, B, C), PodSet(3, 1, {PODS: 1}, ())]
    decision = decide(supply := Supply([hidden], Terms()), Workload("", sets))
    assert decision.verdict == VERDICT_FITS
    assert recheck(decision, supply)
    assert not recheck(decision, Supply([machine("hidden", [A, B, C, C, C], busy=2)], Terms()))
    more = Workload("", [*sets, mixing(2, 1, 4, A, B, C)])
    decision = decide(Supply([hidden, machine("named", [A, C, C, C], named=True)], Terms()), more)
    assert (decision.verdict, len(decision.doubts)) == (VERDICT_UNDECIDED, 1)
    of_one_kind = Supply([hidden, machine("named", [C] * 4, named=True)], Terms())
    assert decide(of_one_kind, more).verdict == VERDICT_FITS
