import json
import time

import pytest
from google.protobuf.json_format import Parse

import rackfit
from rackfit_proto.rackfit.v1.service_pb2 import PutClusterRequest
from rackfit_server.cli.views.cluster import cluster_view
from tests.support.build import cluster, node


def mixed():
    nodes = cluster(
        node("train-01", cpu=(192, "12500m"), memory=("2Ti", "300Gi"), gpu=(8, 3), fabric="roce"),
        node("silent", cpu=None, memory=-1, storage=0),
        node("over", gpu=(7, 8)),
        node("down", gpu=8),
        fast=("1Ti", "256Gi"),
    )
    nodes.nodes[1].resources.rdma.allocatable.SetInParent()
    details = [{"node": "down", "out_of_service": {"cause": "OUT_OF_SERVICE_CAUSE_NOT_READY"}}]
    return PutClusterRequest(cluster=nodes, details=details, terms={"overcommit": {"cpu": 2}})


def row(text, name):
    """A node's row and the line after it, with single spaces."""
    lines = text.splitlines()
    at = next(n for n, line in enumerate(lines) if line.startswith(f"{name} "))
    return " ".join(" ".join(lines[at : at + 2]).split())


def test_json_is_the_cluster_with_its_presence(run, save):
    result = run("get", "--inventory", "-", "--json", stdin=save(mixed()).read_text())
    assert Parse(result.stdout, rackfit.Cluster()) == mixed().cluster
    assert "1 node out of service" in result.stderr


def test_full_json_reads_back(run, save):
    full = run("get", "-i", save(mixed()), "--full").stdout
    again = json.loads(run("get", "-i", save(full), "--full").stdout)
    assert again == json.loads(full)
    assert again["overAllocatedNodes"] == ["over"]
    assert again["details"][0]["node"] == "down"
    assert again["summary"]["info"]["terms"] == {"overcommit": {"cpu": 2}}


def test_the_table_tells_every_state_apart(run, save):
    text = run("get", "-i", save(mixed()), COLUMNS="160").stdout
    assert "4 nodes, 1 out of service." in text
    assert "unlimited memory, 2Ti disk, 5 GPU." in text
    assert "███····· 5/8 h100 80Gi 64/64 roce" in row(text, "train-01")
    assert row(text, "silent").startswith("silent ? unlimited 0 ")
    assert row(text, "over").endswith("0/7 h100 80Gi ^ GPU over-allocated: 8 in use")
    assert row(text, "down").endswith("^ out of service: not ready")
    assert "768Gi/1Ti" in row(text, "fast")


@pytest.mark.parametrize("columns", [80, 100, 120, 160])
def test_the_table_fits_the_terminal(run, save, columns):
    lines = run("get", "-i", save(mixed()), COLUMNS=str(columns)).stdout.splitlines()
    assert max(map(len, lines[2:])) <= columns


def test_reserved_and_stale():
    hold = {"node": "a", "replicas": 2, "each": {"gpus": 2}}
    source = {
        "stale": True,
        "last_error": "refused",
        "lost_time": {"seconds": int(time.time()) - 600},
    }
    snapshot = rackfit.Snapshot(
        cluster(node("a", gpu=(8, 2))),
        reservations={"job": rackfit.Reservation(holds=[hold])},
        info=rackfit.ClusterInfo(source=source),
    )
    text = "\n".join(cluster_view(snapshot))
    assert "STALE, out of contact for 10m: refused" in text
    assert "2/8" in text
    assert "2 replicas reserved" in text


def test_users_text_stays_text(run, save):
    hostile = "[red]\x1b]0;x\x07\x9b\n\u202e"
    request = mixed()
    request.details[0].out_of_service.message = hostile
    request.cluster.nodes[0].resources.gpu.info[0].name = hostile
    path = save(request)
    for flags in ((), ("--json",), ("--full",)):
        assert all(line.isprintable() for line in run("get", "-i", path, *flags).output.split("\n"))
    assert run("get", "-i", path).stdout.count(r"[red]\x1b]0;x\x07\x9b\n\u202e") == 2
    assert "\x07" not in run("get", "-i", "no\x07file").stderr


def test_cluster_picks_among_files(run, save):
    files = ["-i", save(cluster(node("a")), "a=1.json"), "-i", f"lab={save(cluster(node('b')))}"]
    for flags, name in (((), "a"), (("--cluster", "lab"), "b")):
        assert json.loads(run("get", *files, *flags, "--json").stdout)["nodes"][0]["name"] == name
