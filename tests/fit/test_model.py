"""The engine on the bare model, beside `verify` asked about every order."""

import random
import time
from collections import Counter

import pytest

from rackfit_proto.rackfit.v1.fit_pb2 import (
    REASON_CODE_FACT_UNKNOWN,
    REASON_CODE_NODE_SELECTOR,
    VERDICT_FITS,
    VERDICT_NO_FIT,
    VERDICT_UNDECIDED,
    GroupFit,
)
from rackfit_server.fit import stages
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain.report import report
from rackfit_server.fit.ordering import Ordering
from rackfit_server.fit.solver.regions import Regions
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.fit.verify import Surroundings, is_valid
from rackfit_server.model import traits
from rackfit_server.model.constraints import Apart, AtMost, Beside, Same, Spread
from rackfit_server.model.devices import DeviceRequest, View
from rackfit_server.model.labels import EXISTS, NOT_IN, Pods, PodTerm, Requirement, equals
from rackfit_server.model.nodes import Allocation, Node, Taint
from rackfit_server.model.parts import SLOTS, Part, Stock
from rackfit_server.model.resources import CPU, GPUS, PODS
from rackfit_server.model.rules import Labelled, Tolerating, Toleration
from rackfit_server.model.terms import Terms
from rackfit_server.model.workloads import Doubt, PodSet, Workload
from tests.fit.corners import pairs, pods, spread
from tests.fit.tangles import some_order_binds
from tests.fit.test_verify import wanting
from tests.support import build
from tests.support.ask import amounts, codes, supply_of
from tests.support.seeds import seeds

FPGA = "example.com/fpga"
KEYS = ["zone", "rack", traits.NAME]
CAUSE = REASON_CODE_NODE_SELECTOR


def some_pods(rng):
    app = frozenset(rng.sample("abc", rng.choice([1, 1, 2])))
    return Pods((Requirement("app", rng.choice(["In", "In", "In", NOT_IN]), app),), frozenset("n"))


def any_pod(rng):
    repels = (PodTerm(rng.choice(KEYS), some_pods(rng)),) * (rng.random() < 0.15)
    labels, leaving = {"app": rng.choice("abcd")}, rng.random() < 0.2
    return Allocation({CPU: 1, PODS: 1}, "n", labels, repels, rng.randint(0, 1), leaving)


def any_node(rng, name):
    labels = {key: rng.choice("xy") for key in KEYS[:2] if rng.random() < 0.93}
    free = {CPU: rng.randint(2, 6), PODS: 9, FPGA: rng.choice([0, 2, 3, 3])}
    return Node.blank()._replace(
        name=name,
        labels=labels,
        taints=(Taint("team", rng.choice("xy"), "NoSchedule"),) * (rng.random() < 0.1),
        allocatable=free,
        free=free,
        pods=[any_pod(rng) for _ in range(rng.choice([0, 0, 1, 2]))],
        nominated=[any_pod(rng)] * (rng.random() < 0.12),
    )


def any_constraints(rng):
    one, other = rng.sample(KEYS, 2)
    keys = [one, other][: rng.choice([1, 1, 2])]
    among = (
        Labelled(REASON_CODE_NODE_SELECTOR, "", (tuple(Requirement(key, EXISTS) for key in keys),)),
    )
    spread_over, company = some_pods(rng), some_pods(rng)
    menu = [
        [Same(CAUSE, "same", one, "g")],
        [
            AtMost(
                CAUSE, "few", "zone", "g", 2, limits=(("x", 1),), unless=((equals("rack", "y"),),)
            )
        ],
        [Apart(CAUSE, "apart", PodTerm(other, some_pods(rng)))],
        [Beside(CAUSE, "beside", tuple(PodTerm(key, company) for key in keys))],
        [Spread(CAUSE, "even", key, spread_over, 1, among, rng.choice([1, 1, 3])) for key in keys],
    ]
    return tuple(each for choice in rng.sample(menu, rng.choice([0, 1, 1, 2])) for each in choice)


