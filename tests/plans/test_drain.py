"""What blocks a drain, what it prints, and a fit beside one."""

import shlex

import pytest

from rackfit import InvalidRequestError
from rackfit_proto.rackfit.v1.service_pb2 import AdviseRequest, FitRequest, PlanDrainRequest
from rackfit_server.inventory.model import Inventory
from rackfit_server.plans import drain as drains
from tests.manifests.helpers import GPU, HOST, ZONE, inventory, thing
from tests.plans.clusters import ask, budget, drain, gpu_node, job, make_room, moved, owned
from tests.support.ask import ask_locally, codes, verdict

NODES = [gpu_node("a", zone="x"), gpu_node("b", zone="x"), gpu_node("c", zone="y")]
SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}


def outcome(*items, nodes=("a",), **fields):
    plan = drain([*NODES, *items], *nodes, **fields)
    return moved(plan.moves) if verdict(plan) == "FITS" else (verdict(plan), *codes(plan))


def test_each_pod_goes_where_its_own_rules_allow_and_no_other_moves():
    picky = owned("picky", "a", 4, spec={"nodeSelector": {ZONE: "y"}})
    assert outcome(picky, owned("big", "a", 4), owned("on-c", "c", 1)) == {"picky": "c", "big": "b"}
    plan = drain([*NODES, picky, owned("on-c", "c", 5)], "a")
    assert (verdict(plan), list(plan.reasons[0].services)) == ("NO_FIT", ["default/picky"])
    assert not plan.commands


def test_pods_that_need_no_place():
    static = owned("static", "a", 1, kind=None, annotations={"kubernetes.io/config.mirror": "x"})
    done = owned("done", "a", 1, kind=None, status={"phase": "Succeeded"})
    leaving, member = owned("leaving", "a", 1), owned("db-0", "a", 1, kind="StatefulSet")
    for pod in leaving, member:
        pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    daemon = owned("daemon", "a", kind="DaemonSet", spec=SCRATCH)
    assert list(outcome(static, done, leaving, member, daemon)) == ["db-0"]


def test_what_kubectl_needs_a_flag_for():
    pods = owned("bare", "a", kind=None), owned("cache", "a", spec=SCRATCH)
    assert outcome(*pods) == ("NO_FIT", "NO_CONTROLLER", "LOCAL_DATA")
    plan = drain([*NODES, *pods], "a", force=True, delete_emptydir_data=True)
    assert (list(moved(plan.moves)), moved(plan.evictions)) == (["cache"], {"bare": ""})
    assert list(plan.commands) == [
        "kubectl cordon a",
        "kubectl drain a --ignore-daemonsets --force --delete-emptydir-data",
    ]
    bare = owned("bare", "a", kind=None, spec=SCRATCH)
    assert outcome(bare, force=True) == ("NO_FIT", "LOCAL_DATA")


@pytest.mark.parametrize(
    ("budgets", "status", "blocked"),
    [
        ([budget("web", 0)], {}, True),
        ([budget("web", 1)], {}, False),
        ([budget("other", 0)], {}, False),
        ([budget("web", 5), budget("web", 5, "second")], {}, True),
        ([budget("web", 0, selector={})], {}, True),
        ([budget("web", 0, selector=None)], {}, False),
        ([budget("web", 0) | {"metadata": {"name": "web", "namespace": "else"}}], {}, False),
        ([budget("web", 0)], {"phase": "Pending"}, False),
        ([budget("web", 0, status={"currentHealthy": 1, "desiredHealthy": 2})], UNREADY, True),
        ([budget("web", 0, status={"currentHealthy": 2, "desiredHealthy": 2})], UNREADY, False),
        ([budget("web", 0, unhealthyPodEvictionPolicy="AlwaysAllow")], UNREADY, False),
        ([budget("web", 0, unhealthyPodEvictionPolicy="AlwaysAllow")], {}, True),
    ],
)
def test_budgets(budgets, status, blocked):
    found = outcome(owned("web", "a", status=status), *budgets)
    assert found == ("NO_FIT", "DISRUPTION_BUDGET") if blocked else list(found) == ["web"]


def test_budgets_that_slow_a_drain_or_cannot_be_seen():
    pods = [*NODES, *(owned(f"web-{n}", "a", owner="web") for n in range(2))]
    plan = drain([*pods, budget("web", 1)], "a")
    assert (verdict(plan), "1 disruption at a time" in plan.notes[0]) == ("FITS", True)
    plan = drain(pods, "a", known={"forbidden": ["PodDisruptionBudget"]})
    assert (verdict(plan), list(plan.commands)) == ("UNDECIDED", [])
    assert "poddisruptionbudgets.policy" in plan.reasons[0].message
    assert verdict(drain(pods, "b", known={"forbidden": ["PodDisruptionBudget"]})) == "FITS"
    assert "were not checked" in drain(pods, "a", known={"listed": None}).notes[0]
    assert verdict(drain([*pods, budget("web", None)], "a")) == "UNDECIDED"


