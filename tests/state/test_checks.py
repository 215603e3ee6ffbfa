"""A bad inventory is refused with the path of its first fault."""

import pytest

from rackfit import InvalidRequestError
from rackfit_proto.rackfit.v1.service_pb2 import PutClusterRequest
from rackfit_server.inventory.checks import check_inventory
from rackfit_server.inventory.model import Inventory
from rackfit_server.state.encoding import unembed

BAD = {"allocatable": {"string": "lots"}}
A, FAST = {"name": "a"}, {"info": {"class": "fast"}}
KINDS = [{"name": str(number)} for number in range(99)]


def nodes(*each):
    return {"cluster": {"nodes": each}}


def detail(**fields):
    return nodes(A) | {"details": [{"node": "a", **fields}]}


@pytest.mark.parametrize(
    ("put", "path"),
    [
        (nodes(A, A), "cluster.nodes[1].name"),
        (nodes({"name": " "}), "cluster.nodes[0].name"),
        (nodes(A | {"resources": {"rdma": BAD}}), "cluster.nodes[0].resources.rdma.allocatable"),
        (nodes(A | {"resources": {"gpu": {"info": KINDS}}}), "cluster.nodes[0].resources.gpu.info"),
        ({"cluster": {"storage": [FAST, FAST]}}, "cluster.storage[1].info.class"),
        ({"cluster": {"storage": [{"quantity": BAD}]}}, "cluster.storage[0].quantity.allocatable"),
        (detail(node="b"), "details[0].node"),
        (nodes(A) | {"details": [{"node": "a"}] * 2}, "details[1].node"),
        (detail(pods=BAD), "details[0].pods.allocatable"),
        (detail(resources={"x/y": BAD}), "details[0].resources['x/y'].allocatable"),
        (detail(rdma_resource_names=["x/y"]), "details[0].rdma_resource_names"),
        (detail(devices=[{"id": "0"}] * 2), "details[0].devices"),
        (detail(taints=[{"effect": "Never"}]), "details[0].taints[0].effect"),
        (detail(allocations=[{"requests": {"cpu": -1}}]), "details[0].allocations[0].requests"),
        ({"terms": {"leased_ip": BAD}}, "terms.leased_ip.allocatable"),
        ({"terms": {"topology_levels": ["a", "a"]}}, "terms.topology_levels"),
        ({"terms": {"topology_levels": ["a,b"]}}, "terms.topology_levels[0]"),
        ({"terms": {"reclamation_window": {"seconds": -1}}}, "terms.reclamation_window"),
        ({"terms": {"overcommit": {"cpu": 0.5}}}, "terms.overcommit.cpu"),
        ({"kubernetes": {"listed_kinds": ["pods"]}}, "kubernetes.listed_kinds"),
    ],
)
def test_each_fault_is_named(put, path):
    with pytest.raises(InvalidRequestError) as refusal:
        check_inventory(Inventory.from_put(PutClusterRequest(**put)))
    assert refusal.value.violations[0][0] == path


async def test_an_empty_amount_is_kept_present_but_unset(clusters):
    put = PutClusterRequest(**nodes(A | {"resources": {"rdma": {"allocated": {"string": ""}}}}))
    await clusters.push("default", Inventory.from_put(put))
    kept = type(put.cluster.nodes[0]).FromString(unembed(clusters.get("").nodes["a"].framed))
    assert kept.resources.rdma.HasField("allocated")
    assert not kept.resources.rdma.allocated.HasField("string")
