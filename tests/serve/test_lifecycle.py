"""Starting and stopping real servers."""

import signal

import grpc
import pytest

import rackfit
from bench.support.workloads import hard_case
from rackfit_proto.rackfit.v1.service_pb2_grpc import InventoryServiceStub
from tests.serve.common import eventually, health, inventory_file, refused_start
from tests.support.etcd import running_etcd
from tests.support.server import running_server

STREAMS = [
    "/akash.inventory.v1.ClusterRPC/StreamCluster",
    "/akash.inventory.v1.NodeRPC/StreamNode",
    "/akash.provider.v1.ProviderRPC/StreamStatus",
    "/rackfit.v1.InventoryService/Watch",
    "/grpc.health.v1.Health/Watch",
]


def sources(server):
    with rackfit.Client(server.address) as client:
        listed = client.list_clusters().clusters
    return {each.header.cluster_name: each.info.source for each in listed}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_it_serves_this_host_until_a_signal_ends_its_streams(how):
    with running_server() as server, grpc.insecure_channel(server.address) as channel:
        [(name, source)] = sources(server).items()
        assert (name, source.kind) == ("default", rackfit.SourceKind.SOURCE_KIND_HOST)
        streams = [channel.unary_stream(path)(b"") for path in STREAMS]
        assert all(next(stream) for stream in streams)
        assert server.stop(how) == 0
        for stream in streams:
            with pytest.raises(grpc.RpcError) as caught:
                list(stream)
            assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
            assert "stopping" in caught.value.details()
        assert "ERROR" not in server.log()


def test_a_search_finishes_after_one_signal_and_is_cut_off_by_a_second():
    nodes, spec = hard_case(1, nodes=120)
    with running_server() as server, grpc.insecure_channel(server.address) as channel:
        stub = InventoryServiceStub(channel)
        # Calls that wait for a connection are sent in any order, so make the connection first.
        stub.Fit(rackfit.fit_request(cpu=1))
        short, long = (
            stub.Fit.future(
                rackfit.FitRequest(cluster=nodes, group_spec=spec, budget={"seconds": seconds})
            )
            for seconds in (2, 60)
        )
        stub.Fit(rackfit.fit_request(cpu=1))
        server.process.terminate()
        assert short.result().groups[0].verdict == rackfit.VERDICT_UNDECIDED
        assert not long.done()
        assert server.stop() == 0
        assert long.code() == grpc.StatusCode.UNAVAILABLE


def node_names(server):
    with rackfit.Client(server.address) as client:
        return [node.name for node in client.get_cluster().cluster.nodes]


def test_an_agent_replaces_the_host_that_nobody_asked_for():
    with running_server() as server, rackfit.Client(server.address) as client:
        client.report_node(rackfit.Node(name="reported"))
        assert sources(server)["default"].kind == rackfit.SourceKind.SOURCE_KIND_AGENTS
        assert node_names(server) == ["reported"]


def test_a_host_that_was_asked_for_stays(tmp_path):
    (tmp_path / "rackfit.yaml").write_text("clusters: {default: {host: true}}")
    with (
        running_server("--config", tmp_path / "rackfit.yaml") as server,
        rackfit.Client(server.address) as client,
    ):
        with pytest.raises(rackfit.FailedPreconditionError):
            client.put_cluster(rackfit.Cluster())
        with pytest.raises(rackfit.FailedPreconditionError):
            client.report_node(rackfit.Node(name="reported"))


def test_a_put_replaces_the_host_and_is_not_hidden_by_it_after_a_restart(tmp_path):
    with running_server(data=tmp_path) as first, rackfit.Client(first.address) as client:
        client.put_cluster(rackfit.Cluster(nodes=[rackfit.Node(name="pushed")]))
        assert node_names(first) == ["pushed"]
    with running_server("--listen", first.address, data=tmp_path) as second:
        assert node_names(second) == ["pushed"]
        assert sources(second)["default"].kind == rackfit.SourceKind.SOURCE_KIND_PUSHED
    file = inventory_file(tmp_path / "lab.json", "a")
    assert "holds a pushed cluster" in refused_start(tmp_path, "--data", tmp_path, "-i", file)


def test_while_it_compiles_it_is_not_serving_but_reads_work_and_it_can_stop(tmp_path):
    file = inventory_file(tmp_path / "lab.json", "a")
    env = {"NUMBA_CACHE_DIR": str(tmp_path / "empty")}
    with running_server("-i", file, env=env, ready=False) as server:
        server.wait_for("compiling the fit kernel")
        with grpc.insecure_channel(server.address) as channel:
            fit = channel.unary_unary("/rackfit.v1.InventoryService/Fit").future(b"")
            assert health(server.address) == "NOT_SERVING"
            assert health(server.address, "liveness") == "SERVING"
            assert not sources(server)["default"].stale
            assert server.stop() == 0
            assert fit.code() == grpc.StatusCode.UNAVAILABLE


def test_one_server_follows_another_and_admits_its_loss(tmp_path):
    with (
        running_server("-i", inventory_file(tmp_path / "lab.json", "a")) as peer,
        running_server("--follow", f"lab={peer.address}", "--stale-after", "200ms") as server,
    ):
        eventually(lambda: not sources(server)["lab"].stale)
        peer.stop()
        eventually(lambda: sources(server)["lab"].stale)
        assert health(server.address) == "SERVING"


def test_a_replica_serves_no_host_and_is_healthy_only_with_its_store():
    with running_etcd() as etcd, running_server("--store", etcd.url()) as server:
        assert sources(server) == {}
        etcd.members[0].kill()
        eventually(lambda: health(server.address) == "NOT_SERVING")
        assert health(server.address, "liveness") == "SERVING"
        etcd.heal()
        eventually(lambda: health(server.address) == "SERVING")
        assert server.log().count("Ready.") == 1
