"""What an answer says must be true, in its figures and in its words."""

import random
import re
import time
from collections import Counter
from itertools import product
from operator import add, sub

import pytest

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain.luck import may_be_missed
from rackfit_server.fit.explain.report import report
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.hardware.skus import UNKNOWN, Sku
from rackfit_server.model.constraints import AtMost, Same
from rackfit_server.model.nodes import Node
from rackfit_server.model.parts import SLOTS, Part, Stock
from rackfit_server.model.resources import CPU, GPUS, PODS
from rackfit_server.model.terms import Terms
from rackfit_server.model.traits import NAME
from rackfit_server.model.workloads import Workload
from tests.devices.builders import A10, ask, card, hami, user
from tests.fit import corners
from tests.fit.edges import local_cases
from tests.fit.test_verify import wanting
from tests.manifests import helpers as k8s
from tests.support.ask import codes, fit
from tests.support.build import H100, T4, cluster, group, node, unit
from tests.support.seeds import seeds
from tests.topology.helpers import job_set, pods, racks


def assert_is_true(reason, nodes, sets):
    """By the engine's verdicts, which `test_stages` proves, and by sums over the nodes."""

    def fits(*some):
        decision = decide(Supply(nodes, Terms()), Workload("", some), time.monotonic() + 600)
        return decision.verdict == code.VERDICT_FITS

    named, text = [each for each in sets if each.unit in reason.unit_ids], reason.message
    assert ("beside the rest" in text) == fits(*named)
    if "each fits alone" in text:
        assert all(map(fits, named))
    if room := re.search(r"room for (\d+) of (\d+) replica", text):
        (alone,), (most, asked) = named, map(int, room.groups())
        assert (asked, fits(alone._replace(replicas=most + 1))) == (alone.replicas, False)
        assert not most or fits(alone._replace(replicas=most))
    for each in (each for each in reason.exclusions if each.resource):
        (alone,), lacking = named, {}
        for there in nodes:
            offers = [o for o in there.gpus.offers() if alone.gpus and alone.gpus.accepts(*o.kind)]
            if all(rule.allows(there) for rule in alone.rules) and (offers or not alone.gpus):
                free = {**there.free, GPUS: max((o.per_replica for o in offers), default=0)}
                needs = {**alone.requests, GPUS: alone.gpus and alone.gpus.each}
                lacking[there.name] = needs[each.resource] - free[each.resource]
        assert each.nodes == sum(amount > 0 for amount in lacking.values())
        assert each.lacking == lacking[each.nearest_node] > 0


def test_drawn_refusals():
    seen = Counter()
    for seed in seeds(60, 400):
        for nodes, sets, _ in [case for case in local_cases(seed) if not case.fits][:1]:
            large = [each._replace(replicas=3 * each.replicas) for each in sets]
            wide = [s._replace(requests={r: 2 * n for r, n in s.requests.items()}) for s in sets]
            for asked in sets, large, wide:
                supply, answer = Supply(nodes, Terms()), code.GroupFit()
                report(answer, decide(supply, Workload("", asked), time.monotonic() + 600))
                for reason in answer.reasons:
                    assert_is_true(reason, nodes, asked)
                seen.update(codes(answer))
    assert len(seen) > 6


def can_be_stranded(nodes, sets, which):
    """Whether the other pods can go so that no node has room for this one."""

    def holds(node, counts):
        used = Counter()
        for each, count in zip(sets, counts, strict=True):
            if count and not all(rule.allows(node) for rule in each.rules):
                return False
            used.update({name: count * amount for name, amount in each.requests.items()})
        return all(amount <= node.free[name] for name, amount in used.items())

    own = [int(n == which) for n in range(len(sets))]
    left = {tuple(each.replicas - n for each, n in zip(sets, own, strict=True))}
    for there in nodes:
        every = product(*(range(each.replicas + 1) for each in sets))
        full = [c for c in every if holds(there, c) and not holds(there, [*map(add, c, own)])]
        left = {rest for old in left for c in full if min(rest := tuple(map(sub, old, c))) >= 0}
    return bool(left)


