"""A real server, and a raw gRPC client for it that has the SDK's method names."""

import random
import resource
from contextlib import contextmanager
from itertools import count

import grpc
from google.protobuf.empty_pb2 import Empty
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from bench.support.workloads import busy_node
from rackfit_proto.akash.inventory.v1.service_pb2_grpc import ClusterRPCStub
from rackfit_proto.rackfit.v1 import service_pb2 as api
from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_NO_FIT
from rackfit_proto.rackfit.v1.service_pb2_grpc import InventoryServiceStub
from tests.support.server import running_server

ANY_SIZE = [("grpc.max_receive_message_length", -1)]
# gRPC otherwise shares one connection between all the channels to an address.
OWN_CONNECTION = [*ANY_SIZE, ("grpc.use_local_subchannel_pool", 1)]
WATCH = "/rackfit.v1.InventoryService/Watch"


class Raw:
    """Generated stubs alone, on a sync or an async channel. Each call builds its request."""

    def __init__(self, channel):
        self.stub = InventoryServiceStub(channel)
        self._health, self._akash = HealthStub(channel), ClusterRPCStub(channel)

    def health(self):
        return self._health.Check(HealthCheckRequest())

    def fit(self, group, cluster_name=""):
        return self.stub.Fit(api.FitRequest(cluster_name=cluster_name, group_spec=group))

    def fit_batch(self, requests):
        return self.stub.FitBatch(api.FitBatchRequest(requests=requests))

    def advise(self, group):
        return self.stub.Advise(api.AdviseRequest(fit={"group_spec": group}))

    def screen(self, group):
        return self.stub.Screen(api.ScreenRequest(group_spec=group))

    def compile_sdl(self, text):
        return self.stub.CompileSdl(api.CompileSdlRequest(sdl=text))

    def reserve(self, key, group, ttl=300):
        request = api.ReserveRequest(reservation_id=key, group_spec=group, ttl={"seconds": ttl})
        return self.stub.Reserve(request)

    def release(self, key):
        return self.stub.Release(api.ReleaseRequest(reservation_id=key))

    def put_cluster(self, cluster, cluster_name="default"):
        request = api.PutClusterRequest(cluster_name=cluster_name, cluster=cluster)
        return self.stub.PutCluster(request)

    def delete_cluster(self, name):
        return self.stub.DeleteCluster(api.DeleteClusterRequest(cluster_name=name))

    def update_nodes(self, nodes, remove=()):
        return self.stub.UpdateNodes(api.UpdateNodesRequest(nodes=nodes, remove=remove))

    def query_cluster(self):
        return self._akash.QueryCluster(Empty())


@contextmanager
def served(cluster=None, **how):
    """A server and a sync `Raw` for it. A `cluster` is put as `default`."""
    with (
        running_server("--no-host", **how) as server,
        grpc.insecure_channel(server.address, ANY_SIZE) as channel,
    ):
        raw = Raw(channel)
        if cluster is not None:
            raw.put_cluster(cluster)
        yield server, raw


def sizes(options):
    """Nodes in a small cluster, a usual one, and ten times that."""
    return (100,) if options.quick else (100, 5000, 50_000)


def by_verdict(raw, groups):
    """The groups that fit on `default`, and those that it refuses."""
    verdicts = [raw.fit(group).groups[0].verdict for group in groups]
    return [
        [group for group, verdict in zip(groups, verdicts, strict=True) if verdict == wanted]
        for wanted in (VERDICT_FITS, VERDICT_NO_FIT)
    ]


def changed_nodes(nodes, seed):
    """New states for the nodes of a `busy_cluster`, without end."""
    rng = random.Random(f"changes {seed}")
    for step in count():
        node = busy_node(f"node-{rng.randrange(nodes)}", rng)
        # An idle node could be drawn twice, and then nothing would change.
        node.resources.ephemeral_storage.allocatable.string = str(2**41 + step)
        yield node


def allow_many_sockets():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