def any_workload(rng):
    rules = (Tolerating((Toleration("team", "x"),)),)
    return Workload(
        "",
        [
            PodSet(
                unit,
                rng.randint(1, 2 if unit else 3),
                {FPGA: rng.choice([0, 0, 1]), CPU: rng.randint(1, 3), PODS: 1},
                rules,
                any_constraints(rng),
                namespace="n",
                labels={"app": rng.choice("abc")},
                priority=rng.choice([0, 0, 0, 1, 2]),
            )
            for unit in range(rng.randint(1, 3))
        ],
    )


def answer(supply, workload):
    fit = GroupFit()
    report(fit, decision := decide(supply, workload, time.monotonic() + 60))
    return decision, fit


def test_the_engine_agrees_with_verify():
    ended = Counter()
    for seed in seeds(120, 600):
        rng = random.Random(seed)
        nodes, workload = [any_node(rng, f"n{i}") for i in range(3)], any_workload(rng)
        supply = Supply(nodes, Terms())
        before, (decision, fit) = amounts(supply), answer(supply, workload)
        expected = VERDICT_FITS if some_order_binds(nodes, workload.pod_sets) else VERDICT_NO_FIT
        assert (fit.verdict, amounts(supply)) == (expected, before), seed
        if expected == VERDICT_FITS:
            placed = workload._replace(pod_sets=decision.pod_sets)
            around = Surroundings(nodes, Terms(), View(), nodes)
            assert is_valid(around, placed, decision.bindings()), seed
        else:
            assert fit.reasons, seed
        ended[expected] += 1
    assert min(ended[VERDICT_FITS], ended[VERDICT_NO_FIT]) > ended.total() / 5


def test_a_lone_spread_takes_as_many_replicas_as_can_be_bound_one_by_one():
    web = Allocation({}, labels={"app": "a"})
    for seed in seeds(60, 400):
        rng = random.Random(seed)
        skew, zones = rng.choice([1, 1, 2]), range(rng.randint(2, 5))
        nodes = [
            Node.blank()._replace(
                name=str(zone),
                labels={"zone": str(zone)},
                free={CPU: rng.randint(2, 8), PODS: 99},
                pods=[web] * rng.randint(0, 3),
                nominated=[web] * rng.choice([0, 0, 1]),
            )
            for zone in zones
        ]
        bound = [0] * len(nodes)
        # A replica never stands in the way of one in another zone, so any order gets as far.
        for zone, node in [*enumerate(nodes)] * 12:
            seen = [len(each.pods) + more for each, more in zip(nodes, bound, strict=True)]
            seen[zone] += len(node.nominated)
            bound[zone] += bound[zone] < node.free[CPU] and seen[zone] + 1 - min(seen) <= skew
        for more, expected in (0, VERDICT_FITS), (1, VERDICT_NO_FIT):
            if replicas := sum(bound) + more:
                workload = Workload("", [pods("a", replicas, spread("a", skew))])
                assert answer(Supply(nodes, Terms()), workload)[0].verdict == expected, seed


def test_a_slice_passes_a_zone_that_holds_it_only_in_total_with_no_search():
    nodes = [
        Node.blank()._replace(name=f"n{n}", labels={"zone": zone}, free={CPU: cpu, PODS: 9})
        for n, (zone, cpu) in enumerate([("x", 4), ("x", 4), *[("y", 9)] * 3])
    ]
    sets = [pods("a", 1, pairs()._replace(size=1), cpu=2), pods("b", 2, pairs(), cpu=3)]
    assert decide(Supply(nodes, Terms()), Workload("", sets)).verdict == VERDICT_FITS


def test_a_pod_with_no_spread_of_its_own_can_even_out_anothers():
    nodes = [
        Node.blank()._replace(name=name, free={CPU: cpu, PODS: 9})
        for name, cpu in (("large", 4), ("small", 1))
    ]
    even = Spread(CAUSE, "even", traits.NAME, Pods((), frozenset([""])), 1, ())
    sets = [PodSet(1, 2, {CPU: 2, PODS: 1}, (), (even,)), PodSet(2, 1, {CPU: 1, PODS: 1}, ())]
    for asked, expected in ((sets[:1], VERDICT_NO_FIT), (sets, VERDICT_FITS)):
        assert answer(Supply(nodes, Terms()), Workload("", asked))[0].verdict == expected


