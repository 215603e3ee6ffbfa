"""A supply's indexes and a fleet's table, after any changes, beside the nodes themselves."""

import random
import sys
from collections import Counter
from functools import partial
from itertools import count

import numpy as np
import pytest

from rackfit import Demand
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterTerms, NodeDetail
from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_NO_FIT, GroupFit
from rackfit_server.adapters.demands import read_demand
from rackfit_server.adapters.units import read_group
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain.report import report
from rackfit_server.fit.fleet import STALE, UNKNOWN, VACANT, Fleet
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.constraints import Apart, AtMost
from rackfit_server.model.devices import DeviceRequest
from rackfit_server.model.labels import (
    ABOVE,
    ABSENT,
    BELOW,
    EXISTS,
    IN,
    NOT_IN,
    Pods,
    PodTerm,
    Requirement,
    equals,
)
from rackfit_server.model.nodes import Allocation, Node, Taint
from rackfit_server.model.resources import CPU, PODS
from rackfit_server.model.rules import IN_SERVICE, Labelled, Tolerating, Toleration
from rackfit_server.model.terms import NAMESPACE_NAME, Terms
from rackfit_server.model.traits import NAME
from rackfit_server.model.workloads import PodSet, Workload
from tests.fit.edges import SKUS, A, B, named_cards
from tests.support import build
from tests.support.ask import supply_of
from tests.support.seeds import seeds

FPGA = "example.com/fpga"


def any_labels(rng):
    return {key: rng.choice("123") for key in "ab" if rng.random() < 0.8}


def any_term(rng):
    operators = rng.choices([IN, IN, IN, NOT_IN, EXISTS, ABSENT, ABOVE, BELOW], k=rng.randint(0, 2))
    values = ["1", "2", "2", "13", "4", "1456789xyz"]
    return tuple(
        Requirement(rng.choice("ab"), each, frozenset(rng.choice(values))) for each in operators
    )


def any_pods(rng):
    by_name = (equals(NAMESPACE_NAME, "y"),)
    return Pods(any_term(rng), frozenset("x"), rng.choice([None, None, (), by_name]))


def any_pod(rng):
    repels = (PodTerm("a", any_pods(rng)),) * (rng.random() < 0.3)
    labels, leaving, replicas = any_labels(rng), rng.random() < 0.3, rng.randint(1, 2)
    return Allocation({}, rng.choice("xyz"), labels, repels, 0, leaving, replicas=replicas)


def any_rules(rng):
    tolerations = [
        Toleration(rng.choice(["", "k", "k", "l"]), rng.choice([None, "1", "2"]), effect)
        for effect in rng.choices(["", "NoSchedule", "NoExecute"], k=rng.randint(0, 2))
    ]
    # Many are looked up in another way than few.
    tolerations += [Toleration(str(n)) for n in range(rng.choice([0, 0, 0, 65]))]
    terms = tuple(any_term(rng) for _ in range(rng.randint(1, 2)))
    return Labelled(1, "", terms), IN_SERVICE, Tolerating(tuple(tolerations))


def any_node(rng, name):
    free = {CPU: rng.randint(0, 3), PODS: 9, FPGA: rng.randint(0, 2)}
    taints = [Taint(key, rng.choice("12"), "NoSchedule") for key in "kl" if rng.random() < 0.2]
    cards = {sku: rng.choices([1, 1, 3], k=2) for sku in rng.sample(SKUS, rng.randint(0, 2))}
    pods, held, nominated = ([any_pod(rng) for _ in range(rng.choice([0, 0, 1, 2]))] for _ in "phn")
    node = Node(name, any_labels(rng), tuple(taints), free, free, named_cards(cards), False)
    return node._replace(pods=pods, held=held, nominated=nominated)


