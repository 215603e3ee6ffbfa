"""Slices and claims, as nodes' devices."""

import json
import random

import pytest
from click.testing import CliRunner
from google.protobuf.json_format import MessageToJson

from rackfit import Client
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterObject
from rackfit_proto.rackfit.v1.service_pb2 import PutClusterRequest
from rackfit_server.cli import main
from rackfit_server.inventory.checks import check_inventory
from rackfit_server.kubernetes.cluster_objects import KINDS_BY_NAME, read_objects
from rackfit_server.kubernetes.loose import read_loosely
from rackfit_server.kubernetes.objects import Node, Pod
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.view import ClusterView
from tests.claims.builders import (
    DRIVER,
    H100,
    allocated,
    card,
    cards,
    consuming,
    counters,
    device,
    device_class,
    each_with,
    made,
    on_node,
    resource_slice,
    wish,
)
from tests.kubernetes.helpers import GPU, Mirror, by_name, dump, figures, only_node, skus
from tests.manifests.helpers import deployment, outcome, text_of
from tests.support.ask import verdict
from tests.support.kubernetes import node, pod

LABELS = {f"{GPU}.product": "NVIDIA-H100-80GB-HBM3"}
TAINT = {"key": "broken", "effect": "NoSchedule"}
IDLE = pod("idle", "a")


def counted(*items, **settings):
    """The node's GPUs: installed, working and in use."""
    return tuple(map(int, figures(only_node(*items, **settings)[0].resources.gpu.quantity)))


def plain(tmp_path, items, *args):
    """The exit code of `rackfit fit`."""
    path = tmp_path / "dump.json"
    path.write_text(json.dumps({"kind": "List", "items": [IDLE, *items]}))
    return CliRunner().invoke(main, ["fit", "-i", str(path), *args]).exit_code


def test_a_slices_cards_are_the_nodes_gpus(tmp_path):
    channel = resource_slice("a", [device("channel-0")], driver="compute-domain.nvidia.com")
    items = node("a"), resource_slice("a", cards(3)), channel, allocated("c", "a", "gpu-1")
    found, detail = only_node(*items)
    assert (skus(found), counted(*items)) == ([("nvidia", "h100", "80Gi")] * 3, (3, 3, 1))
    assert [each.used_slots for each in detail.devices] == [0, 1, 0]
    assert [each.taken for each in detail.claimable] == [False, False, True, False]
    assert [plain(tmp_path, items, "--gpu", n) for n in "23"] == [0, 1]


def test_cards_that_only_claims_can_have_are_not_a_plugins(tmp_path):
    items = [node("a"), resource_slice("a", cards(2)), device_class()]
    assert outcome(deployment(1, {GPU: 1}), items).startswith("NO_FIT")
    assert counted(*items, akash_operator=True) == (0, 0, 0)


@pytest.mark.parametrize("labels", [LABELS, {}])
def test_a_card_that_a_plugin_counts_too_is_one_card(tmp_path, labels):
    items = [
        *(node("a", labels=labels, **{GPU: 4}), resource_slice("a", cards(4)), device_class()),
        *(allocated("c", "a", "gpu-0"), pod("p", "a", **{GPU: 1})),
    ]
    assert counted(*items) == (4, 4, 2)
    assert [plain(tmp_path, items, "--gpu", n) for n in "23"] == [0, 1]
    for ask in (lambda n: deployment(1, {GPU: n}), lambda n: each_with(1, wish(n))):
        assert outcome(ask(2), items) == ["a"]
        assert outcome(ask(3), items).startswith("NO_FIT")
    both = [*each_with(1, wish(1)), deployment(1, {GPU: 1}, name="plugin")]
    assert outcome(both, items) == ["a", "a"]
    assert outcome([*both, deployment(1, {GPU: 1}, name="more")], items).startswith("NO_FIT")


