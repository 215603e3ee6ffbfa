"""A node's service state, RDMA network and storage."""

import pytest

from rackfit_proto.rackfit.v1.cluster_pb2 import (
    OUT_OF_SERVICE_CAUSE_CORDONED,
    OUT_OF_SERVICE_CAUSE_NOT_READY,
)
from tests.kubernetes.helpers import dump, figures, only_node, pools
from tests.support.kubernetes import node, pod, storage_capacity, storage_class, volume

FABRIC = "rackfit/rdma-fabric"


def test_every_pair_has_all_three_quantities():
    bare = {"kind": "Node", "metadata": {"name": "a"}, "status": {"capacity": {"cpu": "4"}}}
    found, detail = only_node(bare)
    parts = found.resources
    assert figures(parts.cpu.quantity) == ("4", "4", "0")
    others = (parts.memory.quantity, parts.gpu.quantity, parts.ephemeral_storage, parts.rdma)
    for pair in (*others, parts.volumes_attached, parts.volumes_mounted):
        assert figures(pair) == ("0", "0", "0")
    assert not detail.HasField("out_of_service")
    assert not detail.HasField("pods")


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"spec": {"unschedulable": True}}, OUT_OF_SERVICE_CAUSE_CORDONED),
        ({"ready": "False"}, OUT_OF_SERVICE_CAUSE_NOT_READY),
        ({"ready": "Unknown"}, OUT_OF_SERVICE_CAUSE_NOT_READY),
    ],
)
def test_a_node_out_of_service_is_listed_with_the_cause(state, cause):
    assert only_node(node("a", **state))[1].out_of_service.cause == cause


def test_taints_pool_instance_type_and_architecture():
    labels = {
        "claudie.io/nodepool": "gpu-x1y2z3a",
        "node.kubernetes.io/instance-type": "g5g.xlarge",
        "kubernetes.io/arch": "arm64",
    }
    taint = {"key": "team", "value": "ml", "effect": "NoSchedule"}
    found, detail = only_node(node("a", labels=labels, spec={"taints": [taint]}))
    assert [(t.key, t.value, t.effect) for t in detail.taints] == [("team", "ml", "NoSchedule")]
    assert (detail.pool, detail.instance_type) == ("gpu-x1y2z3a", "g5g.xlarge")
    assert found.resources.cpu.info[0].arch == "arm64"


@pytest.mark.parametrize(
    ("resource", "labels", "settings", "fabric"),
    [
        ("rdma/rdma_shared_device_ib", {}, {}, "infiniband"),
        ("rdma/rdma_shared_device_eth", {}, {}, "roce"),
        ("rdma/rdma_shared_device_a", {}, {}, ""),
        ("rdma/ib", {}, {}, "infiniband"),
        ("nvidia.com/rdma-vf", {}, {}, ""),
        ("nvidia.com/mlnxnics", {FABRIC: "RoCE"}, {}, "roce"),
        ("rdma/shared_ib", {}, {"rdma_fabric": "roce"}, "roce"),
        ("rdma/shared_eth", {FABRIC: "infiniband"}, {"rdma_fabric": "roce"}, "infiniband"),
        ("example.com/hca0", {}, {"rdma_resources": ("example.com/hca",)}, ""),
    ],
)
def test_rdma(resource, labels, settings, fabric):
    made = node("a", labels=labels, **{resource: 63, "rdma/rdma_shared_device_0gone": 0})
    found, _ = only_node(made, pod("p", "a", **{resource: 8}), **settings)
    assert (found.capabilities.rdma_resource_name, found.capabilities.rdma_fabric) == (
        resource,
        fabric,
    )
    assert figures(found.resources.rdma) == ("63", "63", "8")


def test_a_configured_fabric_gives_no_rdma_to_a_node_with_no_resource():
    found, _ = only_node(node("a"), rdma_fabric="roce", nccl_hca_prefix="mlx5")
    assert not found.capabilities.ListFields()


def classes(inventory):
    return {each.name: list(each.capabilities.storage_classes) for each in inventory.cluster.nodes}


def test_reported_free_space_is_summed_by_topology_and_volumes_do_not_count_twice():
    inventory = dump(
        *(node(name, labels={"zone": name}) for name in "abc"),
        storage_class("fast"),
        storage_capacity("a", "fast", "100", zone="a"),
        storage_capacity("a-again", "fast", "100", zone="a"),
        storage_capacity("b", "fast", "50", zone="b"),
        volume("v", "fast", "30"),
    )
    assert pools(inventory.cluster.storage) == {"fast": ("180", "30")}
    assert classes(inventory) == {"a": ["fast"], "b": ["fast"], "c": []}


def test_local_path_is_the_disk_of_the_nodes_in_service():
    disk = {"ephemeral-storage": 100}
    nodes = node("a", **disk), node("b", **disk), node("c", ready="False", **disk)
    inventory = dump(
        *nodes, storage_class("local", "rancher.io/local-path"), volume("v", "local", "7")
    )
    assert pools(inventory.cluster.storage) == {"local": ("200", "7")}


def test_a_configured_size_wins_within_the_allowed_topologies():
    allowed = [{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}]
    inventory = dump(
        node("a", labels={"zone": "a"}),
        node("b"),
        storage_class("fast", allowedTopologies=allowed),
        storage_capacity("all", "fast", "100"),
        pool_sizes={"fast": "1KiB"},
    )
    assert pools(inventory.cluster.storage) == {"fast": ("1024", "0")}
    assert classes(inventory) == {"a": ["fast"], "b": []}


def test_a_configured_size_makes_a_pool_for_a_dump_with_no_storage_objects():
    labelled = node("a", labels={"akash.network/capabilities.storage.class.beta2": "1"})
    inventory = dump(labelled, pool_sizes={"beta3": 500})
    assert pools(inventory.cluster.storage) == {"beta3": ("500", "0")}
    assert classes(inventory) == {"a": ["beta2", "beta3"]}


def test_each_class_that_is_left_out_has_its_cause():
    inventory = dump(
        node("a"),
        *map(storage_class, ("nowhere", "sizeless", "unwanted")),
        storage_capacity("c", "nowhere", "1Gi") | {"nodeTopology": None},
        storage_classes=("missing", "nowhere", "sizeless"),
    )
    assert not inventory.cluster.storage
    causes = ("no such StorageClass", "no nodeTopology", "pool_sizes", "not among storage_classes")
    for note, cause in zip(inventory.notes, causes, strict=False):
        assert cause in note
    assert len(inventory.notes) == len(causes) + 1