def test_gpus_by_kind_leave_room_for_a_nominated_pod():
    (node,) = supply_of(build.cluster(build.node("a", gpu=2))).nodes
    supply = Supply([node._replace(nominated=[Allocation({GPUS: 1})])], Terms())
    for cards, expected in ((1, VERDICT_FITS), (2, VERDICT_NO_FIT)):
        asked = PodSet(1, 1, {PODS: 1}, (), gpus=DeviceRequest(cards))
        assert answer(supply, Workload("", [asked]))[0].verdict == expected


def test_regions_change_no_verdict(monkeypatch):
    monkeypatch.setattr("rackfit_server.fit.squeeze.stage._MOST_CELLS", 0)
    monkeypatch.setattr(Ordering, "greedy", lambda _, relaxed, __: relaxed[:0])
    proofs, ruled_out = [], Regions.ruled_out
    monkeypatch.setattr(
        Regions, "ruled_out", lambda *args: proofs.append(ruled_out(*args)) or proofs[-1]
    )
    for seed in seeds(120, 600):
        rng = random.Random(seed)
        supply = Supply([any_node(rng, f"n{i}") for i in range(9)], Terms())
        workload, verdicts = any_workload(rng), set()
        for many in 0, 10_000:
            monkeypatch.setattr(stages, "MANY_CANDIDATES", many)
            verdicts.add(decide(supply, workload, time.monotonic() + 60).verdict)
        assert verdicts in ({VERDICT_FITS}, {VERDICT_NO_FIT}), seed
    assert set(proofs) == {False, True}


def test_a_fit_warns_where_only_low_priority_first_passes_a_nominated_pod():
    free = {CPU: 4, PODS: 9}
    node = Node.blank()._replace(name="n", allocatable=free, free=free)
    waiting = Allocation({CPU: 2, PODS: 1}, "n", {}, (), 1)
    workload = Workload(
        "",
        [PodSet(unit, 1, {CPU: 2, PODS: 1}, (), priority=2 * unit) for unit in range(2)],
        one_at_a_time=True,
    )
    for nominated in [], [waiting]:
        _, fit = answer(Supply([node._replace(nominated=nominated)], Terms()), workload)
        assert (fit.verdict, len(fit.notes)) == (VERDICT_FITS, len(nominated))


def test_a_doubt_matters_only_where_the_answer_turns_on_it():
    def machine(name):
        return Node.blank()._replace(name=name, labels={"sure": name}, free={CPU: 1, PODS: 9})

    supply = Supply([machine("no"), machine("yes")], Terms())
    keep_to = Labelled(REASON_CODE_NODE_SELECTOR, "", ((equals("sure", "yes"),),))

    def asked(replicas, *rules):
        doubts = [Doubt(REASON_CODE_FACT_UNKNOWN, "who knows", (1,), rules)]
        pod_sets = [PodSet(1, replicas, {CPU: 1, PODS: 1}, ())]
        return answer(supply, Workload("", pod_sets, doubts=doubts))[1]

    assert [each.node for each in asked(1, keep_to).placements] == ["yes"]
    assert codes(asked(2, keep_to)) == codes(asked(1)) == ["FACT_UNKNOWN"]
    assert codes(asked(3, keep_to)) == codes(asked(3)) == ["INSUFFICIENT_CPU"]


def test_one_doubt_that_cannot_be_avoided_is_enough():
    supply = Supply([Node.blank()._replace(name="n", free={PODS: 9})], Terms())
    fixed = Doubt(REASON_CODE_FACT_UNKNOWN, "who knows")
    avoidable = fixed._replace(rules=(Tolerating(()),))
    for doubts, expected in ([avoidable], VERDICT_FITS), ([avoidable, fixed], VERDICT_UNDECIDED):
        workload = Workload("", [PodSet(1, 1, {PODS: 1}, ())], doubts=doubts)
        assert answer(supply, workload)[0].verdict == expected