def test_a_local_volume_holds_its_pod():
    here = {"matchExpressions": [{"key": HOST, "operator": "In", "values": ["a", "c"]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
    }
    claim = {"volumeName": "disk", "accessModes": ["ReadWriteOncePod"]}
    items = [
        thing("PersistentVolume", "disk", spec),
        thing("PersistentVolumeClaim", "data", claim, status={"phase": "Bound"}),
        owned(
            "db",
            "a",
            spec={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]},
        ),
    ]
    assert outcome(*items) == {"db": "c"}
    assert outcome(*items, nodes="ac")[0] == "NO_FIT"


def test_a_replacement_takes_over_its_pods_quota_unless_that_is_overdrawn():
    def quota(used):
        hard = {f"requests.{GPU}": "4"}
        status = {"hard": hard, "used": {f"requests.{GPU}": str(used)}}
        return thing("ResourceQuota", "q", {"hard": hard}, status=status)

    assert list(outcome(owned("web", "a", 4), quota(4))) == ["web"]
    assert outcome(owned("web", "a", 4), quota(5)) == ("UNDECIDED", "RULE_UNKNOWN")


def test_what_the_inventory_does_not_say_is_undecided():
    whole = inventory([*NODES, owned("web", "a", 1)])
    request = PlanDrainRequest(nodes=["a"])
    no_rules = Inventory(whole.cluster, whole.details, kubernetes=whole.kubernetes)
    for given, code in (no_rules, "RULE_UNKNOWN"), (Inventory(whole.cluster), "FACT_UNKNOWN"):
        plan = ask_locally({"default": given}, request)
        assert (verdict(plan), codes(plan)) == ("UNDECIDED", [code])
    assert codes(drain(NODES, "a", known={"idle": False})) == ["USAGE_UNKNOWN"]


def test_a_selector_and_each_in_turn():
    items = [*NODES, owned("one", "a", 6), owned("two", "b", 4), owned("three", "c", 3)]
    assert list(drain(items, selector=f"{ZONE}=y").nodes) == ["c"]
    plan = drain(items, each="node")
    assert [(each.name, verdict(each)) for each in plan.losses] == [
        ("a", "NO_FIT"),
        ("b", "FITS"),
        ("c", "FITS"),
    ]
    zones = drain(items, each=ZONE).losses
    assert [(z.name, z.nodes, z.pods, verdict(z)) for z in zones] == [
        ("x", 2, 2, "NO_FIT"),
        ("y", 1, 1, "FITS"),
    ]
    assert (verdict(plan), verdict(drain(items, "b", "c", each="node"))) == ("NO_FIT", "FITS")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "nodes: give some"),
        ({"nodes": ["a", "z"]}, r"nodes\[1\]: .* no node 'z'"),
        ({"nodes": ["a"], "selector": "k=v"}, "not both"),
        ({"selector": "k=v"}, "selector: it matches no node"),
        ({"selector": "k in"}, "selector"),
        ({"each": "rack"}, "no node has 'rack'"),
        ({"nodes": ["a"], "budget": {"seconds": 99}}, "budget"),
    ],
)
def test_bad_requests(fields, message):
    with pytest.raises(InvalidRequestError, match=message):
        drain(NODES, *fields.pop("nodes", ()), **fields)


def test_a_large_drain_is_placed_in_batches(monkeypatch):
    monkeypatch.setattr(drains, "_BATCH", 2)
    pods = [owned(f"p{n}", "a", 1) for n in range(7)]
    plan = outcome(*pods, owned("on-b", "b", 4), owned("on-c", "c", 5))
    assert sorted(plan.values()) == [*"bbbbccc"]
    assert outcome(*pods, owned("on-b", "b", 5), owned("on-c", "c", 5))[0] == "UNDECIDED"
    assert outcome(*pods, owned("on-b", "b", 8), owned("on-c", "c", 8))[0] == "NO_FIT"


def test_names_stay_text_in_commands():
    nodes = [gpu_node("-a;$(x)"), gpu_node("b'c")]
    for each in nodes:
        del each["metadata"]["labels"][HOST]
    plan = drain([*nodes, owned("p", "-a;$(x)")], "-a;$(x)")
    assert shlex.split(plan.commands[0]) == ["kubectl", "cordon", "node/-a;$(x)"]


@pytest.mark.parametrize(
    "asked", [{"kubernetes": job(1, 8)}, {"demand": {"units": [{"gpu": 8}]}}], ids=["file", "plain"]
)
def test_a_fit_beside_a_drain_leaves_room_for_the_evicted(asked):
    items = [*NODES, owned("evicted", "a", 4), owned("stays", "b", 6)]
    request = FitRequest(**asked, what_if={"drain": ["a"]})
    (advice,) = ask(items, AdviseRequest(fit=request)).groups
    assert verdict(advice.fit) == "NO_FIT"
    assert "default/evicted" in advice.fit.reasons[0].message
    assert "ask for 4 " in advice.suggestions[0].message
    items[-1] = owned("stays", "b", 4)
    (fit,) = ask(items, request).groups
    assert [(each.unit_id, each.node) for each in fit.placements] == [(1, "c")]


