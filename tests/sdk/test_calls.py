"""What the sync client sends and how it reads replies, on grpcio-testing's channel."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import grpc
import grpc_testing
import pytest
from google.rpc import error_details_pb2, status_pb2

import rackfit
from rackfit_proto.akash.inventory.v1 import service_pb2 as akash
from rackfit_proto.akash.provider.v1 import service_pb2 as provider
from rackfit_proto.rackfit.v1 import service_pb2 as api

SERVICES = [s for m in (api, akash, provider) for s in m.DESCRIPTOR.services_by_name.values()]
METHODS = {method.name: method for service in SERVICES for method in service.methods}
OK = grpc.StatusCode.OK


class Rig:
    def __init__(self, pool, **settings):
        self.channel = grpc_testing.channel(SERVICES, grpc_testing.strict_real_time())
        self.client = rackfit.Client(channel=self.channel, **settings)
        self.start = pool.submit

    def answer(self, method, reply, code=OK, message="", trailers=()):
        metadata, request, rpc = self.channel.take_unary_unary(METHODS[method])
        self.metadata = dict(metadata)
        rpc.send_initial_metadata(())
        rpc.terminate(reply, trailers, code, message)
        return request


@pytest.fixture
def rig():
    with ThreadPoolExecutor(1) as pool:
        yield Rig(pool, cluster_name="lab", token="s3cret\n")


def test_plain_keywords_become_a_demand(rig):
    call = rig.start(
        rig.client.fit,
        cpu=0.5,
        memory="64Gi",
        gpu=8,
        gpu_model="h100",
        replicas=2,
        rdma=True,
        rdma_fabric="roce",
        drain="node-1",
        budget=timedelta(seconds=1.5),
        devices=rackfit.DeviceFilter(deny_ids="GPU-1"),
        tolerations=[rackfit.Toleration(operator="Exists")],
    )
    reply = api.FitResponse(groups=[{"verdict": rackfit.VERDICT_NO_FIT}])
    unit = {"cpu": "0.5", "memory": "64Gi", "gpu": 8, "gpu_models": ["h100"], "replicas": 2}
    assert rig.answer("Fit", reply) == api.FitRequest(
        cluster_name="lab",
        demand={"units": [unit | {"rdma": True}], "rdma_fabric": "roce"},
        what_if={"drain": ["node-1"]},
        budget=timedelta(seconds=1.5),
        devices={"deny_ids": "GPU-1"},
        tolerations=[{"operator": "Exists"}],
    )
    assert rig.metadata["authorization"] == "Bearer s3cret"
    assert call.result() == reply


@pytest.mark.parametrize(
    ("ask", "field"),
    [(rackfit.GroupSpec(), "group_spec"), (rackfit.Demand(), "demand"), ("", "sdl")],
)
def test_an_empty_ask_is_still_sent_as_its_kind(ask, field):
    request = rackfit.fit_request(ask, cluster=rackfit.Cluster(), terms=rackfit.ClusterTerms())
    assert (request.WhichOneof("ask"), request.WhichOneof("target")) == (field, "cluster")
    assert request.HasField("terms")


def test_zero_replicas_is_not_dropped():
    assert rackfit.fit_request(cpu=1, replicas=0).demand.units[0].HasField("replicas")
    assert not rackfit.fit_request(cpu=1, replicas=None).demand.units[0].HasField("replicas")


@pytest.mark.parametrize(
    ("ask", "options", "error", "words"),
    [
        (None, {}, rackfit.InvalidRequestError, "give one of"),
        ("sdl", {"gpu": 1}, rackfit.InvalidRequestError, "give one of"),
        (None, {"gpu": -1}, rackfit.InvalidRequestError, "gpu: cannot be -1"),
        (None, {"gpus": 1}, TypeError, "gpus"),
        (None, {"gpu": 1, "cluster": "lab"}, rackfit.InvalidRequestError, "cluster_name"),
        (None, {"gpu": 1, "budget": float("nan")}, rackfit.InvalidRequestError, "length of time"),
    ],
)
def test_a_muddled_question_is_refused_before_it_is_sent(ask, options, error, words):
    with pytest.raises(error, match=words):
        rackfit.fit_request(ask, **options)


def test_a_callers_request_is_left_as_it_was(rig):
    request = rackfit.fit_request(gpu=1)
    call = rig.start(rig.client.fit, request)
    assert rig.answer("Fit", api.FitResponse()).cluster_name == "lab"
    call.result()
    assert request.WhichOneof("target") is None


@pytest.mark.parametrize("storage", [None, []])
def test_no_pools_differs_from_leaving_them_alone(rig, storage):
    call = rig.start(rig.client.update_nodes, remove="node-1", storage=storage)
    request = rig.answer("UpdateNodes", api.UpdateNodesResponse(header={"revision": 7}))
    assert request.HasField("storage") == (storage is not None)
    assert request.remove == ["node-1"]
    assert call.result().revision == 7


def test_pages_are_joined(rig):
    call = rig.start(rig.client.list_clusters)
    first = api.ListClustersResponse(
        clusters=[{"nodes": 1}], gpus=[{"free": 3}], next_page_token="t"
    )
    rig.answer("ListClusters", first)
    assert rig.answer("ListClusters", api.ListClustersResponse(clusters=[{"nodes": 2}])).page_token
    clusters, gpus = call.result()
    assert ([each.nodes for each in clusters], [each.free for each in gpus]) == ([1, 2], [3])


def test_a_long_batch_is_split_and_failures_keep_their_place(rig):
    call = rig.start(rig.client.fit_batch, [rackfit.fit_request(gpu=1)] * 1001)
    full = api.FitBatchResponse(results=[{"response": {}}] * 1000)
    assert len(rig.answer("FitBatch", full).requests) == 1000
    failure = api.FitBatchResponse(results=[{"error": {"code": 5, "message": "no such cluster"}}])
    assert len(rig.answer("FitBatch", failure).requests) == 1
    *good, bad = call.result()
    assert good == [api.FitResponse()] * 1000
    assert isinstance(bad, rackfit.NotFoundError)


def test_akash_reads_name_their_cluster_and_node_in_metadata(rig):
    call = rig.start(rig.client.query_node, "node-1")
    rig.answer("QueryNode", rackfit.Node(name="node-1"))
    assert (rig.metadata["rackfit-cluster"], rig.metadata["rackfit-node"]) == ("lab", "node-1")
    assert call.result().name == "node-1"


@pytest.mark.parametrize("code", [c for c in grpc.StatusCode if c is not OK])
def test_every_status_becomes_an_error_of_that_code(rig, code):
    call = rig.start(rig.client.release, "job")
    rig.answer("Release", None, code, "why")
    error = call.exception()
    assert isinstance(error, rackfit.RackfitError)
    assert error.code == ("UNAVAILABLE" if code.name == "CANCELLED" else code.name)
    assert isinstance(error.__cause__, grpc.RpcError)


def test_violations_come_from_the_trailers(rig):
    status = status_pb2.Status()
    faults = error_details_pb2.BadRequest(field_violations=[{"field": "a.b", "description": "bad"}])
    status.details.add().Pack(faults)
    for details, violations in ((status.SerializeToString(), (("a.b", "bad"),)), (b"\xff", ())):
        call = rig.start(rig.client.compile_sdl, "")
        trailers = (("grpc-status-details-bin", details),)
        rig.answer("CompileSdl", None, grpc.StatusCode.INVALID_ARGUMENT, "a.b: bad", trailers)
        assert (str(call.exception()), call.exception().violations) == ("a.b: bad", violations)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"addresses": " , "}, "no server address"),
        ({"addresses": "http://127.0.0.1:1"}, "write HOST:PORT"),
        ({"addresses": "rackfit.invalid:1", "token": "s3cret"}, "unencrypted"),
        ({"token": "s3cret\nmore"}, "printable ASCII"),
        ({"tls": rackfit.Tls(key=b"s3cret")}, "both a client certificate and its key"),
        ({"tls": rackfit.Tls(ca=b"s3cret")}, "no certificate in PEM form"),
        ({"tls": rackfit.Tls(ca="missing.pem")}, "missing.pem: No such file"),
    ],
)
def test_bad_settings_are_refused_without_showing_secrets(settings, words):
    with pytest.raises(rackfit.InvalidRequestError, match=words) as caught:
        rackfit.Client(**settings)
    assert "s3cret" not in f"{caught.value}{settings.get('tls')}"
