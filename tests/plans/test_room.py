"""Making room: what may move, what is preempted, and what is said."""

import json

import pytest

from rackfit import InvalidRequestError
from rackfit_proto.rackfit.v1.advice_pb2 import SUGGESTION_KIND_OTHER_SHAPE
from rackfit_proto.rackfit.v1.service_pb2 import AdviseRequest, FitRequest, MakeRoomRequest
from rackfit_server.advice.trials import Trials
from rackfit_server.inventory.model import Inventory
from tests.manifests.helpers import GPU, HOST, app, deployment, inventory, near, thing
from tests.plans.clusters import ask, budget, gpu_node, job, make_room, moved, owned
from tests.support.ask import ask_locally, codes, verdict

TWO = [gpu_node("a"), gpu_node("b")]
HIGH = thing("PriorityClass", "high", value=100)
GANG = {"scheduling.x-k8s.io/pod-group": "g"}


def ranked(name, on, gpus, priority, **fields):
    return owned(name, on, gpus, spec={"priority": priority}, **fields)


def test_the_fewest_pods_move_and_the_commands_keep_the_room():
    items = [*TWO, owned("one", "a", 2), *(owned(f"s{n}", "b", 1) for n in range(3))]
    plan = make_room(items, job(1, 8))
    assert (moved(plan.moves), plan.placements[0].node, plan.proven) == ({"one": "b"}, "a", True)
    verbs = [" ".join(line.partition("kubectl ")[2].split()[:3]) for line in plan.commands]
    assert verbs == [
        "cordon a",
        "create --raw /api/v1/namespaces/default/pods/one/eviction",
        "wait --for=delete --namespace=default",
        "wait --for=create --namespace=default",
        "wait --for=condition=PodScheduled --namespace=default",
        "uncordon a",
    ]
    now = make_room(items, job(1, 6))
    assert (verdict(now), now.proven, len(now.moves), len(now.commands)) == ("FITS", True, 0, 0)
    assert moved(make_room(items, demand={"units": [{"gpu": 8}]}).moves) == {"one": "b"}


def test_a_chain_is_in_the_order_in_which_it_can_be_made():
    stuck = [owned(f"stuck-{n}", n, gpus, kind=None) for n, gpus in (("b", 4), ("c", 6))]
    items = [*TWO, gpu_node("c"), owned("four", "a", 4), owned("two", "b", 2), *stuck]
    plan = make_room(items, job(1, 8))
    assert (list(moved(plan.moves).items()), plan.proven) == ([("two", "c"), ("four", "b")], True)


def test_pods_that_trade_places_are_said_to():
    stuck = [owned("stuck-a", "a", 2, kind=None), owned("stuck-b", "b", 4, kind=None)]
    plan = make_room([*TWO, owned("four", "a", 4), owned("three", "b", 3), *stuck], job(1, 3))
    assert moved(plan.moves) == {"four": "b", "three": "a"}
    assert "evict them together" in " ".join(plan.notes)


@pytest.mark.parametrize(
    ("fields", "more", "code"),
    [
        ({"kind": None}, [], "NO_CONTROLLER"),
        ({"kind": "DaemonSet"}, [], "NO_PLAN"),
        ({"kind": "Node"}, [], "NO_PLAN"),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, [], "NO_PLAN"),
        (
            {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
            [],
            "NO_PLAN",
        ),
        ({}, [budget("p", 0)], "DISRUPTION_BUDGET"),
        ({"labels": GANG}, [owned("mate", "b", kind=None, labels=GANG)], "GANG"),
    ],
)
def test_pods_that_must_stay_are_named(fields, more, code):
    items = [*TWO, owned("p", "a", 1, **fields), owned("stuck", "b", 2, kind=None), *more]
    plan = make_room(items, job(1, 8), preempt=True, priority=9)
    assert (verdict(plan), plan.proven, codes(plan)[0]) == ("NO_FIT", True, "NO_PLAN")
    named = zip(codes(plan), plan.reasons, strict=True)
    assert [each for each, reason in named if "default/p" in reason.services] == [code]


def test_a_gang_moves_whole_or_not_at_all():
    mates = [owned(f"g{n}", on, 1, owner="g", labels=GANG) for n, on in enumerate("ab")]
    plan = make_room([*TWO, *mates, owned("stuck", "b", 2, kind=None)], job(1, 8))
    assert moved(plan.moves) == {"g0": "b", "g1": "b"}


def test_preemption_is_a_last_resort_and_takes_the_fewest_and_lowest():
    def victims(*pods, **spec):
        manifest = job(1, 8, priorityClassName="high", **spec)
        plan = make_room([*TWO, HIGH, *pods], manifest, preempt=True)
        assert plan.proven
        return sorted(moved(plan.evictions)), sorted(moved(plan.moves)), verdict(plan)

    assert victims(ranked("p", "a", 4, 0), ranked("q", "b", 5, 1)) == (["p"], [], "FITS")
    assert victims(ranked("p", "a", 1, 0), ranked("q", "b", 7, 200)) == ([], ["p"], "FITS")
    halves = ranked("p", "a", 4, 0), ranked("q", "a", 4, 0)
    assert victims(*halves, ranked("r", "b", 8, 50)) == (["r"], [], "FITS")
    assert victims(*halves, ranked("r", "b", 8, 100)) == (["p", "q"], [], "FITS")
    # The lowest goes, though it is not on the node that is wanted.
    mixed = ranked("p", "a", 4, 50), ranked("q", "b", 4, 0), ranked("r", "b", 4, 100, kind=None)
    assert victims(*mixed) == (["q"], ["p"], "FITS")
    assert victims(*halves, ranked("r", "b", 8, 0), preemptionPolicy="Never")[2] == "NO_FIT"
    with pytest.raises(InvalidRequestError, match="only with `preempt`"):
        make_room(TWO, job(1, 1), priority=1)