def test_the_requests_tolerations_are_not_lent_to_evicted_pods():
    tainted = gpu_node("t", spec={"taints": [{"key": "k", "effect": "NoSchedule"}]})
    fields = {"tolerations": [{"operator": "Exists"}], "what_if": {"drain": ["a"]}}
    (fit,) = ask(
        [NODES[0], tainted, owned("p", "a", 1)], FitRequest(kubernetes=job(1, 1), **fields)
    ).groups
    assert verdict(fit) == "NO_FIT"


def test_pods_that_share_a_single_node_volume_are_not_parted():
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "fast"}
    disk = {"capacity": {"storage": "1Gi"}, "csi": {"driver": "disk"}}
    wanted = {"volumeName": "v", "resources": {"requests": {"storage": "1Gi"}}}
    mount = {"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "c"}}]}

    def cluster(used):
        return [
            *map(gpu_node, "abc"),
            thing("PersistentVolume", "v", spec | disk),
            thing("PersistentVolumeClaim", "c", spec | wanted),
            *(owned(name, "a", 2, spec=mount) for name in "pq"),
            owned("x", "b", 6, kind=None),
            owned("y", "c", used, kind=None),
        ]

    assert moved(drain(cluster(4), "a").moves) == {"p": "c", "q": "c"}
    assert (verdict(plan := drain(cluster(5), "a")), codes(plan)) == ("UNDECIDED", ["VOLUME"])
    # Moving one would leave the room, and the volume behind.
    assert moved(make_room(cluster(4), job(1, 6)).moves) == {"p": "c", "q": "c"}
    assert verdict(make_room(cluster(5), job(1, 6))) == "UNDECIDED"


SCHEDULED = [{"type": "PodScheduled", "status": "True"}]
RUNNING = {"phase": "Running", "startTime": "2026-01-01T00:00:00Z", "conditions": SCHEDULED}


def printed(name, on, status=RUNNING, api="apps/v1", **metadata):
    """As kubectl prints a pod of the ReplicaSet `web`."""
    made = owned(name, on, 4, owner="web", status=status)
    made["metadata"]["ownerReferences"][0]["apiVersion"] = api
    made["metadata"] |= {"uid": name, "generateName": "web-", **metadata}
    return made


def replica_set(**spec):
    return thing("ReplicaSet", "web", {"template": {"spec": {"containers": [{}], **spec}}})


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([printed("p", "a")], "UNDECIDED"),
        ([printed("p", "a", managedFields=[{"manager": "k", "operation": "Update"}])], "FITS"),
        ([printed("p", "a"), replica_set()], "FITS"),
        ([printed("p", "a"), replica_set(nodeName="a")], "NO_FIT"),
        ([printed("p", "a"), printed("q", "b")], "FITS"),
        ([printed("p", "a"), printed("q", "a")], "UNDECIDED"),
        ([printed("p", "a"), printed("q", "b", namespace="other")], "UNDECIDED"),
        ([printed("p", "a", api="x.io/v1"), printed("q", "b", api="x.io/v1")], "UNDECIDED"),
        ([printed("p", "a", {"phase": "Pending", "conditions": SCHEDULED})], "FITS"),
        ([printed("p", "a", {"phase": "Pending"})], "NO_FIT"),
    ],
)
def test_a_pod_leaves_only_if_the_dump_shows_that_no_template_names_its_node(items, expected):
    plan = drain([gpu_node("a"), gpu_node("b"), *items], "a")
    assert verdict(plan) == expected
    assert ("--show-managed-fields" in str(plan.reasons)) == (expected == "UNDECIDED")


def test_room_is_not_made_by_a_pod_that_may_come_back():
    items = [gpu_node("a"), gpu_node("b", 4), printed("p", "a")]
    assert verdict(make_room(items, job(1, 8))) == "UNDECIDED"
    assert moved(make_room([*items, replica_set()], job(1, 8)).moves) == {"p": "b"}


@pytest.mark.parametrize("cordon", [False, True])
def test_a_dead_node_is_no_place_for_a_pod_that_tolerates_it(cordon):
    taints = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
    dead = gpu_node("dead", ready="False", spec={"taints": taints, "unschedulable": cordon})
    tolerant = owned("tolerant", "a", 4, spec={"tolerations": [{"operator": "Exists"}]})
    assert verdict(drain([NODES[0], dead, tolerant], "a")) == "NO_FIT"
    assert moved(drain([NODES[0], dead, NODES[1], tolerant], "a").moves) == {"tolerant": "b"}


@pytest.mark.parametrize(("key", "named"), [("", True), ("dedicated", False)])
def test_a_plan_names_the_pods_that_a_cordon_does_not_steer(key, named):
    pod = owned("p", "a", 2, spec={"tolerations": [{"key": key, "operator": "Exists"}]})
    cluster = [*NODES[:2], pod, owned("stuck", "b", 2, kind=None)]
    for plan in drain(cluster, "a"), make_room(cluster, job(1, 8)):
        assert moved(plan.moves) == {"p": "b"}
        assert any(note.startswith("default/p: a cordon") for note in plan.notes) == named