def assert_indexes_are_true(supply, rules, wanted, labels):
    nodes, index = list(enumerate(supply.nodes)), supply.pod_index
    pods = [(place, pod) for place, node in nodes for pod in node.allocations]
    selecting, _, tolerating = rules
    selected = [place for place, node in nodes if selecting.allows(node)]
    tolerated = [place for place, node in nodes if all(map(tolerating.covers, node.taints))]
    assert (supply.select([selecting]), supply.select([tolerating])) == (selected, tolerated)
    assert supply.index == {node.name: place for place, node in nodes}
    alike = Counter(node.labels["b"] for _, node in nodes if "b" in node.labels)
    assert supply.table.labels.most_alike("b") == max(alike.values(), default=0)
    assert supply.select(rules) == sorted({*selected} & {*tolerated})
    assert sorted(supply.values("a")) == sorted({node.label("a") for _, node in nodes} - {None})
    assert supply.table.figures(FPGA).tolist() == [node.free[FPGA] for _, node in nodes]
    assert supply.has_free(A) == any(A in node.gpus.skus for _, node in nodes)
    matched = [
        (place, pod)
        for place, pod in pods
        if wanted.include(pod.labels, pod.namespace, {NAMESPACE_NAME: pod.namespace})
    ]
    assert sorted(supply.pods(wanted), key=repr) == sorted(matched, key=repr)
    rows = index.select([wanted], supply.namespace_labels)
    for leaving in True, False:
        replicas = sum(pod.replicas for _, pod in matched if leaving or not pod.terminating)
        assert index.replicas(rows, leaving).sum() == replicas
    assert {place for place, _ in supply.held()} == {place for place, n in nodes if n.held}
    assert [*supply.nominated()] == [(place, pod) for place, n in nodes for pod in n.nominated]
    terms = {(term, place) for place, pod in pods for term in pod.repels}
    found = {(term, place) for term, places in index.repelling(labels) for place in places}
    assert {pair for pair in terms if pair[0].pods.include(labels, "x", {})} <= found <= terms


def answer(supply, pod_set):
    report(fit := GroupFit(), decide(supply, Workload("", [pod_set])))
    return fit.verdict, [(each.code, each.exclusions) for each in fit.reasons]


def test_a_supply_and_its_copies_stay_true_to_their_nodes():
    for seed in seeds(40, 300):
        rng = random.Random(seed)
        supplies = [Supply([any_node(rng, f"n{n}") for n in range(rng.randint(0, 3))], Terms())]
        # The same questions come again, so that what they left behind is used.
        asked = [(any_rules(rng), any_pods(rng), any_labels(rng)) for _ in range(2)]
        gpus = [DeviceRequest(rng.randint(1, 2), skus, seed % 2 == 0) for skus in ((), (A, B))]
        few = AtMost(1, "", NAME, "g", 2, limits=(("n1", 0), ("n2", 1)))
        for step in range(12):
            supply, name, action = rng.choice(supplies), f"n{rng.randrange(4)}", rng.random()
            if action < 0.15:
                supplies = [*supplies[-1:], supply.frozen().copy()]
            elif action < 0.3:
                supply.adopt(rng.choice(supplies))
            elif action < 0.35:
                supply.extend(
                    [any_node(rng, f"new{step}")._replace(pods=(), held=(), nominated=())]
                )
            elif name not in supply.index or action < 0.6:
                supply.put(any_node(rng, name))
            elif action < 0.75:
                supply.remove(name)
            else:
                field = rng.choice(["labels", "taints", "gpus", "free", "pods", "held"])
                change = {field: getattr(any_node(rng, name), field)}
                supply.put(supply.nodes[supply.index[name]]._replace(**change))
            supply, (rules, wanted, labels) = rng.choice(supplies), rng.choice(asked)
            assert_indexes_are_true(supply, rules, wanted, labels)
            requests = {FPGA: rng.randint(0, 1), CPU: 1, PODS: 1}
            pod_set = PodSet(1, rng.randint(1, 2), requests, rules, (few,), rng.choice(gpus))
            assert answer(supply, pod_set) == answer(Supply(supply.nodes, Terms()), pod_set), seed