def test_a_decision_that_ran_out_of_time_says_so():
    decision, _ = answer(Supply([], Terms()), Workload("", []))
    report(fit := GroupFit(), decision._replace(verdict=VERDICT_UNDECIDED))
    assert (fit.verdict, codes(fit)) == (VERDICT_UNDECIDED, ["OUT_OF_TIME"])


def test_a_doubt_of_the_whole_workload_binds_every_pod_set_and_keeps_its_gpus():
    nodes = supply_of(build.cluster(build.node("unsure", gpu=1), build.node("sure")))
    keep_to = Labelled(CAUSE, "", ((equals(traits.NAME, "sure"),),))
    doubts = [Doubt(REASON_CODE_FACT_UNKNOWN, "who knows", (), (keep_to,))]
    for gpus, expected in (None, VERDICT_FITS), (DeviceRequest(1), VERDICT_UNDECIDED):
        workload = Workload("", [PodSet(1, 1, {PODS: 1}, (), gpus=gpus)], doubts=doubts)
        assert decide(nodes, workload).verdict == expected


def test_a_doubt_is_not_the_reason_while_a_longer_search_may_decide(monkeypatch):
    monkeypatch.setattr(stages, "QUICK_STEPS", 0)
    nodes = [Node.blank()._replace(name=name, free={CPU: 5, PODS: 9}) for name in "ab"]
    sets = [PodSet(1, 2, {CPU: 3, PODS: 1}, ()), PodSet(2, 1, {CPU: 4, PODS: 1}, ())]
    supply, doubt = Supply(nodes, Terms()), Doubt(REASON_CODE_FACT_UNKNOWN, "who knows")
    workload = Workload("", sets, doubts=[doubt])
    assert not decide(supply, workload).settled
    assert answer(supply, workload)[0].verdict == VERDICT_NO_FIT
    spare = Node.blank()._replace(name="unsure", free={CPU: 99, PODS: 9})
    elsewhere = Labelled(CAUSE, "", ((Requirement(traits.NAME, NOT_IN, frozenset(["unsure"])),),))
    supply, avoidable = Supply([*nodes, spare], Terms()), doubt._replace(rules=(elsewhere,))
    assert not decide(supply, workload._replace(doubts=[avoidable])).settled


@pytest.mark.parametrize(
    ("cpu", "phases", "expected"),
    [
        (1, [{1, 2}, {3}], VERDICT_NO_FIT),
        (2, [{1, 2}, {3}], VERDICT_FITS),
        (2, [{1, 2}, {2, 3}], VERDICT_UNDECIDED),
        (3, [{1, 2}, {2, 3}], VERDICT_FITS),
    ],
)
def test_phases_share_room_unless_a_unit_must_stay_put_through_them(cpu, phases, expected):
    stock = Stock((Part("nic", "nic", ((SLOTS, 9),)),))
    supply = Supply([Node.blank()._replace(name="n", free={CPU: cpu}, stock=stock)], Terms())
    sets = [wanting()._replace(unit=unit) for unit in (1, 2, 3)]
    decision = decide(supply, Workload("", sets, phases=[*map(frozenset, phases)]))
    assert (decision.verdict, decision.settled) == (expected, True)
    if expected == VERDICT_FITS:
        assert {row[0] for row in decision.rows()} == {n for n, _ in decision.granted} == {0, 1, 2}


def test_any_number_of_resources_may_be_named():
    names = [f"example.com/kind-{number}" for number in range(200)]
    free = dict.fromkeys([*names, PODS], 2)
    supply = Supply([Node.blank()._replace(name="a", allocatable=free, free=free)], Terms())
    for start in range(0, 200, 20):
        requests = dict.fromkeys([*names[start : start + 20], PODS], 1)
        for replicas, reasons in (2, []), (3, ["INSUFFICIENT_RESOURCE"]):
            assert (
                codes(answer(supply, Workload("", [PodSet(1, replicas, requests, ())]))[1])
                == reasons
            )
    assert len(supply.table.free) < 150
