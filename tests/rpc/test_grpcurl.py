"""Real grpcurl, with its default settings."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.rpc.outsider import METHODS
from tests.rpc.programs import messages, printing
from tests.support import build
from tests.support.outside import corpus, program
from tests.support.seeds import only_in_ci


def command(address, rpc, request):
    method = METHODS[rpc].full_name
    return [program("grpcurl"), "-plaintext", "-d", json.dumps(request), address, method]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def call(address, rpc, **request):
    done = run(*command(address, rpc, request))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def stream(address, rpc, **request):
    with printing(*command(address, rpc, request)) as lines:
        yield messages(lines)


def test_every_rpc_is_listed_and_described_with_a_template(server):
    grpcurl = [program("grpcurl"), "-plaintext", "-msg-template", server.address]
    described = run(*grpcurl, "describe").stdout
    for name, method in METHODS.items():
        assert f"rpc {name} ( .{method.input_type.full_name} )" in described
    for kind in {method.input_type.full_name for method in METHODS.values()}:
        assert "Message template:" in run(*grpcurl, "describe", kind).stdout, kind


def test_a_served_file_is_read_streamed_and_asked(provider):
    address, model = provider
    cluster = call(address, "QueryCluster")
    assert call(address, "GetCluster")["cluster"] == cluster
    with stream(address, "StreamStatus") as statuses, stream(address, "Watch") as events:
        status = next(statuses)
        assert status["cluster"]["inventory"]["cluster"] == cluster
        assert "reset" in next(events)
        assert next(events)["chunk"]["cluster"] == cluster
    assert "ephemeralStorage" in cluster["nodes"][0]["resources"]
    fit = call(address, "Fit", demand={"units": [{"cpu": "2", "memory": "4Gi"}]})["groups"][0]
    assert fit["verdict"] == "VERDICT_FITS"
    all_cards = {"gpu": {"t4": 1, "l4": 4}[model], "gpuModels": [model]}
    fit = call(address, "Fit", demand={"units": [all_cards]})["groups"][0]
    assert fit["reasons"][0]["code"] == "REASON_CODE_GPUS_BUSY"
    if model == "t4":
        given = json.loads(corpus("inventory/akash-grpcurl-status-t4.json").read_text())
        assert status | {"timestamp": None} == given | {"timestamp": None}


@pytest.mark.parametrize(
    ("rpc", "sent", "advice"),
    [
        ("PutCluster", {}, "give the cluster"),
        ("PutCluster", {"cluster": {"nodes": [{}]}}, "cluster.nodes[0].name: a node needs a name"),
        ("PutCluster", {"cluster_name": "my lab", "cluster": {}}, "no space"),
        ("UpdateNodes", {"cluster_name": "new", "remove": ["a"]}, "there is no cluster 'new'"),
        ("DeleteCluster", {}, "name the cluster"),
        ("ReportNode", {}, "needs a name"),
        ("GetCluster", {"cluster_name": "missing"}, "this server has"),
        ("Watch", {"heartbeat": "3600s"}, "give 0.1s to 300s"),
        ("Fit", {}, '{"units": [{"cpu": "4", "gpu": 1}]}'),
        ("Fit", {"demand": {"units": [{"memory": "512m"}]}}, "write 512Mi"),
        ("Screen", {}, "give `group_spec`"),
        ("Advise", {}, "fit: give"),
        ("CompileSdl", {}, "empty"),
        ("Reserve", {"demand": {"units": [{"gpu": 1}]}}, "reservation_id: give"),
        ("Renew", {"reservation_id": "gone"}, "expired"),
        ("BidScreening", {}, "give the group"),
        ("QueryNode", {}, "rackfit-node: name one of"),
    ],
)
def test_an_error_says_what_to_do_next(client, rpc, sent, advice):
    client.put(build.cluster(build.node("a"), build.node("b")))
    assert advice in run(*command(client.address, rpc, sent)).stderr


@only_in_ci
def test_fifty_thousand_nodes_need_no_larger_limit(client):
    names = [f"node-{number}-{'x' * 80}" for number in range(50_000)]
    cluster = build.cluster(build.node("gpu", gpu=8))
    for name in names:
        cluster.nodes.add(name=name).resources.cpu.quantity.allocatable.string = "8"
    names.insert(0, "gpu")
    client.put(cluster)
    address = client.address
    assert "larger than max" in run(*command(address, "QueryCluster", {})).stderr

    paged, page = [], {"nextPageToken": ""}
    while "nextPageToken" in page:
        page = call(address, "GetCluster", page_token=page["nextPageToken"])
        paged += (node["name"] for node in page["cluster"]["nodes"])
    watched, chunk = [], {}
    with stream(address, "Watch") as events:
        next(events)
        while not chunk.get("last"):
            chunk = next(events)["chunk"]
            watched += (node["name"] for node in chunk["cluster"]["nodes"])
    assert (paged == names, watched == names) == (True, True)
    assert call(address, "ListClusters")["clusters"][0]["nodes"] == 50_001
    fit = call(address, "Fit", demand={"units": [{"gpu": 8}]})["groups"][0]
    assert fit["placements"][0]["node"] == "gpu"