def test_a_claim_takes_every_slot_of_a_time_sliced_card():
    labels = LABELS | {f"{GPU}.count": "2", f"{GPU}.replicas": "4"}
    items = node("a", labels=labels, **{GPU: 8}), resource_slice("a", cards(2))
    assert counted(*items, allocated("c", "a", "gpu-1")) == (8, 8, 4)


def test_the_resource_of_a_plugin_that_is_gone_counts_nothing():
    stale = node("a", labels=LABELS, **{GPU: 2})
    stale["status"]["allocatable"][GPU] = "0"
    items = stale, resource_slice("a", cards(2)), pod("p", "a", **{GPU: 1})
    assert counted(*items, allocated("c", "a", "gpu-0")) == (2, 2, 1)


def test_only_a_pools_latest_generation_counts():
    old, new = resource_slice("a", cards(4)), resource_slice("a", cards(1), name="n", generation=2)
    assert counted(node("a"), old, new) == counted(node("a"), new, old) == (1, 1, 0)


def test_admin_access_takes_nothing_and_taints_keep_plain_requests_off():
    listed = [card(0), card(1, more={"taints": [TAINT]}), card(2)]
    rule = made("DeviceTaintRule", "r", {"deviceSelector": {"device": "gpu-2"}, "taint": TAINT})
    watcher = allocated("c", "a", "gpu-0", adminAccess=True)
    assert counted(node("a"), resource_slice("a", listed), rule, watcher) == (3, 1, 0)


def test_a_card_is_busy_while_a_slice_of_it_is_claimed():
    listed = [
        card(0, more=consuming("zero", halves=2)),
        device(
            "half",
            type="mig",
            profile="3g.40gb",
            productName=H100,
            more=consuming("zero", halves=1),
        ),
        device("fixed", type="mig", profile="1g.10gb", productName=H100),
    ]
    sets = [{"name": "zero", "counters": counters(halves=2)}]
    items = node("a"), resource_slice("a", listed, sharedCounters=sets), allocated("c", "a", "half")
    found, detail = only_node(*items)
    assert [name for _, name, _ in skus(found)] == ["h100", "h100-mig-1g.10gb"]
    assert [each.used_slots for each in detail.devices] == [1, 0]
    assert dict(detail.counters) == {f"{DRIVER}/a/zero/halves": 1}


def test_v1beta1_reads_as_v1():
    beta = [{"name": each.pop("name"), "basic": each} for each in cards(2)]
    old = resource_slice("a", beta) | {"apiVersion": "resource.k8s.io/v1beta1"}
    assert only_node(node("a"), old) == only_node(node("a"), resource_slice("a", cards(2)))
    file = each_with(1, wish(2))
    file[0]["spec"]["spec"]["devices"]["requests"] = [{"name": "r", **wish(2)}]
    assert outcome(file, [node("a"), old, device_class()]) == ["a"]


def test_a_pod_whose_claim_is_not_given_leaves_its_nodes_cards_unknown(tmp_path):
    user = pod("p", "a", spec={"resourceClaims": [{"name": "x", "resourceClaimName": "c"}]})
    items = [node("a"), resource_slice("a", cards(2)), user]
    assert [plain(tmp_path, items, *ask) for ask in (("--cpu", "1"), ("--gpu", "3"))] == [0, 1]
    assert plain(tmp_path, items, "--gpu", "1") not in (0, 1)
    assert plain(tmp_path, [*items, allocated("c", "a", "gpu-0")], "--gpu", "1") == 0
    other = node("b"), resource_slice("b", cards(1))
    assert plain(tmp_path, [*items, *other], "--gpu", "1") == 0
    assert outcome(each_with(1, wish()), [*items, device_class()]) == "UNDECIDED: FACT_UNKNOWN"


def without_slices(items, forbidden, **settings):
    """As an account sees them that may list all kinds but slices and the `forbidden`."""
    view, kinds = ClusterView(KubernetesSettings(**settings)), {"Node": Node, "Pod": Pod}
    for name, kind in (KINDS_BY_NAME | kinds).items():
        if name in ("ResourceSlice", *forbidden):
            view.put_all(kind, None, forbidden=True)
        for each in (read_loosely(item, kind) for item in items if item["kind"] == name):
            view.put(kind, each.key, view.digest(each))
    return view.inventory()


