"""Refusals say what is at fault, where, and by how much."""

import pytest

from bench.support.workloads import hard_case
from rackfit_proto.rackfit.v1 import fit_pb2
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from tests.support.ask import codes, fit, verdict
from tests.support.build import H100, T4, cluster, group, node, unit

PEERS = {"gpu": 1, "rdma": "true", "rdma_group": "ring"}
PINNED = {"capabilities/rdma/fabric/infiniband": "true"}


@pytest.mark.parametrize(
    ("nodes", "spec", "code", "words"),
    [
        ([], group(unit()), "NO_NODES", "no nodes"),
        (
            [node("a", gpu=1, cards=T4)],
            group(unit(gpu=1, models=["nvidia/model/h100"])),
            "NO_SUCH_GPU",
            "t4 16Gi",
        ),
        ([node("a", gpu=(8, 8))], group(unit(gpu=1)), "GPUS_BUSY", "all busy"),
        ([node("a", gpu=7, cards=[H100] * 8)], group(unit(gpu=8)), "GPUS_BUSY", "a lacks 1 GPU"),
        ([node("a", gpu=2)], group(unit(gpu=4)), "TOO_FEW_GPUS", "only 2"),
        (
            [node("a", gpu=4), node("b", gpu=4)],
            group(unit(gpu=8, cpu=16)),
            "FRAGMENTED",
            "at most 4",
        ),
        ([node("a", gpu=8, cpu=2)], group(unit(gpu=8, cpu=16)), "GPUS_STRANDED", "a lacks 14 CPUs"),
        (
            [node("a", gpu=1), node("b", gpu=1, cards=T4)],
            group(unit(2, gpu=1)),
            "GPUS_MIXED",
            "one kind",
        ),
        ([node("a", gpu=None, cards=[T4])], group(unit(gpu=1)), "NOT_REPORTED", "not reported"),
        ([node("a", cpu=5)], group(unit(cpu=3), unit(cpu=3)), "UNITS_CONFLICT", "6 CPUs"),
        ([node("a", gpu=8)], group(unit(**PEERS)), "NO_RDMA", "RDMA"),
        (
            [node("a", gpu=8, fabric="roce")],
            group(unit(2, **PEERS)),
            "TOO_FEW_RDMA_NODES",
            "distinct",
        ),
        (
            [node("a", gpu=8, fabric="roce")],
            group(*[unit(**PEERS)] * 2),
            "TOO_FEW_RDMA_NODES",
            "distinct",
        ),
        (
            [node("a", gpu=8, fabric="roce", rdma=0)],
            group(unit(**PEERS)),
            "INSUFFICIENT_RDMA",
            "1 RDMA unit",
        ),
        (
            [node("a", gpu=8, fabric="roce")],
            group(unit(**PEERS), requirements=PINNED),
            "WRONG_FABRIC",
            "roce",
        ),
        (
            [node("a", gpu=8, fabric="")],
            group(unit(**PEERS), requirements=PINNED),
            "FABRIC_UNKNOWN",
            "unknown",
        ),
    ],
)
def test_each_cause_has_its_code(nodes, spec, code, words):
    answer = fit(cluster(*nodes), spec)
    assert (verdict(answer), codes(answer)) == ("NO_FIT", [code])
    assert words in answer.reasons[0].message


def test_three_ways_to_lack_a_storage_class_list_the_classes_present():
    spec = group(unit(volumes=[("fast", "10Gi")]))
    answers = [
        fit(cluster(node("a", classes=["slow"]), slow="1Ti"), spec),
        fit(cluster(node("a", classes=["slow"]), slow="1Ti", fast="1Ti"), spec),
        fit(cluster(node("a", classes=["slow", "fast"]), slow="1Ti", fast="4Gi"), spec),
    ]
    assert [codes(answer) for answer in answers] == [
        ["NO_SUCH_POOL"],
        ["NO_NODE_WITH_CLASS"],
        ["POOL_FULL"],
    ]
    assert all("slow" in answer.reasons[0].message for answer in answers)
    assert "lacks 6Gi" in answers[2].reasons[0].message


def test_names_the_nearest_node_and_what_it_lacks():
    nodes = [
        node("far", cpu=1, memory="16Gi"),
        node("a", cpu=3, memory="16Gi"),
        node("b", cpu=8, memory="6Gi"),
    ]
    [reason] = fit(
        cluster(*nodes, node("both", cpu="3900m", memory="7Gi")), group(unit(cpu=4, memory="8Gi"))
    ).reasons
    assert [(e.code, e.nodes, e.nearest_node, e.lacking) for e in reason.exclusions] == [
        (fit_pb2.REASON_CODE_INSUFFICIENT_CPU, 3, "a", 1000),
        (fit_pb2.REASON_CODE_INSUFFICIENT_MEMORY, 2, "b", 2 * 2**30),
    ]
    assert "a lacks 1 CPU" in reason.message
    assert "b lacks 2Gi" in reason.message


def test_only_the_service_at_fault_is_named():
    db = {"name": "db", "cpu": "1", "volumes": [{"size": "1Gi", "storage_class": "fast"}]}
    [reason] = fit(cluster(node("a")), demand={"units": [{"name": "web", "cpu": "1"}, db]}).reasons
    assert (reason.unit_ids, reason.services) == ([2], ["db"])
    assert "web" not in reason.message


def test_a_conflict_leaves_out_the_bystander():
    spec = group(unit(gpu=2), unit(), unit(gpu=3))
    [reason] = fit(cluster(node("a", gpu=4), node("b")), spec).reasons
    assert reason.unit_ids == [1, 3]


def test_a_refusal_names_the_nodes_that_are_not_ready():
    nodes = cluster(*(node(f"n{i}", gpu=8) for i in range(8)))
    down = [
        NodeDetail(node=name, out_of_service={"cause": "OUT_OF_SERVICE_CAUSE_NOT_READY"})
        for name in ("n2", "n5")
    ]
    assert verdict(fit(nodes, group(unit(6, gpu=8)), details=down)) == "FITS"
    [reason] = fit(nodes, group(unit(7, gpu=8)), details=down).reasons
    assert reason.code == fit_pb2.REASON_CODE_OUT_OF_SERVICE
    assert "48 are free" in reason.message
    assert "2 out of service (n2 and n5)" in reason.message


def test_running_out_of_time_is_undecided():
    answer = fit(*hard_case(1), budget={})
    assert (verdict(answer), codes(answer)) == ("UNDECIDED", ["OUT_OF_TIME"])
