"""Reading and writing clusters."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty

from rackfit._calls import BaseClient, Plan
from rackfit_common.asks import Stub, native
from rackfit_common.connections import header
from rackfit_common.requests import names
from rackfit_common.snapshot import Snapshot, as_object_name
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster, Node, Storage
from rackfit_proto.akash.provider.v1.status_pb2 import Status
from rackfit_proto.rackfit.v1 import service_pb2 as api
from rackfit_proto.rackfit.v1.cluster_pb2 import (
    ClusterObject,
    ClusterSummary,
    ClusterTerms,
    GpuTotal,
    Header,
    KubernetesInfo,
    NodeDetail,
)

_SECONDS_A_NODE = 0.001
_WHOLE_CLUSTER_SECONDS = 10.0


class Fleet(NamedTuple):
    """Every cluster in figures."""

    clusters: list[ClusterSummary]
    gpus: list[GpuTotal]
    """Summed over the clusters that are fresh and know their usage."""


def put_cluster(
    client: BaseClient,
    cluster: Cluster | Snapshot | Stub,
    *,
    cluster_name: str | None = None,
    details: Iterable[NodeDetail] | None = None,
    terms: ClusterTerms | None = None,
    usage_unknown: bool | None = None,
    kubernetes: KubernetesInfo | None = None,
    objects: Iterable[ClusterObject] | None = None,
    timeout: float | None = None,
) -> Plan[Header]:
    """Create a cluster or replace it outright. A snapshot brings all but its reservations."""
    whole = cluster if isinstance(cluster, Snapshot) else Snapshot(native(cluster))
    if terms is None and whole.info.HasField("terms"):
        terms = whole.info.terms
    if kubernetes is None and whole.info.HasField("kubernetes"):
        kubernetes = whole.info.kubernetes
    request = api.PutClusterRequest(
        cluster_name=cluster_name or client.cluster_name,
        details=whole.details.values() if details is None else details,
        terms=terms,
        usage_unknown=whole.info.usage_unknown if usage_unknown is None else usage_unknown,
        kubernetes=kubernetes,
        objects=whole.objects.values() if objects is None else objects,
    )
    request.cluster.CopyFrom(whole.cluster)
    work = _work(len(request.cluster.nodes), request)
    reply: api.PutClusterResponse = yield from client._call("PutCluster", request, timeout, work)
    return reply.header


def update_nodes(
    client: BaseClient,
    nodes: Iterable[Node | Stub] = (),
    *,
    cluster_name: str | None = None,
    details: Iterable[NodeDetail] = (),
    remove: str | Iterable[str] = (),
    storage: Iterable[Storage] | None = None,
    kubernetes: KubernetesInfo | None = None,
    objects: Iterable[ClusterObject] = (),
    remove_objects: str | Iterable[str] = (),
    timeout: float | None = None,
) -> Plan[Header]:
    """Replace, add and remove whole nodes and objects at once.

    `storage`, even if empty, replaces the pools. An object to remove is named KIND/KEY.
    """
    request = api.UpdateNodesRequest(
        cluster_name=cluster_name or client.cluster_name,
        nodes=map(native, nodes),
        details=details,
        remove=names(remove),
        storage=None if storage is None else api.StoragePools(pools=storage),
        kubernetes=kubernetes,
        objects=objects,
        remove_objects=map(as_object_name, names(remove_objects)),
    )
    work = _work(len(request.nodes), request)
    reply: api.UpdateNodesResponse = yield from client._call("UpdateNodes", request, timeout, work)
    return reply.header


def _work(nodes: int, request: api.PutClusterRequest | api.UpdateNodesRequest) -> float:
    pods = sum(len(detail.allocations) for detail in request.details)
    return (nodes + len(request.objects) + pods / 4) * _SECONDS_A_NODE


def delete_cluster(
    client: BaseClient, cluster_name: str, *, force: bool = False, timeout: float | None = None
) -> Plan[None]:
    """Remove a pushed cluster. While reservations hold anything on it, that takes `force`."""
    request = api.DeleteClusterRequest(cluster_name=cluster_name, force=force)
    yield from client._call("DeleteCluster", request, timeout)


def report_node(
    client: BaseClient,
    node: Node,
    detail: NodeDetail | None = None,
    *,
    cluster_name: str | None = None,
    timeout: float | None = None,
) -> Plan[float]:
    """Report a machine as its agent, to one server. Returns the seconds that it is trusted for."""
    request = api.ReportNodeRequest(
        cluster_name=cluster_name or client.cluster_name, node=node, detail=detail
    )
    reply: api.ReportNodeResponse = yield from client._call("ReportNode", request, timeout)
    return reply.stale_after.ToNanoseconds() / 10**9


def get_cluster(
    client: BaseClient, cluster_name: str | None = None, *, timeout: float | None = None
) -> Plan[Snapshot]:
    """A whole cluster at one revision, whatever its size."""
    request = api.GetClusterRequest(cluster_name=cluster_name or client.cluster_name)
    page: api.GetClusterResponse = yield from client._call("GetCluster", request, timeout)
    if not page.next_page_token:
        parts = page.details, page.reservations, page.summary.info, page.header, page.objects
        return Snapshot.of(page.cluster, *parts)
    # Later pages may come from later revisions, but the snapshot of a Watch is whole.
    watch = api.WatchRequest(cluster_name=page.header.cluster_name, full=True)
    work = page.summary.nodes * _SECONDS_A_NODE
    whole: Snapshot = yield from client._call("Watch", watch, timeout, work)
    return whole


def list_clusters(client: BaseClient, *, timeout: float | None = None) -> Plan[Fleet]:
    """Each cluster's totals in order of name, and the fleet's GPUs by kind."""
    found = yield from pages(client, "ListClusters", api.ListClustersRequest(), timeout)
    return Fleet([each for page in found for each in page.clusters], list(found[0].gpus))


def pages(
    client: BaseClient,
    method: str,
    request: api.ListClustersRequest | api.ListReservationsRequest,
    timeout: float | None,
) -> Plan[list[Any]]:
    found = []
    while True:
        page = yield from client._call(method, request, timeout)
        found.append(page)
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token


def query_cluster(
    client: BaseClient, cluster_name: str | None = None, *, timeout: float | None = None
) -> Plan[Cluster]:
    """Akash's QueryCluster: reserved amounts count as allocated, and only usable nodes appear."""
    return _akash(client, "QueryCluster", cluster_name, None, timeout)


def query_node(
    client: BaseClient,
    node: str | None = None,
    *,
    cluster_name: str | None = None,
    timeout: float | None = None,
) -> Plan[Node]:
    """Akash's QueryNode: the named node, else the only one."""
    return _akash(client, "QueryNode", cluster_name, node, timeout)


def get_status(
    client: BaseClient, cluster_name: str | None = None, *, timeout: float | None = None
) -> Plan[Status]:
    """Akash's provider status, which holds the same cluster as `query_cluster`."""
    return _akash(client, "GetStatus", cluster_name, None, timeout)


def _akash(
    client: BaseClient, method: str, cluster: str | None, node: str | None, timeout: float | None
) -> Plan[Any]:
    metadata = header("rackfit-cluster", cluster or client.cluster_name, "a cluster's name")
    metadata += header("rackfit-node", node, "a node's name")
    work = _WHOLE_CLUSTER_SECONDS if timeout is None else 0.0
    return client._call(method, Empty(), timeout, work, metadata)