RELEASED = "DeviceClass", "ResourceClaim", "ResourceClaimTemplate"
PLUGIN = node("a", labels=LABELS, **{GPU: 2})
CLAIMS = {"resourceClaims": [{"name": "x", "resourceClaimName": "c"}]}
DRIVERS = pod("d", "b")
DRIVERS["metadata"]["ownerReferences"] = [
    {"kind": "DaemonSet", "name": "nvidia-dra-driver-gpu-kubelet-plugin", "controller": True}
]


@pytest.mark.parametrize(
    ("items", "forbidden", "plain_units", "by_name"),
    [
        ([node("b")], RELEASED, "NO_FIT", "NO_FIT"),
        ([node("b", labels=LABELS, **{GPU: 0})], RELEASED, "NO_FIT", "NO_FIT"),
        ([node("b", labels=LABELS, **{"volcano.sh/vgpu-number": 8})], RELEASED, "NO_FIT", "NO_FIT"),
        ([node("b", labels=LABELS)], RELEASED, "UNDECIDED", "UNDECIDED"),
        ([node("b", labels=LABELS, cpu=1)], RELEASED, "NO_FIT", "NO_FIT"),
        ([node("b", labels=LABELS, spec={"unschedulable": True})], RELEASED, "NO_FIT", "NO_FIT"),
        ([node("b"), DRIVERS], RELEASED, "UNDECIDED", "UNDECIDED"),
        ([node("b"), pod("p", None, spec=CLAIMS)], RELEASED, "UNDECIDED", "UNDECIDED"),
        ([node("b", **{GPU: 1}), pod("p", "b", spec=CLAIMS)], RELEASED, "UNDECIDED", "UNDECIDED"),
        (
            [node("b", **{GPU: 1}), pod("p", "b", spec=CLAIMS, **{GPU: 1})],
            RELEASED,
            "NO_FIT",
            "NO_FIT",
        ),
        ([node("b"), device_class()], (), "UNDECIDED", "NO_FIT"),
    ],
)
def test_gpus_of_unseen_slices_may_undo_a_refusal(tmp_path, items, forbidden, plain_units, by_name):
    found = without_slices([PLUGIN, *items], forbidden)
    parts = {name: getattr(found, name) for name in ("cluster", "details", "kubernetes", "objects")}
    (tmp_path / "c.json").write_text(MessageToJson(PutClusterRequest(**parts)))
    with Client.local(inventory=tmp_path / "c.json") as client:
        for gpus, cpu, expected in (2, 2, "FITS"), (3, 99, "NO_FIT"), (3, 2, None):
            manifest = text_of(deployment(1, {GPU: gpus, "cpu": cpu}))
            assert verdict(client.fit(gpu=gpus, cpu=cpu).groups[0]) == (expected or plain_units)
            assert verdict(client.fit(kubernetes=manifest).groups[0]) == (expected or by_name)
        (screened,) = client.screen(gpu=3, cpu=2).groups
        assert bool(screened.undecided) == (plain_units == "UNDECIDED")


def test_nodes_follow_the_signs_of_slices_that_are_unseen():
    view, mirror = ClusterView(KubernetesSettings()), Mirror()
    view.put(Node, "b", view.digest(read_loosely(node("b"), Node)))
    view.put_all(KINDS_BY_NAME["ResourceSlice"], None, forbidden=True)
    pending = view.digest(read_loosely(pod("p", None, spec=CLAIMS), Pod))
    for digest in None, pending, None, pending:
        view.put(Pod, "default/p", digest)
        mirror.apply(view.changes())
        assert bool(mirror.details["b"].claims_unknown) == bool(digest)
    view.put_all(KINDS_BY_NAME["ResourceSlice"], {})
    assert not view.changes().details[0].claims_unknown
    as_operator = without_slices([node("b", labels=LABELS)], RELEASED, akash_operator=True)
    assert not as_operator.details[0].claims_unknown


