"""A manifest fits exactly when some order of binding its pods reaches a placement."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import cache

import pytest

from rackfit_proto.rackfit.v1.service_pb2 import ReserveRequest
from rackfit_server.answers.answerer import Answerer
from rackfit_server.state.clusters import Clusters
from rackfit_server.store.memory import MemoryStore
from tests.support.ask import verdict
from tests.support.scheduling.asking import (
    answer_to,
    inventory_of,
    is_fair_doubt,
    placement_in,
    request_for,
    warns,
)
from tests.support.scheduling.cases import edge_cases, filled_case, volume_contest
from tests.support.scheduling.drawing import EFA, GPU, HUGE
from tests.support.scheduling.volumes import SELECTED_NODE
from tests.support.seeds import only_in_ci, seeds


def fault_in(answer, case):
    if verdict(answer) == "UNDECIDED" and is_fair_doubt(answer, case):
        return None
    if verdict(answer) != ("FITS" if case.fits else "NO_FIT"):
        return f"the verdict is {verdict(answer)}"
    if not case.fits:
        return None if answer.reasons else "there is no reason"
    if case.orders.order_for(placement_in(answer)) is None:
        return "no order reaches the placement"
    if not warns(answer) and case.orders.dead_end() is not None:
        return "it does not say that the scheduler may miss it"
    return None


def test_verdicts_and_placements_are_the_brute_forces():
    seen, warned, drawn = Counter(), 0, seeds(60, 500)
    for seed in drawn:
        for case in edge_cases(seed):
            answer = answer_to(case)
            assert fault_in(answer, case) is None, f"seed {seed}\n{answer}\n{case}"
            seen[verdict(answer)] += 1
            warned += warns(answer)
    assert min(seen["FITS"], seen["NO_FIT"]) > len(drawn) / 4
    assert seen["UNDECIDED"] <= seen.total() / 40
    assert 0 < warned < 0.75 * seen["FITS"]


def test_what_a_random_order_binds_on_a_larger_cluster_fits():
    pods = 0
    for seed in seeds(6, 40):
        case = filled_case(seed, *[(8, 12), (30, 40), (320, 20)][seed % 3])
        if case.file:
            answer = answer_to(case)
            assert verdict(answer) == "FITS", f"seed {seed}\n{answer}"
            assert case.orders.order_for(placement_in(answer)), f"seed {seed}\n{answer}"
            pods += len(case.orders.pods)
    assert pods > 50


async def beside_a_reservation(case):
    """The fault, if any, in the answer for the last workload once the others are reserved."""
    held, clusters = replace(case, file=case.file[:-1]), Clusters(MemoryStore())
    await clusters.open()
    await clusters.push("default", inventory_of(case))
    with closing(Answerer(clusters, searches=1)) as answerer:
        text = request_for(held).kubernetes
        request = ReserveRequest(reservation_id="r", kubernetes=text, namespace=case.namespace)
        answer = (await answerer.reservations.reserve(request, None)).fit
        if (fault := fault_in(answer, held)) or verdict(answer) != "FITS":
            return fault
        rest = held.after(held.orders.order_for(placement_in(answer)), case.file[-1:])
        return fault_in((await answerer.fit(request_for(rest), None)).groups[0], rest)


async def test_a_reservation_counts_as_its_pods_would():
    drawn = [(seed, edge_cases(seed, without={"volumes"})) for seed in seeds(25, 150)]
    cases = [(seed, case) for seed, each in drawn for case in each if len(case.file) > 1]
    for seed, case in cases:
        assert await beside_a_reservation(case) is None, f"seed {seed}\n{case}"
    assert len(cases) > len(drawn) / 2


async def test_a_reservation_keeps_the_volumes_that_its_pods_would_get():
    for seed in seeds(100, 600):
        case = volume_contest(seed)
        assert await beside_a_reservation(case) is None, f"seed {seed}\n{case}"


# For each field or kind that states a rule, the themes under which it is drawn. "cluster:" and
# "file:" say on which side.
RULES = {
    **dict.fromkeys(["nodeSelector", "nodeAffinity", "matchFields"], "selectors"),
    **dict.fromkeys(["taints", "tolerations", "unschedulable"], "taints"),
    **dict.fromkeys(["cluster:ports", "file:hostNetwork", "hostIP", "protocol"], "ports"),
    **dict.fromkeys(["pods", f"file:{GPU}", f"file:{EFA}", f"file:{HUGE}"], "resources"),
    **dict.fromkeys(["initContainers", "restartPolicy", "overhead"], "containers"),
    **dict.fromkeys(["podAffinity"], "affinity"),
    **dict.fromkeys(["cluster:podAntiAffinity", "file:podAntiAffinity"], "anti-affinity"),
    **dict.fromkeys(["mismatchLabelKeys"], "anti-affinity"),
    **dict.fromkeys(["namespaces", "namespaceSelector"], "namespaces anti-affinity"),
    **dict.fromkeys(["topologySpreadConstraints", "minDomains", "matchLabelKeys"], "spread"),
    **dict.fromkeys(["nodeAffinityPolicy", "nodeTaintsPolicy", "deletionTimestamp"], "spread"),
    **dict.fromkeys(["nominatedNodeName", "cluster:priority"], "nominated"),
    **dict.fromkeys(["file:volumes", "cluster:volumes", "volumeClaimTemplates"], "volumes"),
    **dict.fromkeys(["cluster:nodeAffinity", "allowedTopologies", "CSINode"], "volumes"),
    **dict.fromkeys(["storageCapacity", "maximumVolumeSize", SELECTED_NODE], "volumes"),
    **dict.fromkeys(["ResourceQuota", "used", "scopes", "scopeSelector"], "quotas"),
    **dict.fromkeys(["LimitRange", "defaultRequest", "min", "max"], "ranges"),
    "maxLimitRequestRatio": "ranges",
}


def without(name, value):
    if isinstance(value, list):
        return [without(name, v) for v in value if not isinstance(v, dict) or v.get("kind") != name]
    if isinstance(value, dict):
        kept = {key: without(name, each) for key, each in value.items() if key != name}
        return kept | ({"pods": "110"} if name == "pods" and name in value else {})
    return value


@only_in_ci
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_decides_a_drawn_case_that_is_answered_rightly(rule):
    side, _, name = rule.rpartition(":")

    def flips(case):
        sides = [side] if side else ["cluster", "file"]
        bare = replace(case, **{each: without(name, getattr(case, each)) for each in sides})
        return bare != case and bare.fits != case.fits

    for case in filter(flips, (each for seed in range(1000) for each in drawn(seed, RULES[rule]))):
        answer = answer_to(case)
        assert fault_in(answer, case) is None, f"{answer}\n{case}"
        if verdict(answer) != "UNDECIDED":
            return
    pytest.fail("no case that turns on the rule was decided")


@cache
def drawn(seed, themes):
    return edge_cases(seed, themes.split())