def test_a_fit_warns_wherever_pods_placed_one_at_a_time_can_strand_one():
    warned = Counter()
    for seed in seeds(60, 400):
        for nodes, sets, _ in [case for case in local_cases(seed) if case.fits][:2]:
            sets = [
                each._replace(replicas=1 + each.replicas // 3, gpus=None, constraints=())
                for each in sets
            ]
            fit = decide(Supply(nodes, Terms()), Workload("", sets), time.monotonic() + 600)
            warned[warns := may_be_missed(fit)] += 1
            assert warns or not any(can_be_stranded(nodes, sets, n) for n in range(len(sets))), seed
    assert min(warned[True], warned[False]) > warned.total() / 10


def test_so_it_does_on_a_few_small_nodes():
    warned = Counter()
    for seed in seeds(300, 1500):
        rng = random.Random(seed)
        frees = [{CPU: rng.randint(2, 9), PODS: 9} for _ in range(3)]
        nodes = [
            Node.blank()._replace(name=str(n), labels={"zone": zone}, free=free)
            for n, (zone, free) in enumerate(zip("xyy", frees, strict=True))
        ]
        sets = [
            corners.pods(app, rng.randint(1, 3), cpu=rng.randint(1, 3), zone=rng.choice([0, "y"]))
            for app in "abc"[: rng.randint(2, 3)]
        ]
        fit = decide(Supply(nodes, Terms()), Workload("", sets), time.monotonic() + 600)
        if fit.verdict == code.VERDICT_FITS:
            warned[warns := may_be_missed(fit)] += 1
            assert warns or not any(can_be_stranded(nodes, sets, n) for n in range(len(sets))), seed
    assert min(warned[True], warned[False]) > warned.total() / 10


ONE_ZONE, ONE_A_NODE = Same(0, "", "zone", "g"), AtMost(0, "", NAME, "g")
A_PART, TWO_PARTS = wanting().wants, wanting(2).wants


@pytest.mark.parametrize(
    ("sets", "warns"),
    [
        ([corners.pods("a", 2, ONE_ZONE)], True),
        ([corners.pods("a", 2, corners.beside("a"))], True),
        ([corners.pods("a", 2, corners.pairs())], True),
        ([corners.pods("a", 2, corners.spread("a"))], False),
        ([corners.pods("a", 2, corners.apart("a"))], False),
        ([corners.pods("a", 1, corners.apart("b")), corners.pods("b", 2)], True),
        ([corners.pods("a", 1, ONE_A_NODE, zone="y"), corners.pods("b", 1, ONE_A_NODE)], True),
        ([corners.pods("a", 1, zone="y"), corners.pods("b", 1)], False),
        ([corners.pods("a", 2, corners.spread("a")), corners.pods("b", 1)], True),
        ([corners.pods(app, 1, wants=A_PART) for app in "ab"], True),
        ([corners.pods("a", 2, wants=A_PART)], False),
        ([corners.pods("a", 2, wants=TWO_PARTS)], True),
        ([corners.pods("a", 2, ONE_ZONE, wants=A_PART)], True),
        ([corners.pods("a", 1, wants=A_PART), corners.pods("b", 1)], True),
    ],
)
def test_a_fit_warns_where_the_first_choices_bind_the_rest(sets, warns):
    free, stock = {CPU: 9, PODS: 9}, Stock(tuple(Part(n, "", ((SLOTS, 9),)) for n in "01"))
    blank = Node.blank()._replace(free=free, stock=stock)
    supply = Supply([blank._replace(name=zone, labels={"zone": zone}) for zone in "xy"], Terms())
    fit = decide(supply, Workload("", sets), time.monotonic() + 600)
    assert (fit.verdict, may_be_missed(fit)) == (code.VERDICT_FITS, warns)


def test_a_units_shares_are_numbered_through_its_pod_sets():
    stock = Stock((Part("nic", "", ((SLOTS, 9),)),))
    supply = Supply([Node.blank()._replace(name="n", free={CPU: 9}, stock=stock)], Terms())
    sets = [wanting()._replace(replicas=2), wanting()]
    report(answer := code.GroupFit(), decide(supply, Workload("named", sets)))
    (placement,) = answer.placements
    assert (answer.name, [each.replica for each in placement.shares]) == ("named", [0, 1, 2])
    assert not placement.HasField("gpu")


@pytest.mark.parametrize(
    "sets",
    [
        [corners.pods("a", 2), corners.pods("a", 2)],
        [corners.pods("a", 4, corners.spread("a")), corners.pods("b", 1)],
    ],
)
def test_a_unit_has_one_placement_on_a_node_and_no_warning_unless_a_scheduler_places_it(sets):
    nodes = [
        Node.blank()._replace(name=z, labels={"zone": z}, free={CPU: 4, PODS: 9}) for z in "xy"
    ]
    report(answer := code.GroupFit(), decide(Supply(nodes, Terms()), Workload("", sets)))
    places = [(each.unit_id, each.node) for each in answer.placements]
    assert (answer.verdict, len(places), answer.notes) == (code.VERDICT_FITS, len({*places}), [])


def test_whole_gpus_are_no_shares_and_a_card_with_no_id_is_not_listed():
    nodes = [hami("a", card("a0"), card("a1"))]
    share, whole = ask(nodes, {"gpu_share": "50%"}, {"gpu": 1}).placements
    assert [(len(p.shares), len(p.device_ids)) for p in (share, whole)] == [(1, 1), (0, 1)]
    (unnamed,) = on([node("a", gpu=1)], {"gpu_share": "50%"}).placements
    assert not unnamed.device_ids


def test_shares_that_are_moved_into_one_rack_get_cards_there():
    nodes = [
        hami(name, card(f"{name}0"), labels={"block": "b", "rack": name[0]})
        for name in ("x1", "y1", "y2", "y3")
    ]
    units = {"gpu_share": "60%"}, {"gpu": 1, "replicas": 2}
    answer = ask(nodes, *units, terms={"topology_levels": LEVELS})
    assert [(each.level, each.names) for each in answer.spans] == [
        ("block", ["b"]),
        ("rack", ["b/y"]),
    ]
    assert all(each.device_ids == [f"{each.node}0"] for each in answer.placements)
    assert len({each.node for each in answer.placements}) == 3


def test_a_placement_names_a_kind_of_gpu_only_if_all_its_cards_are_of_it():
    for share in {}, {"gpu_share": "50%"}:
        nodes = [hami("a", card("a0"), card("a1", kind=A10))]
        (placement,) = ask(nodes, {"gpu": 2, **share}, mix_gpus=True).placements
        assert Sku.of(placement.gpu) == UNKNOWN


def test_a_placement_is_one_node_and_names_that_nodes_gpu():
    labels = [{"nvidia.com/gpu.product": kind} for kind in (A10, "Tesla-T4")]
    nodes = [k8s.node(n, labels=own, **{k8s.GPU: 3}) for n, own in zip("ab", labels, strict=True)]
    even = k8s.deployment(6, {k8s.GPU: 1}, topologySpreadConstraints=[EVEN | {"maxSkew": 1}])
    placed = [(p.node, p.replicas, Sku.of(p.gpu).model) for p in k8s.fit(even, nodes).placements]
    assert sorted(placed) == [("a", 3, "a10"), ("b", 3, "t4")]


def test_each_replica_has_its_own_request_for_rdma():
    answer = on([node("a", gpu=4, fabric="roce")], {"gpu": 2, "rdma": True, "replicas": 2})
    assert [each.resources for each in answer.placements[0].rdma.requests] == [
        {"rdma/shared": 2}
    ] * 2


def test_a_network_that_names_no_resource_has_no_requests():
    (unnamed := node("a", gpu=1, fabric="roce")).capabilities.rdma_resource_name = ""
    (placement,) = on([unnamed], {"gpu": 1, "rdma": True}).placements
    assert (placement.rdma.fabric, len(placement.rdma.requests)) == ("roce", 0)


def said(answer):
    return " | ".join(
        f"{name}: {reason.message}"
        + f" [{best.name} {best.replicas} {best.lacking}]" * bool(best.name)
        for name, reason in zip(codes(answer), answer.reasons, strict=True)
        for best in [reason.best_domain]
    )


def on(nodes, *units, pools=None, leased_ips=0, **fields):
    demand = {"units": units, "leased_ips": leased_ips}
    return fit(cluster(*nodes, **pools or {}), demand=demand, **fields)


def tainted(name, *keys):
    return {"node": name, "taints": [{"key": key, "effect": "NoSchedule"} for key in keys]}


def cordoned(name):
    return {"node": name, "out_of_service": {"cause": "OUT_OF_SERVICE_CAUSE_CORDONED"}}


def shy(replicas, name="web", cpu=1, **spec):
    affinity = k8s.near("podAntiAffinity", k8s.ZONE, labelSelector=k8s.app("web"))
    return k8s.deployment(replicas, {"cpu": cpu}, name=name, affinity=affinity, **spec)


def two_gpus(*names, **fields):
    return [node(name, gpu=2, **fields) for name in names]


def in_racks(sizes, *units, blocks="b"):
    nodes = [each for block in blocks for each in racks(*sizes, block=block, keys=LEVELS)]
    return ask(nodes, *units, terms={"topology_levels": LEVELS})


LEVELS, ALONE = ("block", "rack"), "alpha.jobset.sigs.k8s.io/exclusive-topology"
EVEN = {
    "topologyKey": k8s.HOST,
    "maxSkew": 5,
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": k8s.app("web"),
}
FAST = {"volumes": [{"size": "2Gi", "storage_class": "fast"}]}
ZONES = [k8s.node(name, name[0], cpu=2) for name in ("x1", "x2", "y1")]
WEB = k8s.kubernetes.pod("p", "x1", labels={"app": "web"})
FOLLOWING = k8s.near("podAffinity", k8s.ZONE, labelSelector=k8s.app("web"))
TAINT = {"taints": [{"key": "team", "effect": "NoSchedule"}]}

REFUSALS = {
    "CPU": (
        lambda: on([node("a", cpu=3), node("b", cpu=None)], {"cpu": "2", "replicas": 2}),
        "INSUFFICIENT_CPU: unit 1: needs 4 CPUs, and suitable nodes have 3 CPUs free; there is room"
        " for 1 of 2 replicas. Of 2 nodes: 1 with a needed amount not reported (b)",
    ),
    "split": (
        lambda: on([node(n, cpu=3) for n in "ab"], {"cpu": "2", "replicas": 3}),
        "FRAGMENTED: unit 1: needs 2 CPUs a replica; enough is free in total, but split across "
        "nodes: there is room for 2 of 3 replicas",
    ),
    "unreported": (
        lambda: on([node("a", memory=None)], {"cpu": "1", "memory": "1Gi"}),
        "NOT_REPORTED: unit 1: needs memory, not reported by any suitable node, so none is on "
        "offer. Of 1 node: 1 with a needed amount not reported (a)",
    ),
    "unreported pool": (
        lambda: on([node("a", classes=["fast"])], FAST, pools={"fast": None}),
        "NOT_REPORTED: unit 1: the size of pool fast is not reported (the cluster's pools: fast)",
    ),
    "unreported IPs": (
        lambda: on([node("a")], {}, leased_ips=1, terms={"leased_ip": {}}),
        "NOT_REPORTED: the group needs 1 leased IP; their number is not reported",
    ),
    "volume room": (
        lambda: on(
            [node("a", classes=["fast"])],
            FAST,
            pools={"fast": "1Ti"},
            details=[{"node": "a", "volume_room": {"fast": {"free_bytes": 2**30}}}],
        ),
        "VOLUME: unit 1: needs 2Gi of volumes of class fast, and suitable nodes have 1Gi of volumes"
        " of class fast free; there is room for 0 of 1 replica. Of 1 node: 1 short of volumes of "
        "class fast (nearest: a lacks 1Gi of volumes of class fast)",
    ),
    "too few GPUs": (
        lambda: on(
            [*two_gpus("a"), node("b", gpu=8, cards=T4)],
            {"gpu": 1, "gpu_models": ["h100"], "replicas": 3},
        ),
        "TOO_FEW_GPUS: unit 1: needs 1 GPU (h100) for each of 3 replicas; suitable nodes have only "
        "2, 2 free. Of 2 nodes: 1 without such a GPU",
    ),
    "filtered": (
        lambda: on(
            [*two_gpus("a"), node("b", gpu=8, cards=T4)], {"gpu": 3}, devices={"deny_types": "t4"}
        ),
        "TOO_FEW_GPUS: unit 1: needs 3 GPUs; suitable nodes have only 2 that the device filter "
        "allows, 2 free. Of 2 nodes: 1 with every such GPU filtered out; 1 short of GPUs (nearest: "
        "a lacks 1 GPU)",
    ),
    "all filtered": (
        lambda: on(
            two_gpus("a", "b"), {"gpu": 1}, devices={"deny_types": "h100"}, details=[cordoned("b")]
        ),
        "GPUS_FILTERED: unit 1: the device filter rules out every suitable GPU. Of 2 nodes: 1 with "
        "every such GPU filtered out; 1 out of service (b)",
    ),
    "another kind on the node": (
        lambda: on([node("a", gpu=3, cards=[H100, T4, T4])], {"gpu": 2, "gpu_models": ["h100"]}),
        "TOO_FEW_GPUS: unit 1: needs 2 GPUs (h100); suitable nodes have only 1, 1 free. Of 1 node: "
        "1 short of GPUs (nearest: a lacks 1 GPU)",
    ),
    "no GPUs": (
        lambda: on([node("a")], {"gpu": 1}),
        "NO_SUCH_GPU: unit 1: no node has a GPU (the cluster's GPUs: none). Of 1 node: 1 without "
        "such a GPU",
    ),
    "stranded": (
        lambda: on(
            [*two_gpus("a", cpu=1), node("b", gpu=(2, 2))], {"gpu": 1, "cpu": "1", "replicas": 2}
        ),
        "GPUS_STRANDED: unit 1: needs 1 GPU for each of 2 replicas; 2 are free, but stranded "
        "without the CPU: there is room for 1 of 2 replicas. Of 2 nodes: 1 short of GPUs (nearest: "
        "b lacks 1 GPU)",
    ),
    "RDMA elsewhere": (
        lambda: on(
            [
                node("a", gpu=2, fabric="roce", rdma=(2, 1)),
                node("b", gpu=(2, 2), fabric="roce", rdma=2),
            ],
            {"gpu": 1, "rdma": True, "replicas": 2},
        ),
        "INSUFFICIENT_RDMA: unit 1: needs 2 RDMA units, and suitable nodes have 3 RDMA units free, "
        "but not beside the free GPUs; there is room for 1 of 2 replicas. Of 2 nodes: 1 short of "
        "GPUs (nearest: b lacks 1 GPU)",
    ),
    "a share of RDMA": (
        lambda: on(
            [
                node("a", gpu=4, fabric="roce", rdma=(2, 2)),
                node("b", gpu=4, fabric="roce", rdma=(1, 1)),
            ],
            {"gpu": 4, "rdma": True},
        ),
        "INSUFFICIENT_RDMA: unit 1: needs a share of its nodes' RDMA units, and too few are free; "
        "there is room for 0 of 1 replica. Of 2 nodes: 1 short of RDMA units (nearest: a lacks 2 "
        "RDMA units); 1 short of RDMA units (nearest: b lacks 1 RDMA unit)",
    ),
    "tainted": (
        lambda: on(
            two_gpus("a", "b"),
            {"gpu": 2, "replicas": 2},
            details=[tainted("b", "team", "spot")],
            tolerations=[{"key": "spot", "operator": "Exists"}],
        ),
        "TAINTED: unit 1: needs 2 GPUs for each of 2 replicas; 2 are free, and 2 are out of service"
        " or tainted. Of 2 nodes: 1 tainted (b: team)",
    ),
    "closed": (
        lambda: on(
            two_gpus("a", "b", "c"),
            {"gpu": 2, "replicas": 2},
            details=[tainted("b", "x"), cordoned("c")],
        ),
        "OUT_OF_SERVICE: unit 1: needs 2 GPUs for each of 2 replicas; 2 are free, and 4 are out of "
        "service or tainted. Of 3 nodes: 1 out of service (c); 1 tainted (b: x)",
    ),
    "together": (
        lambda: on(
            [node("a", gpu=5), node("b", gpu=1, cards=H100)],
            {"gpu": 2, "cpu": "1", "replicas": 2},
            {"gpu": 2, "memory": "1Gi"},
        ),
        "UNITS_CONFLICT: unit 1 and unit 2: each fits alone, but they compete for the same nodes "
        "and do not fit together (they need 6 GPUs, 2 CPUs and 1Gi of memory in all)",
    ),
    "by name": (
        lambda: k8s.fit(
            k8s.deployment(2, {k8s.GPU: 2}),
            [k8s.node("a", **{k8s.GPU: 3}), k8s.node("b", **{k8s.GPU: 1})],
        ),
        "FRAGMENTED: Deployment/web: needs 2 nvidia.com/gpu for each of 2 replicas; 4 are free, but"
        " split across nodes or shared cards, with at most 3 for one replica: there is room for 1 "
        "of 2 replicas. Of 2 nodes: 1 short of nvidia.com/gpu (nearest: b lacks 1 nvidia.com/gpu)",
    ),
    "by name, more than any node has": (
        lambda: k8s.fit(
            k8s.deployment(1, {k8s.GPU: 4}), [k8s.node(n, **{k8s.GPU: 3}) for n in "ab"]
        ),
        "FRAGMENTED: Deployment/web: needs 4 nvidia.com/gpu, and no node has more than 3; 6 are "
        "free, but split across nodes or shared cards, with at most 3 for one replica: there is "
        "room for 0 of 1 replica. Of 2 nodes: 2 short of nvidia.com/gpu (nearest: a lacks 1 "
        "nvidia.com/gpu)",
    ),
    "by name, tainted": (
        lambda: k8s.fit(
            k8s.deployment(2, {k8s.GPU: 2}),
            [k8s.node("a", **{k8s.GPU: 2}), k8s.node("b", **{k8s.GPU: 2}) | {"spec": TAINT}],
        ),
        "TAINTED: Deployment/web: needs 2 nvidia.com/gpu for each of 2 replicas; 2 are free, and 2 "
        "are out of service or tainted. Of 2 nodes: 1 tainted (b: team)",
    ),
    "no such resource": (
        lambda: k8s.fit(
            k8s.deployment(1, {"a.b/c": 1, "a.b/none": 0, "cpu": 1}),
            [k8s.node("a", **{"a.b/d": 1, "a.b/c": 0})],
        ),
        "NO_SUCH_RESOURCE: Deployment/web: no node offers a.b/c (the cluster's other resources: "
        "a.b/d). Of 1 node: 1 without a.b/c",
    ),
    "apart": (
        lambda: k8s.fit(shy(5), ZONES),
        "POD_ANTI_AFFINITY: Deployment/web: its anti-affinity on topology.kubernetes.io/zone leaves"
        " room for 2 of 5 replicas",
    ),
    "apart from a pod": (
        lambda: k8s.fit(shy(3, "db"), [*ZONES, WEB]),
        "POD_ANTI_AFFINITY: Deployment/db: its anti-affinity on topology.kubernetes.io/zone leaves "
        "room for 2 of 3 replicas. Of 3 nodes: 2 ruled out by its anti-affinity on "
        "topology.kubernetes.io/zone (x1 and x2)",
    ),
    "too large anyway": (
        lambda: k8s.fit(shy(1, "db", cpu=3), [*ZONES, WEB]),
        "INSUFFICIENT_CPU: Deployment/db: needs 3 CPUs, and suitable nodes have 2 CPUs free; there "
        "is room for 0 of 1 replica. Of 3 nodes: 2 ruled out by its anti-affinity on "
        "topology.kubernetes.io/zone (x1 and x2); 1 short of CPU (nearest: y1 lacks 1 CPU)",
    ),
    "apart from the rest": (
        lambda: k8s.fit([shy(1, "db"), k8s.deployment(5, {"cpu": 1})], ZONES),
        "POD_ANTI_AFFINITY: Deployment/db: its anti-affinity on topology.kubernetes.io/zone leaves "
        "too little room for 1 replica beside the rest",
    ),
    "rack": (
        lambda: in_racks((2, 3), {"gpu": 8, "replicas": 5, "within": "rack"}),
        "TOPOLOGY: unit 1: the need for one rack leaves room for 3 of 5 replicas: the best is "
        "b/br1, which lacks room for 2 replicas (16 GPUs); it fits with block in place of rack "
        "[b/br1 3 2]",
    ),
    "slices": (
        lambda: in_racks(
            (3, 1, 2), {"gpu": 8, "replicas": 6, "slice_size": 2, "slice_within": "rack"}
        ),
        "TOPOLOGY: unit 1: the need for each 2 in one rack leaves room for 4 of 6 replicas: the "
        "domains hold 2 of 3 slices, and b/br0 lacks room for 1 replica to hold another; it fits "
        "with block in place of rack [b/br0 3 1]",
    ),
    "one rack for both": (
        lambda: in_racks(
            (2, 3), *[{"gpu": 8, "replicas": 2, "within": "rack", "domain_group": "g"}] * 2
        ),
        "TOPOLOGY: unit 1 and unit 2: the need for one rack leaves too little room for 4 replicas: "
        "the roomiest have room for 3 in b/br1 and 2 in b/br0, counted in replicas of unit 1; "
        "it fits with block in place of rack [b/br1 3 0]",
    ),
    "shares": (
        lambda: ask(
            [
                hami("a", card("a0")),
                hami("b", card("b0"), card("b1")),
                user("b", "b0", 7000),
                user("b", "b1", 6000),
            ],
            {"gpu_memory": "5000Mi", "replicas": 3},
        ),
        "GPUS_BUSY: unit 1: needs 4.9Gi of 1 GPU for each of 3 replicas; there is room for 2 of 3 "
        "replicas. Where there is none, the emptiest card is b1 on b, with 3.9Gi and 100% of its "
        "cores left",
    ),
    "shares, tainted": (
        lambda: ask(
            [hami("a", card("a0")), hami("b", card("b0")) | {"spec": TAINT}],
            {"gpu_share": "60%", "replicas": 2},
        ),
        "TAINTED: unit 1: needs 60% of 1 GPU for each of 2 replicas; there is room for 1 of 2 "
        "replicas, and more only on nodes that are tainted",
    ),
    "shares of two kinds": (
        lambda: ask(
            [hami("a", card("a0"), card("a1", kind=A10))], {"gpu_share": "60%", "replicas": 2}
        ),
        "GPUS_MIXED: unit 1: needs 60% of 1 GPU for each of 2 replicas, all of one kind; no kind "
        "has the room",
    ),
    "fewer shares of one kind": (
        lambda: ask(
            [hami("a", card("a0"), card("a1", kind=A10))], {"gpu_share": "60%", "replicas": 3}
        ),
        "GPUS_BUSY: unit 1: needs 60% of 1 GPU for each of 3 replicas; there is room for at most 2 "
        "of 3 replicas",
    ),
    "shares, stranded": (
        lambda: ask(
            [hami("a", card("a0"), cpu=1), k8s.node("b", cpu=8)], {"gpu_share": "60%", "cpu": "2"}
        ),
        "GPUS_STRANDED: unit 1: needs 60% of 1 GPU; devices have the room, but on nodes without the"
        " CPU or pod slots",
    ),
    "shares, filtered": (
        lambda: ask([hami("a", card("a0"))], {"gpu_share": "60%"}, devices={"deny_ids": "a0"}),
        "GPUS_FILTERED: unit 1: needs 60% of 1 GPU; the device filter rules out every suitable GPU",
    ),
    "no such share": (
        lambda: ask([hami("a", card("a0"))], {"gpu_memory": "20Gi"}),
        "NO_SUCH_GPU: unit 1: needs 20Gi of 1 GPU, and no node has such a device (the cluster's "
        "GPUs: nvidia t4 16Gi pcie)",
    ),
    "no wider level will do": (
        lambda: in_racks((2, 1), {"gpu": 8, "replicas": 4, "within": "rack"}, blocks="bc"),
        "TOPOLOGY: unit 1: the need for one rack leaves room for 2 of 4 replicas: the best is "
        "b/br0, which lacks room for 2 replicas (16 GPUs) [b/br0 2 2]",
    ),
    "the second unit lacks a rack": (
        lambda: in_racks(
            (2, 3), {"cpu": "1", "within": "rack"}, {"cpu": "64", "replicas": 4, "within": "rack"}
        ),
        "TOPOLOGY: unit 2: the need for one rack leaves room for 3 of 4 replicas: the best is "
        "b/br1, which lacks room for 1 replica; it fits with block in place of rack [b/br1 3 1]",
    ),
    "room for the larger unit, and no more": (
        lambda: in_racks(
            (2, 3),
            *({"gpu": 8, "replicas": n, "within": "rack", "domain_group": "g"} for n in (3, 1)),
        ),
        "TOPOLOGY: unit 1 and unit 2: the need for one rack leaves too little room for 4 replicas: "
        "the roomiest have room for 3 in b/br1 and 2 in b/br0, counted in replicas of unit 1; "
        "it fits with block in place of rack [b/br1 3 0]",
    ),
    "a rack of its own": (
        lambda: k8s.fit(
            job_set((3, 2, pods()), outer={ALONE: "rack"}), racks(5, 2, 1, keys=LEVELS)
        ),
        "TOPOLOGY: JobSet/set/j0: the need for each 2 in a rack of its own leaves room for 4 of 6"
        " replicas: the domains hold 2 of 3 slices, and br2 lacks room for 1 replica to hold "
        "another [br2 1 1]",
    ),
    "a rack of two kinds": (
        lambda: ask(
            [
                k8s.node(
                    f"n{n}", labels={"rack": rack, "nvidia.com/gpu.product": kind}, **{k8s.GPU: 1}
                )
                for n, (rack, kind) in enumerate(
                    zip("xxxyy", [A10, A10, "Tesla-T4", A10, "Tesla-T4"], strict=True)
                )
            ],
            {"gpu": 1, "replicas": 3, "within": "rack"},
        ),
        "TOPOLOGY: unit 1: the need for one rack leaves room for 2 of 3 replicas: the best is x, "
        "which lacks room for 1 replica (1 GPU) [x 2 1]",
    ),
    "a rack for shares": (
        lambda: ask(
            [hami(n, card(n), labels={"rack": n}) for n in "ab"],
            {"gpu_share": "50%", "replicas": 3, "within": "rack"},
        ),
        "TOPOLOGY: unit 1: the need for one rack leaves room for 2 of 3 replicas: the best is a, "
        "which lacks room for 1 replica [a 2 1]",
    ),
    "only the rule at fault": (
        lambda: k8s.fit(
            shy(9, topologySpreadConstraints=[EVEN]),
            [k8s.node(f"n{n}", str(n % 7)) for n in range(9)],
        ),
        "POD_ANTI_AFFINITY: Deployment/web: its anti-affinity on topology.kubernetes.io/zone "
        "leaves room for 7 of 9 replicas",
    ),
    "every node has a rival": (
        lambda: k8s.fit(shy(1, "db"), [ZONES[0], WEB]),
        "POD_ANTI_AFFINITY: Deployment/db: every suitable node is ruled out by its anti-affinity "
        "on topology.kubernetes.io/zone. Of 1 node: 1 ruled out by its anti-affinity on "
        "topology.kubernetes.io/zone (x1)",
    ),
    "no such label": (
        lambda: k8s.fit(k8s.deployment(nodeSelector={"a": "b"}), ZONES),
        "NODE_SELECTOR: Deployment/web: no suitable node has the label a=b. Of 3 nodes: 3 without"
        " the label a=b",
    ),
    "no limit elsewhere": (
        lambda: on(
            [
                node("a", gpu=2, fabric="roce", rdma=(2, 2)),
                node("b", gpu=(2, 2), fabric="roce", rdma=-1),
            ],
            {"gpu": 1, "rdma": True},
        ),
        "INSUFFICIENT_RDMA: unit 1: needs 1 RDMA unit, which is not free beside the rest that it "
        "needs; there is room for 0 of 1 replica. Of 2 nodes: 1 short of RDMA units (nearest: a "
        "lacks 1 RDMA unit); 1 short of GPUs (nearest: b lacks 1 GPU)",
    ),
    "apart from a pod, beside a tainted node": (
        lambda: k8s.fit(shy(3, "db"), [ZONES[0], ZONES[1] | {"spec": TAINT}, ZONES[2], WEB]),
        "POD_ANTI_AFFINITY: Deployment/db: its anti-affinity on topology.kubernetes.io/zone "
        "leaves room for 2 of 3 replicas. Of 3 nodes: 1 tainted (x2: team); 1 ruled out by its "
        "anti-affinity on topology.kubernetes.io/zone (x1)",
    ),
    "a rack and a pool": (
        lambda: on(
            [node(n, cpu=1, classes=["fast"]) for n in "ab"],
            {"cpu": "1", "replicas": 2, "within": "rack", **FAST},
            pools={"fast": "1Gi"},
            details=[{"node": n, "labels": {"rack": n}} for n in "ab"],
        ),
        "POOL_FULL: unit 1: pool fast has 1Gi free and the volumes need 4Gi: it lacks 3Gi (the "
        "cluster's pools: fast) | TOPOLOGY: unit 1: the need for one rack leaves room for 1 of 2 "
        "replicas: the best is a, which lacks room for 1 replica [a 1 1]",
    ),
    "no such pool, and too little CPU": (
        lambda: on([node("a", cpu=1, classes=["fast"])], {"cpu": "2", **FAST}),
        "NO_SUCH_POOL: unit 1: there is no storage pool of class fast (the cluster's pools: none)"
        " | INSUFFICIENT_CPU: unit 1: needs 2 CPUs, and suitable nodes have 1 CPU free; there is "
        "room for 0 of 1 replica. Of 1 node: 1 short of CPU (nearest: a lacks 1 CPU)",
    ),
    "no node with the class": (
        lambda: on([node("a", classes=["slow"], fabric="roce")], FAST, pools={"fast": "1Ti"}),
        "NO_NODE_WITH_CLASS: unit 1: no suitable node has storage class fast (the nodes' classes:"
        " slow). Of 1 node: 1 without the storage class",
    ),
    "no node with the class, and a full pool": (
        lambda: on([node("a")], FAST, pools={"fast": "1Gi"}),
        "POOL_FULL: unit 1: pool fast has 1Gi free and the volumes need 2Gi: it lacks 1Gi (the "
        "cluster's pools: fast) | NO_NODE_WITH_CLASS: unit 1: no suitable node has storage class "
        "fast (the nodes' classes: none). Of 1 node: 1 without the storage class",
    ),
    "two units, each without a rack": (
        lambda: in_racks((2, 2), *({"gpu": 8, "replicas": n, "within": "rack"} for n in (3, 4))),
        "TOPOLOGY: unit 1: the need for one rack leaves room for 2 of 3 replicas: the best is "
        "b/br0, which lacks room for 1 replica (8 GPUs) [b/br0 2 1] | TOPOLOGY: unit 2: the need "
        "for one rack leaves room for 2 of 4 replicas: the best is b/br0, which lacks room for 2 "
        "replicas (16 GPUs) [b/br0 2 2]",
    ),
    "slices that fall short only together": (
        lambda: in_racks(
            (3, 3, 0),
            *({"gpu": 8, "replicas": n, "slice_size": 2, "slice_within": "rack"} for n in (4, 2)),
        ),
        "TOPOLOGY: unit 1 and unit 2: the need for each 2 in one rack leaves too little room for "
        "6 replicas: the roomiest have room for 3 in b/br0 and 3 in b/br1, counted in replicas of"
        " unit 1; it fits with block in place of rack [b/br0 3 0]",
    ),
    "an RDMA group takes a node for each replica": (
        lambda: on(
            [node(f"n{n}", gpu=8, fabric=f) for n, f in enumerate(["roce", "roce", "infiniband"])],
            {"gpu": 1, "replicas": 3, "rdma": True, "rdma_group": "g"},
            details=[{"node": f"n{n}", "labels": {"block": "b"}} for n in range(3)],
            terms={"topology_levels": ["block"]},
        ),
        "TOO_FEW_RDMA_NODES: unit 1: the need for distinct nodes and the need for one RDMA "
        "network leave room for 2 of 3 replicas: the best is roce on 'rdma/shared', which lacks "
        "room for 1 replica (1 GPU) [roce on 'rdma/shared' 2 1]",
    ),
    "a share of RDMA, stranded": (
        lambda: on(
            [node(f"n{n}", cpu=1, gpu=4, fabric="roce", rdma=n) for n in (1, 2)],
            {"gpu": 4, "cpu": "2", "rdma": True},
        ),
        "GPUS_STRANDED: unit 1: needs 4 GPUs; 8 are free, but stranded without the CPU: there is "
        "room for 0 of 1 replica. Of 2 nodes: 2 short of CPU (nearest: n1 lacks 1 CPU)",
    ),
    "just enough RDMA, elsewhere": (
        lambda: on(
            [
                node("a", gpu=1, fabric="roce", rdma=(1, 1)),
                node("b", gpu=(1, 1), fabric="roce", rdma=1),
            ],
            {"gpu": 1, "rdma": True},
        ),
        "INSUFFICIENT_RDMA: unit 1: needs 1 RDMA unit, and suitable nodes have 1 RDMA unit free, "
        "but not beside the free GPUs; there is room for 0 of 1 replica. Of 2 nodes: 1 short of "
        "RDMA units (nearest: a lacks 1 RDMA unit); 1 short of GPUs (nearest: b lacks 1 GPU)",
    ),
    "by name, cordoned": (
        lambda: k8s.fit(
            k8s.deployment(2, {k8s.GPU: 2}),
            [
                k8s.node("a", **{k8s.GPU: 2}),
                k8s.node("b", **{k8s.GPU: 2}, spec={"unschedulable": True}),
            ],
        ),
        "OUT_OF_SERVICE: Deployment/web: needs 2 nvidia.com/gpu for each of 2 replicas; 2 are "
        "free, and 2 are out of service or tainted. Of 2 nodes: 1 out of service (b)",
    ),
    "shares, all tainted": (
        lambda: ask([hami("a", card("a0")) | {"spec": TAINT}], {"gpu_share": "60%"}),
        "TAINTED: unit 1: every suitable node in service has a taint that is not tolerated. Of 1 "
        "node: 1 tainted (a: team)",
    ),
    "shares, elsewhere": (
        lambda: ask(
            [hami(n, card(n), labels={"zone": n}) for n in "ab"],
            {"gpu_share": "60%", "replicas": 2, "selector": "zone=a"},
        ),
        "NODE_SELECTOR: unit 1: needs 60% of 1 GPU for each of 2 replicas; there is room for 1 of"
        " 2 replicas, and more only on nodes without the label zone=a",
    ),
    "shares, on a card with no slot left": (
        lambda: ask(
            [
                hami("a", card("a0", count=1), card("a1")),
                hami("tainted", card("b0")) | {"spec": TAINT},
                user("a", "a0", 100),
                user("a", "a1", 7000),
                user("tainted", "b0", 6000),
            ],
            {"gpu_memory": "5000Mi"},
        ),
        "GPUS_BUSY: unit 1: needs 4.9Gi of 1 GPU; there is room for 0 of 1 replica. Where there "
        "is none, the emptiest card is a1 on a, with 2.9Gi and 100% of its cores left",
    ),
    "shares, with no slot left on any card": (
        lambda: ask([hami("a", card("a0", count=1)), user("a", "a0", 100)], {"gpu_share": "9%"}),
        "GPUS_BUSY: unit 1: needs 9% of 1 GPU; there is room for 0 of 1 replica",
    ),
    "shares, and too little CPU anywhere": (
        lambda: ask([hami("a", card("a0"), cpu=1)], {"gpu_share": "60%", "cpu": "2"}),
        "INSUFFICIENT_CPU: unit 1: needs 2 CPUs, and suitable nodes have 1 CPU free; there is "
        "room for 0 of 1 replica. Of 1 node: 1 short of CPU (nearest: a lacks 1 CPU)",
    ),
    "by name, stranded": (
        lambda: k8s.fit(
            k8s.deployment(1, {k8s.GPU: 1, "cpu": 2}), [k8s.node("a", cpu=1, **{k8s.GPU: 2})]
        ),
        "GPUS_STRANDED: Deployment/web: needs 1 nvidia.com/gpu; 2 are free, but stranded without "
        "the CPU: there is room for 0 of 1 replica. Of 1 node: 1 short of CPU (nearest: a lacks 1"
        " CPU)",
    ),
    "by name, split but for a tainted node": (
        lambda: k8s.fit(
            k8s.deployment(1, {k8s.GPU: 2}),
            [
                *(k8s.node(n, **{k8s.GPU: 1}) for n in "ab"),
                k8s.node("c", spec=TAINT, **{k8s.GPU: 2}),
            ],
        ),
        "FRAGMENTED: Deployment/web: needs 2 nvidia.com/gpu; 2 are free, but split across nodes "
        "or shared cards, with at most 1 for one replica: there is room for 0 of 1 replica. Of 3 "
        "nodes: 1 tainted (c: team); 2 short of nvidia.com/gpu (nearest: a lacks 1 "
        "nvidia.com/gpu)",
    ),
    "another model": (
        lambda: on(two_gpus("a", cards=T4), {"gpu": 1, "gpu_models": ["h100"]}),
        "NO_SUCH_GPU: unit 1: no node has h100 (the cluster's GPUs: nvidia t4 16Gi pcie). Of 1 "
        "node: 1 without such a GPU",
    ),
    "followers that would fit, but for their leader": (
        lambda: k8s.fit(
            [
                k8s.deployment(1, {"cpu": 1}),
                k8s.deployment(4, {"cpu": 1}, name="db", affinity=FOLLOWING),
            ],
            ZONES,
        ),
        "POD_AFFINITY: Deployment/db: its pod affinity on topology.kubernetes.io/zone leaves too "
        "little room for 4 replicas beside the rest",
    ),
    "together, by name": (
        lambda: k8s.fit(
            [k8s.deployment(1, {k8s.GPU: 2}, name=n) for n in "ab"], [k8s.node("a", **{k8s.GPU: 3})]
        ),
        "UNITS_CONFLICT: Deployment/a and Deployment/b: each fits alone, but they compete for the"
        " same nodes and do not fit together (they need 4 nvidia.com/gpu in all)",
    ),
}


def test_exclusions_name_a_node():
    (reason,) = REFUSALS["closed"][0]().reasons
    assert [(each.nodes, each.nearest_node) for each in reason.exclusions] == [(1, "c"), (1, "b")]
    (reason,) = REFUSALS["a share of RDMA"][0]().reasons
    assert {each.code for each in reason.exclusions} == {code.REASON_CODE_INSUFFICIENT_RDMA}
    (reason,) = REFUSALS["shares"][0]().reasons
    assert [(each.nodes, each.nearest_node) for each in reason.exclusions] == [(1, "b")]


@pytest.mark.parametrize(("asked", "sentence"), REFUSALS.values(), ids=REFUSALS)
def test_each_sentence(asked, sentence):
    assert said(asked()) == sentence


@pytest.mark.parametrize(("asked", "hopeless"), [(8, False), (9, True)])
def test_busy_gpus_are_told_from_nodes_that_are_too_small(asked, hopeless):
    busy = cluster(node("a", gpu=(8, 6)), node("b", gpu=(8, 6)))
    (reason,) = fit(busy, group(unit(gpu=asked))).reasons
    assert ("GPUs, and no node has more than 8; only 4 of" in reason.message) == hopeless
    assert ("no node has more" in reason.message) == hopeless