def stopped_at(line, question):
    """Whether it got that far. It is stopped as `work.stopping` does it, by an exception."""
    lines, tracer = count(), sys.gettrace()

    def trace(frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("rackfit_server")
        if ours and event == "line" and next(lines) == line:
            raise TimeoutError
        return trace

    sys.settrace(trace)
    try:
        question()
    except TimeoutError:
        return True
    finally:
        sys.settrace(tracer)
    return False


@pytest.mark.parametrize("mixed", [False, True])
def test_a_question_that_is_stopped_at_any_line_leaves_the_supply_true(mixed):
    free = {FPGA: 9, PODS: 9}
    cards, both = named_cards({A: [1], B: [1]}), DeviceRequest(2, mixed=True) if mixed else None
    nodes = [Node(name, {"a": name}, (), free, free, cards, False) for name in "01234"]
    sets = [
        PodSet(n, 1, {FPGA: 1, PODS: 1}, (Labelled(1, "", ((equals("a", str(n)),),)),), gpus=both)
        for n in range(5)
    ]
    expected = decide(Supply(nodes, Terms()), workload := Workload("", sets)).placed
    for line in count(0, 7 if mixed else 2):
        supply = Supply(nodes, Terms())
        stopped = stopped_at(line, partial(decide, supply, workload))
        # With no answer, it takes the question to have been stopped.
        supply.briefly(lambda: None)
        assert decide(supply, workload).placed == expected, line
        if not stopped:
            break
    assert line > 100


def test_more_selectors_than_are_remembered_are_each_answered_afresh():
    supply = Supply([Node.blank()._replace(name=name, free={PODS: 1}) for name in "ab"], Terms())
    for number in range(600):
        name = "abb"[number % 3]
        rule = Labelled(1, str(number), ((equals(NAME, name),),))
        (binding,) = decide(supply, Workload("", [PodSet(1, 1, {PODS: 1}, (rule,))])).bindings()
        assert binding.node.name == name


def test_absent_nodes_count_for_nothing_until_they_are_back():
    cards = named_cards({A: [1], B: [1]})
    supply = Supply([Node(name, {}, (), {}, {PODS: 1}, cards, False) for name in "ab"], Terms())
    pod_set = PodSet(1, 2, {PODS: 1}, (), gpus=DeviceRequest(2, mixed=True))
    for absent, verdict in ([], VERDICT_FITS), ([0], VERDICT_NO_FIT), ([], VERDICT_FITS):
        supply.set_absent(np.array(absent, np.int64))
        assert (answer(supply, pod_set)[0], supply.select([])) == (verdict, [0, 1][len(absent) :])


def test_copies_and_views_follow_the_terms_and_the_nodes():
    cards = named_cards({A: [1], B: [1]})
    first = Node("a", {}, (), {}, {PODS: 1, FPGA: 0}, cards, False)
    supply, mixing = Supply([first], Terms({"fast": 1})), (DeviceRequest(1, mixed=True),)
    earlier, _, _ = supply.frozen(), supply.mixing(mixing), supply.vague_gpus
    supply.terms = Terms()
    assert supply.frozen().terms is supply.mixing(mixing).terms is supply.terms
    assert (supply.lists(FPGA), supply.lists("example.com/other")) == (True, False)
    vague, waiting = A._replace(model=""), Allocation({})
    supply.put(first._replace(name="b", gpus=named_cards({vague: [0]}), nominated=[waiting]))
    assert (supply.vague_gpus, supply.has_free(vague)) == ((vague,), False)
    assert ([*supply.nominated()], [*earlier.index]) == ([(1, waiting)], ["a"])


def any_cluster(rng):
    """Often with something that a fleet's table does not hold."""
    shy = {"anti_affinity": [{"topology_key": "host", "selector": {}, "namespace_selector": {}}]}
    details = [
        {"labels": {"host": "a"}, "allocations": [shy]},
        {"allocations": [{"nominated": True, "requests": {CPU: 2000}}]},
        {"volume_room": {"fast": {"free_bytes": 1}}},
        *[{}] * 5,
    ]
    nodes = [
        build.node(
            f"n{n}",
            cpu=rng.randint(1, 3),
            gpu=(2, rng.randint(0, 2)),
            cards=rng.choice([build.H100] * 4 + [build.T4, []]),
            classes=["fast"],
        )
        for n in range(rng.randint(1, 4))
    ]
    declared = [{"key": "capabilities/gpu/vendor/nvidia/model/h100", "value": "true"}]
    provider = rng.choice([None] * 4 + [{}, {"attributes": declared}])
    return supply_of(
        build.cluster(*nodes, **({"fast": rng.randint(1, 4)} if rng.random() < 0.8 else {})),
        details=[NodeDetail(node="n0", **rng.choice(details))],
        terms=ClusterTerms(
            overcommit=rng.choice([{}, {"cpu": 2, "storage": 2}]), provider=provider
        ),
        usage_unknown=rng.random() < 0.1,
    )


def test_a_fleet_says_only_what_the_engine_would():
    seen = Counter()
    for seed in seeds(30, 200):
        rng, fleet, members = random.Random(seed), Fleet(), {}
        for _ in range(12):
            name, action = rng.choice("abc"), rng.random()
            if action < 0.15:
                members.pop(name, None)
                fleet.remove(name)
            else:
                supply = any_cluster(rng)
                if name in members and action < 0.5:
                    supply, node = members[name][0].copy(), supply.nodes[-1]
                    supply.put(node)
                members[name] = supply, rng.random() < 0.1
                fleet.put(name, *members[name])
            volumes, gpus = [("fast", 2)] * rng.randint(0, 1), rng.randint(0, 1)
            models = ["nvidia/model/h100"] * gpus
            unit = build.unit(rng.randint(1, 2), gpu=gpus, models=models, volumes=volumes)
            others = [build.unit(cpu=rng.randint(1, 3)) for _ in range(rng.choice([0, 0, 1, 2]))]
            group = read_group(build.group(unit, *others))
            screened = rng.choice([fleet, fleet.copy()])
            outcomes = zip(screened.roster().by_place, screened.screen(group).tolist(), strict=True)
            listed = [(name, outcome) for name, outcome in outcomes if outcome != VACANT]
            assert sorted(name for name, _ in listed) == sorted(members), seed
            for name, outcome in listed:
                supply, stale = members[name]
                verdict = decide(supply, group.workload(supply)).verdict
                if stale or outcome == STALE:
                    assert (stale, outcome) == (True, STALE), seed
                elif outcome in (at.FITS, UNKNOWN):
                    assert verdict == VERDICT_FITS, seed
                    assert (outcome == UNKNOWN) == supply.terms.usage_unknown, seed
                elif outcome != at.OPEN:
                    assert verdict == VERDICT_NO_FIT, seed
                seen[outcome] += 1
    assert min(seen[at.FITS], seen[at.FULL], seen[at.OPEN], seen[at.WRONG_HARDWARE]) > 10


FAST = {"storage": 3, "volumes": [("fast", 1)]}


@pytest.mark.parametrize(
    ("has", "units"),
    [
        ({"storage": 5}, [build.unit(cpu=2), build.unit(**FAST), build.unit(**FAST)]),
        ({"gpu": 3}, [build.unit(gpu=2, **FAST)] * 2),
        ({"memory": 2**62}, [build.unit(4, memory=2**62, **FAST)]),
    ],
)
def test_a_cluster_is_full_by_what_is_free_where_those_that_need_it_may_go(has, units):
    nodes = build.node("a", classes=["fast"], **has), build.node("no class", gpu=8)
    fleet = Fleet.of({"c": (supply_of(build.cluster(*nodes, fast=99)), False)})
    assert fleet.screen(read_group(build.group(*units))) == [at.FULL]


def test_a_fleet_searches_by_each_clusters_own_overcommit():
    nodes = build.cluster(*(build.node(name, cpu=7) for name in "ab"))
    levels = {"plain": {}, "double": {"cpu": 2}}
    supplies = {n: supply_of(nodes, terms=ClusterTerms(overcommit=v)) for n, v in levels.items()}
    fleet = Fleet.of({name: (supply, False) for name, supply in supplies.items()})
    group = read_group(build.group(build.unit(2, cpu=6), build.unit(4, cpu=4)))
    assert fleet.screen(group).tolist() == [at.FULL, at.FITS]


def test_a_fleet_does_not_refuse_for_adapters_that_plain_units_need_not_take():
    supply = supply_of(build.cluster(build.node("a", gpu=4, fabric="roce", rdma=2)))
    group = read_demand(Demand(units=[{"gpu": 4, "rdma": True}, {"cpu": "1"}]), (), "default")
    assert decide(supply, group.workload(supply)).verdict == VERDICT_FITS
    assert Fleet.of({"c": (supply, False)}).screen(group)[0] in (at.FITS, at.OPEN)


def test_a_fleet_leaves_to_the_engine_a_constraint_that_it_cannot_count():
    supply = supply_of(build.cluster(build.node("a")))
    group = read_demand(Demand(units=[{"replicas": 2}]), (), "default")
    apart = Apart(0, "", PodTerm(NAME, Pods((), namespace_labels=())))
    pod_sets = [each._replace(constraints=(apart,)) for each in group.asked.pod_sets]
    group = group._replace(asked=group.asked._replace(pod_sets=pod_sets))
    assert decide(supply, group.workload(supply)).verdict == VERDICT_NO_FIT
    assert Fleet.of({"c": (supply, False)}).screen(group) == [at.OPEN]


def test_a_copy_of_a_fleet_stays_as_it_was_and_an_empty_pool_is_full():
    supply = supply_of(build.cluster(build.node("a", classes=["fast"]), fast=0))
    fleet = Fleet.of({"a": (supply, False)})
    earlier, group = fleet.copy(), read_group(build.group(build.unit(volumes=[("fast", 1)])))
    fleet.remove("a")
    assert (earlier.screen(group), fleet.screen(group)) == ([at.FULL], [VACANT])
    fleet = Fleet.of({"a": (supply, False)})
    unasked = fleet.copy()
    fleet.put("a", supply_of(build.cluster(build.node("a", classes=["fast"]), fast=9)), False)
    assert (unasked.screen(group), fleet.screen(group)) == ([at.FULL], [at.FITS])
    selecting = read_demand(Demand(units=[{"selector": "a=b"}]), (), "default")
    assert earlier.screen(selecting) == [at.OPEN]
