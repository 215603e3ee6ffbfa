"""Absent, empty and zero stay apart on every path."""

import copy
import json
import pickle
from itertools import product

import grpc
import pytest
from google.protobuf import json_format

import rackfit
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster, Node
from rackfit_proto.dataclass.akash.inventory import v1 as plain
from rackfit_proto.dataclass.rackfit import v1 as plain_rackfit
from tests.rpc.outsider import Outsider, Reader
from tests.support.server import running_server
from tests.wire import shapes
from tests.wire.by_hand import field

EVERY_CHANGE = list(product(range(len(shapes.PAIRS)), repeat=2))

COPIES = {
    "wire": (Cluster, lambda c: Cluster.FromString(c.SerializeToString())),
    "deepcopy": (Cluster, copy.deepcopy),
    "pickle": (Cluster, lambda c: pickle.loads(pickle.dumps(c))),
    "constructor": (Cluster, lambda c: Cluster(nodes=c.nodes, storage=c.storage)),
    "clone": (Cluster, rackfit.clone),
    "json": (Cluster, lambda c: json_format.Parse(json_format.MessageToJson(c), Cluster())),
    "dataclass wire": (plain.Cluster, lambda c: plain.Cluster.parse(bytes(c))),
    "dataclass deepcopy": (plain.Cluster, copy.deepcopy),
    "dataclass pickle": (plain.Cluster, lambda c: pickle.loads(pickle.dumps(c))),
    "dataclass json": (plain.Cluster, lambda c: plain.Cluster.from_json(c.to_json())),
}


@pytest.mark.parametrize(("kind", "copy_of"), COPIES.values(), ids=COPIES)
def test_a_copy_keeps_every_shape_and_shares_nothing(kind, copy_of):
    original = kind.FromString(shapes.CLUSTER)
    twin = copy_of(original)
    assert twin.SerializeToString() == shapes.CLUSTER
    pair = twin.nodes[1].resources.cpu.quantity
    pair.allocatable.string, pair.attributes[0].value = "9", "changed"
    twin.storage[-1].quantity.capacity.string = "9"
    del twin.nodes[0]
    assert original.SerializeToString() == shapes.CLUSTER


@pytest.mark.parametrize("kind", [Cluster, plain.Cluster])
def test_reading_a_field_does_not_make_it_present(kind):
    cluster = kind.FromString(shapes.CLUSTER)
    texts = {
        pool.quantity.allocatable.string
        for pool in cluster.storage
        if pool.quantity is not None and pool.quantity.allocatable is not None
    }
    assert texts == {"", "0", "3", "7"}
    assert cluster.SerializeToString() == shapes.CLUSTER


def test_both_kinds_of_stubs_read_each_others_json():
    ours, theirs = Cluster.FromString(shapes.CLUSTER), plain.Cluster.parse(shapes.CLUSTER)
    assert json.loads(theirs.to_json()) == json_format.MessageToDict(ours)


def every_read(client):
    """The cluster's bytes, by each way to get them."""
    header = client.get().header
    names = [Node.FromString(node).name for node in shapes.NODES]
    pools = Cluster(storage=client.get().cluster.storage).SerializeToString()
    queried = [client.call("QueryNode", node=name, raw=True) for name in names]
    streamed = [next(client.call("StreamNode", node=name, raw=True)) for name in names]
    messages = {
        "GetCluster": client.get().cluster,
        "Watch": Reader().follow(client.watch(), header).cluster,
        "GetStatus": client.call("GetStatus").cluster.inventory.cluster,
        "StreamStatus": next(client.call("StreamStatus")).cluster.inventory.cluster,
    }
    return {
        **{rpc: message.SerializeToString() for rpc, message in messages.items()},
        "QueryCluster": client.call("QueryCluster", raw=True),
        "StreamCluster": next(client.call("StreamCluster", raw=True)),
        "QueryNode": shapes.cluster(queried) + pools,
        "StreamNode": shapes.cluster(streamed) + pools,
    }


def test_every_shape_survives_the_state_a_file_and_a_restart(tmp_path):
    saved = tmp_path / "cluster.json"
    saved.write_text(json_format.MessageToJson(Cluster.FromString(shapes.CLUSTER)))
    for names in (["pushed"], ["pushed", "file"]):
        with running_server("-i", f"file={saved}", data=tmp_path / "data") as server:
            for name in names:
                with Outsider(server.address, name) as client:
                    if names == ["pushed"]:
                        client.call("PutCluster", field(2, shapes.CLUSTER))
                    reads = every_read(client)
                assert [rpc for rpc, data in reads.items() if data != shapes.CLUSTER] == []