def test_only_slices_that_several_nodes_reach_are_objects():
    mixed = [device("own", more={"nodeName": "a"}), device("all", more={"allNodes": True})]
    items = [
        resource_slice("a", cards(1), nodeSelector=on_node("a")),
        resource_slice("p", mixed, name="mixed", driver="x.com", perDeviceNodeSelection=True),
    ]
    found = dump(node("a"), *items)
    assert [each.id for each in found.details[0].claimable] == [f"{DRIVER}/a/gpu-0", "x.com/p/own"]
    ((name, kept),) = by_name(found.objects).items()
    assert (name, [d["name"] for d in kept["spec"]["devices"]]) == ("ResourceSlice/mixed", ["all"])
    assert len(read_objects(found.objects)) == 1
    with pytest.raises(InvalidRequestError, match=r"NodeDetail\.claimable"):
        read_objects([ClusterObject(kind="ResourceSlice", json=json.dumps(items[0]))])


def test_a_claim_is_kept_without_its_pods_or_its_configuration():
    given = allocated("c", "a", "gpu-0")
    given["spec"]["devices"]["config"] = [{"opaque": {"parameters": {"password": "hunter2"}}}]
    (kept,) = dump(node("a"), given).objects
    assert "hunter2" not in kept.json
    assert "user-0" not in kept.json


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (resource_slice("a", [card(0, capacity={"memory": "lots"})]), "capacity memory"),
        (resource_slice("a", cards(1), nodeName=""), r"devices\[0\].*nodeName"),
        (resource_slice("a", [card(0, more=consuming("s", n=-1))]), "counter n"),
        (allocated("c", "a", "gpu-0", consumedCapacity={"memory": "x"}), "memory"),
    ],
)
def test_a_bad_object_is_named(item, cause):
    with pytest.raises(InvalidRequestError, match=f"{item['kind']}.*{cause}"):
        dump(node("a"), item)


def test_a_pushed_device_is_checked():
    found = dump(node("a"), resource_slice("a", cards(2)))
    found.details[0].claimable[1].card_id = "none"
    with pytest.raises(InvalidRequestError, match=r"claimable\[1\]\.card_id"):
        check_inventory(found)


def test_changes_add_up_to_the_whole():
    kinds = KINDS_BY_NAME | {"Node": Node, "Pod": Pod}
    user = {"resourceClaims": [{"name": "x", "resourceClaimName": "c0"}]}
    rng, view, mirror, now = random.Random(1), ClusterView(KubernetesSettings()), Mirror(), {}

    def drawn():
        on, number = rng.choice("ab"), rng.randrange(3)
        taint = {"deviceSelector": {"device": f"gpu-{number}"}, "taint": TAINT}
        return rng.choice(
            [
                node(on, **{GPU: number}),
                resource_slice(on, cards(number + 1), name=rng.choice("st"), generation=number),
                resource_slice(on, cards(1), name="s", allNodes=True),
                allocated(f"c{rng.randrange(2)}", on, f"gpu-{number}"),
                pod("p", on, spec=user),
                made("DeviceTaintRule", "r", taint),
            ]
        )

    for _ in range(300):
        given = drawn()
        item = read_loosely(given, kinds[given["kind"]])
        key = type(item), item.key
        now[key] = view.digest(item) if rng.random() < 0.75 else None
        view.put(*key, now[key])
        if update := view.changes():
            mirror.apply(update)
        fresh = ClusterView(KubernetesSettings())
        for key, digest in now.items():
            fresh.put(*key, digest)
        whole = fresh.inventory()
        assert mirror.details == {each.node: each for each in whole.details}
        assert mirror.nodes == {each.name: each for each in whole.cluster.nodes}
        assert mirror.objects == by_name(whole.objects)