def test_a_large_cluster_gets_a_proven_plan():
    nodes = [gpu_node(f"n{n}") for n in range(300)]
    pods = [ranked(f"p{n}-{k}", f"n{n}", 1, n % 3) for n in range(300) for k in range(3 + n % 4)]
    plan = make_room([*nodes, *pods], job(4, 8))
    assert (len(plan.moves), plan.proven) == (12, True)
    full = [ranked(f"p{n}-{k}", f"n{n}", 2, n % 3) for n in range(300) for k in range(4)]
    plan = make_room([*nodes, *full], job(1, 8), preempt=True, priority=2)
    assert ([each.priority for each in plan.evictions], plan.proven) == ([0] * 4, True)
    plan = make_room([*nodes, *full], job(1, 8))
    assert (verdict(plan), plan.proven) == ("NO_FIT", True)


def test_a_pod_that_a_rule_keeps_apart_moves():
    apart = near("podAntiAffinity", HOST, labelSelector=app("new"))
    items = [*TWO, owned("shy", "a", spec={"affinity": apart}), owned("stuck", "b", 1, kind=None)]
    assert moved(make_room(items, job(1, 8)).moves) == {"shy": "b"}


def test_slices_and_shares_are_freed():
    mig = {"nvidia.com/mig-1g.10gb": 7, "nvidia.com/mig-3g.40gb": 2}
    small = {"nvidia.com/mig-1g.10gb": 2}
    pods = [owned(f"p{on}", on) for on in "ab"]
    for pod in pods:
        pod["spec"]["containers"][0]["resources"] = {
            "limits": {k: str(v) for k, v in small.items()}
        }
    nodes = [gpu_node(name, 2, **mig) for name in "ab"]
    plan = make_room([*nodes, *pods], json.dumps(deployment(1, {"nvidia.com/mig-1g.10gb": 7})))
    assert (len(plan.moves), plan.proven) == (1, True)


def test_what_is_not_known_is_never_a_plan_or_a_refusal():
    items = [*TWO, owned("one", "a", 2), owned("two", "b", 2)]
    plan = make_room(items, job(1, 8), known={"forbidden": ["PodDisruptionBudget"]})
    assert (verdict(plan), len(plan.moves), len(plan.commands)) == ("UNDECIDED", 1, 0)
    whole, request = inventory(items), MakeRoomRequest(demand={"units": [{"gpu": 8}]})
    no_rules = Inventory(whole.cluster, whole.details, kubernetes=whole.kubernetes)
    for given, code in (no_rules, "RULE_UNKNOWN"), (Inventory(whole.cluster), "FACT_UNKNOWN"):
        plan = ask_locally({"default": given}, request)
        assert (verdict(plan), codes(plan)[0], plan.proven) == ("UNDECIDED", code, False)
    assert codes(make_room(items, job(1, 8), budget={"seconds": 0})) == ["OUT_OF_TIME"]
    assert verdict(make_room(items, job(1, 9))) == "NO_FIT"


def test_advice_has_moves_holders_and_other_shapes():
    items = [gpu_node(name) for name in "abcd"] + [owned(f"p-{n}", n, 2) for n in "abcd"]
    manifest = json.dumps(deployment(2, {GPU: 8, "cpu": 32}))
    for asked in (
        {"kubernetes": manifest},
        {"demand": {"units": [{"gpu": 8, "replicas": 2, "cpu": "32"}]}},
    ):
        (advice,) = ask(items, AdviseRequest(fit=asked)).groups
        assert (len(advice.plan.moves), advice.plan.proven, advice.out_of_time) == (2, True, False)
        assert (advice.in_the_way[0].pod, advice.in_the_way[0].node) == ("default/p-a", "a")
        shapes = [each for each in advice.suggestions if each.kind == SUGGESTION_KIND_OTHER_SHAPE]
        assert "4 x 4 GPUs instead of 2 x 8, with CPU in proportion" in shapes[0].message
    (unit,) = shapes[0].group_spec.resources
    assert (unit.count, unit.resource.cpu.units.val) == (4, b"16000")
    (fit,) = ask(items, FitRequest(group_spec=shapes[0].group_spec)).groups
    assert verdict(fit) == "FITS"


def test_advice_says_when_time_ran_out(monkeypatch):
    request = AdviseRequest(fit={"kubernetes": job(3, 8), "budget": {"seconds": 0}})
    assert ask(TWO, request).groups[0].out_of_time
    monkeypatch.setattr(Trials, "expired", lambda _: True)
    (advice,) = ask(TWO, AdviseRequest(fit={"kubernetes": job(3, 8)})).groups
    assert (advice.out_of_time, len(advice.suggestions)) == (True, 0)


def test_of_the_pods_that_would_each_do_the_smallest_moves():
    pods = [owned(name, "a", cpu=cpu) for name, cpu in {"large": 40, "small": 8, "tiny": 1}.items()]
    cluster = [gpu_node("a", cpu=49), gpu_node("b", 0), *pods]
    plan = make_room(cluster, demand={"units": [{"gpu": 1, "cpu": "4"}]})
    assert moved(plan.moves) == {"small": "b"}
