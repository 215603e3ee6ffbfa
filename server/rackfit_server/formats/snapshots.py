"""Telling apart the shapes that an Akash or rackfit inventory is saved in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rackfit_common.errors import InvalidRequestError
from rackfit_common.reading import values
from rackfit_common.reading.faults import BadValueError
from rackfit_common.reading.keys import Keys, folded
from rackfit_common.reading.messages import M, to_message
from rackfit_common.reading.values import expected
from rackfit_common.replay import Replay
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster, Node
from rackfit_proto.akash.provider.v1 import status_pb2
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterInfo, ClusterObject, Header, NodeDetail
from rackfit_proto.rackfit.v1.service_pb2 import (
    GetClusterResponse,
    PutClusterRequest,
    WatchResponse,
)
from rackfit_server.formats.provider_totals import from_log_dump, from_status_page
from rackfit_server.inventory.model import Inventory

_TOP_KEYS = ("nodes", "storage", "cluster", "inventory")
_STATUS_KEYS = {"inventory", "leases", "bidengine", "manifest", "publichostnames", "timestamp"}
_PAGE_KEYS = {"header", "summary", "nextpagetoken", "overallocatednodes"}
_EVENT_KEYS = {"reset", "chunk", "delta", "heartbeat"}
_STATUS_PAGE_KEYS = {"available", "active", "pending"}
_COUNTED_NODE_KEYS = {"allocatable", "available", "cpu"}


def read_snapshots(documents: Sequence[Any], filename: str) -> Inventory:
    """The last snapshot among these documents. Raises InvalidRequestError if there is none."""
    # A list is a stream gathered by `jq -s`, or a list of nodes.
    items = [item for each in documents for item in (each if isinstance(each, list) else [each])]
    if not items:
        raise InvalidRequestError.at(filename, "the file holds no inventory")
    reader = _Reader(filename)
    try:
        inventory = reader.last(items)
    except BadValueError as fault:
        raise fault.at(filename) from None
    if not reader.ignored:
        return inventory
    note = f"Unknown keys were ignored: {', '.join(sorted(reader.ignored))}."
    return replace(inventory, notes=[*inventory.notes, note])


class _Reader:
    def __init__(self, filename: str) -> None:
        self.filename = filename
        self.ignored: set[str] = set()

    def _message(self, kind: type[M], document: Any, *path: str | int) -> M:
        return to_message(kind, document, self.filename, self.ignored, path)

    def last(self, items: list[Any]) -> Inventory:
        document = items[-1]
        if not isinstance(document, dict):
            # Not quoted: a file given by mistake may hold secrets.
            raise BadValueError("expected an inventory in JSON or YAML, or a provider's log")
        top = folded(document)
        inner = folded(top.get("cluster"))
        if top.keys() >= {"services", "profiles"} or isinstance(top.get("resources"), list):
            raise BadValueError("not an inventory: this is a deployment, the FILE of `rackfit fit`")
        if "resources" in top and not top.keys() & _TOP_KEYS:
            return self._nodes(items)
        if "header" in top and top.keys() & _EVENT_KEYS:
            return self._watched(items)
        if top.keys() & _PAGE_KEYS:
            return self._pages(items)
        if folded(inner.get("inventory")).keys() & _STATUS_PAGE_KEYS:
            return from_status_page(inner["inventory"], "cluster", "inventory")
        if "cluster" in top and (top.keys() | inner.keys()) & _STATUS_KEYS:
            return _from_status(self._message(status_pb2.Status, document))
        if "cluster" in top and top.keys() & {"reservations", "leasedip"}:
            inventory = self._message(status_pb2.Inventory, document)
            cluster = status_pb2.ClusterStatus(inventory=inventory)
            return _from_status(status_pb2.Status(cluster=cluster))
        if "cluster" in top:
            return self._put(document, inner)
        if folded(top.get("inventory")).keys() & _STATUS_PAGE_KEYS:
            return from_status_page(top["inventory"], "inventory")
        if "inventory" in top:
            cluster = self._message(status_pb2.ClusterStatus, document)
            return _from_status(status_pb2.Status(cluster=cluster))
        if "available" in top:
            return from_status_page(document)
        if "totalallocatable" in top or _counts_only(top.get("nodes")):
            return from_log_dump(document)
        if top and not top.keys() & _TOP_KEYS:
            try:
                Keys(_TOP_KEYS, closed=True).passed_over(document)
            except BadValueError as fault:
                raise BadValueError(f"not an inventory: {fault}") from None
        return Inventory(self._message(Cluster, document))

    def _nodes(self, items: list[Any]) -> Inventory:
        """Nodes alone: a list of them, or a capture of one node's stream."""
        nodes = [self._message(Node, item, n) for n, item in enumerate(values.items(items))]
        one_node = len({node.name for node in nodes}) == 1
        return Inventory(Cluster(nodes=nodes[-1:] if one_node else nodes))

    def _put(self, document: Any, cluster: dict[str, Any]) -> Inventory:
        try:
            Keys(["inventory"]).passed_over(cluster)
        except BadValueError as fault:
            raise fault.under("cluster") from None
        request = self._message(PutClusterRequest, document)
        if not request.HasField("cluster"):
            raise expected("a mapping of nodes, storage", None).under("cluster")
        return Inventory.from_put(request)

    def _pages(self, items: list[Any]) -> Inventory:
        """Replies to GetCluster. Reservations are not a source's to give, so they are left out."""
        first = len(items) - 1
        while first and folded(items[first - 1]).get("nextpagetoken"):
            first -= 1
        pages = [self._message(GetClusterResponse, item) for item in items[first:]]
        if pages[-1].next_page_token:
            raise BadValueError("this reply has a next page; append every page to the file")
        whole = pages[0]
        if not whole.HasField("summary"):
            raise BadValueError("this has no summary, so it is not GetCluster's first page")
        for page in pages[1:]:
            whole.MergeFrom(page)
        if whole.summary.nodes > len(whole.cluster.nodes):
            raise BadValueError(f"the summary counts {whole.summary.nodes} nodes; some are missing")
        return _served(whole.cluster, whole.details, whole.summary.info, whole.objects)

    def _watched(self, items: list[Any]) -> Inventory:
        """The state at the end of a captured Watch."""
        replay = Replay()
        for index, item in enumerate(items):
            event = self._message(WatchResponse, item, index)
            if event.HasField("delta"):
                held = Header.FromString(replay.held.header)
                if not replay.held.header or held.revision != event.delta.base_revision:
                    raise BadValueError("this delta does not follow a whole state").under(index)
                # Reservations are left out, and the capture may lack those that these change.
                event.delta.ClearField("reservation_changes")
            if replay.held.header or not event.HasField("heartbeat"):
                replay.apply(event)
        if not replay.held.header:
            raise BadValueError("this Watch ends before its snapshot does")
        state = replay.held.snapshot()
        details, objects = list(state.details.values()), list(state.objects.values())
        return _served(state.cluster, details, state.info, objects)


def _served(
    cluster: Cluster,
    details: Sequence[NodeDetail],
    info: ClusterInfo,
    objects: Sequence[ClusterObject],
) -> Inventory:
    if info.source.stale and not info.source.HasField("update_time"):
        raise BadValueError("this was saved before the cluster's source had answered")
    terms = info.terms if info.HasField("terms") else None
    kubernetes = info.kubernetes if info.HasField("kubernetes") else None
    return Inventory(
        cluster, details, terms, info.usage_unknown, list(info.notes), None, kubernetes, objects
    )


def _counts_only(nodes: Any) -> bool:
    first = folded(nodes[0]) if isinstance(nodes, list) and nodes else {}
    return bool(first.keys() & _COUNTED_NODE_KEYS) and "resources" not in first


def _from_status(status: status_pb2.Status) -> Inventory:
    if not status.cluster.inventory.HasField("cluster"):
        raise BadValueError("this provider status has no cluster.inventory.cluster")
    return Inventory.from_status(status)