def test_dataclass_stubs_put_get_and_watch_every_shape(client):
    with grpc.insecure_channel(client.address) as channel:
        stub = plain_rackfit.InventoryServiceStub(channel)
        cluster = plain.Cluster.parse(shapes.CLUSTER)
        stub.put_cluster(plain_rackfit.PutClusterRequest(client.name, cluster))
        assert client.call("QueryCluster", raw=True) == shapes.CLUSTER
        assert stub.get_cluster(plain_rackfit.GetClusterRequest(client.name)).cluster == cluster
        events = stub.watch(plain_rackfit.WatchRequest(client.name))
        assert next(events).reset.cause == plain_rackfit.ResetCause.NEW_WATCH
        assert bytes(next(events).chunk.cluster) == shapes.CLUSTER
        changed = [shapes.node(f"n{shape}", shape + 1) for shape in range(len(shapes.PAIRS))]
        nodes = [plain.Node.parse(node) for node in changed]
        stub.update_nodes(plain_rackfit.UpdateNodesRequest(client.name, nodes))
        assert [bytes(node) for node in next(events).delta.nodes] == changed


@pytest.mark.parametrize("first", range(0, len(EVERY_CHANGE), 1089))
def test_every_old_and_new_shape_is_replaced_outright_on_every_stream(client, first):
    changes = EVERY_CHANGE[first : first + 1089]
    before, after = (
        shapes.cluster(
            [*(shapes.node(str(change), change[side]) for change in changes), *shapes.NODES],
            [shapes.pool(str(change), change[side]) for change in changes],
        )
        for side in (0, 1)
    )
    header = client.call("PutCluster", field(2, before)).header
    watch, clusters, statuses = map(client.call, ("Watch", "StreamCluster", "StreamStatus"))
    reader = Reader().follow(watch, header)
    assert next(clusters) == next(statuses).cluster.inventory.cluster == Cluster.FromString(before)

    new = Cluster.FromString(after)
    update = {"nodes": new.nodes[: len(changes)], "storage": {"pools": new.storage}}
    header = client.call("UpdateNodes", **update).header
    assert client.call("UpdateNodes", **update).header == header == client.put(new)
    assert reader.follow(watch, header).events[-1] == "delta"
    seen = [reader.cluster, next(clusters), next(statuses).cluster.inventory.cluster]
    assert [each.SerializeToString() == after for each in seen] == [True] * 3
    assert reader.agrees_with(client.get())


def test_a_nodes_stream_tells_every_shape_from_every_other(client):
    def node(quantity):
        return field(1, "n") + field(2, field(7, b"" if quantity is None else field(2, quantity)))

    client.call("PutCluster", field(2, field(1, field(1, "n"))))
    stream = client.call("StreamNode", raw=True)
    held = next(stream)
    for change in product(shapes.QUANTITIES, repeat=2):
        for sent in map(node, change):
            client.call("UpdateNodes", field(2, sent))
            if sent != held:
                held = next(stream)
            assert held == sent


def test_absent_and_empty_terms_details_and_pools_differ(client):
    cluster = Cluster.FromString(shapes.CLUSTER)
    stream, reader = None, Reader()
    for terms in ({"provider": {}}, {}, {"leased_ip": {}}, {"overcommit": {"cpu": 1}}, None):
        header = client.put(cluster, terms=terms, details=[{"node": "bare", "pods": {}}])
        stream = stream or client.watch()
        info = reader.follow(stream, header).info
        assert (json_format.MessageToDict(info.terms) if info.HasField("terms") else None) == (
            {"leasedIp": {}} if terms == {"leased_ip": {}} else terms
        )
        inventory = client.call("GetStatus").cluster.inventory
        assert inventory.HasField("leased_ip") == ("leased_ip" in (terms or {}))
    assert reader.details["bare"].HasField("pods")
    reader.follow(stream, client.update(Node(name="bare")))
    assert (reader.details, reader.cluster) == ({}, cluster)
    assert not reader.follow(stream, client.update(storage={})).cluster.storage
