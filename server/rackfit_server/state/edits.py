"""A change to a cluster, and working one out from what a source says."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from google.protobuf.unknown_fields import UnknownFieldSet

from rackfit_common import limits
from rackfit_common.copies import clone
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster, Node, Storage
from rackfit_proto.rackfit.store.v1.records_pb2 import Progress
from rackfit_proto.rackfit.v1.cluster_pb2 import Claim, ClusterInfo, NodeDetail
from rackfit_proto.rackfit.v1.reservation_pb2 import Reservation
from rackfit_server.adapters.nodes import read_node
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.inventory.checks import check_inventory, check_update
from rackfit_server.inventory.model import Inventory, NodeUpdate
from rackfit_server.model import nodes as model
from rackfit_server.model.terms import Terms
from rackfit_server.state.details import Cuts, encode_detail
from rackfit_server.state.encoding import embed
from rackfit_server.state.objects import ObjectChanges

_MOST_ONE_BY_ONE = 1000
_POSITION = attrgetter("position")


class PodClaim(NamedTuple):
    reservation_id: str
    unit_id: int
    pod: str
    requests: tuple[tuple[str, int], ...]
    bind_time: int
    """In nanoseconds, or 0 if unknown."""
    namespace: str
    name: str

    @classmethod
    def of(cls, claim: Claim) -> "PodClaim":
        requests = tuple(sorted(claim.requests.items()))
        bound = claim.bind_time.seconds * 10**9 + claim.bind_time.nanos
        where = claim.namespace, claim.name
        return cls(claim.reservation_id, claim.unit_id, claim.pod, requests, bound, *where)


class NodeEntry(NamedTuple):
    """A node as it came. Bytes keep presence and unknown fields, and share nothing."""

    position: int
    framed: bytes
    """Encoded as one of `Cluster.nodes`, so that a snapshot is a join."""
    detail: bytes
    supply: model.Node
    claims: tuple[PodClaim, ...]
    cuts: Cuts | None


Nodes = dict[str, NodeEntry]
"""By name, in order of position."""


class Changed(NamedTuple):
    """A cluster's nodes after an edit."""

    nodes: Nodes
    before: dict[str, NodeEntry | None]
    """What each that the edit names used to be."""
    reordered: bool
    """Whether a delta could not express their new order."""
    supply: Supply | None = None


@dataclass
class Edit:
    """Only what differs. None leaves a part as it is."""

    nodes: list[NodeEntry] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    shared: bytes | None = None
    """The Cluster less its nodes."""
    info: ClusterInfo | None = None
    status: bytes | None = None
    reservations: dict[str, Reservation | None] = field(default_factory=dict)
    progress: dict[tuple[str, str], Progress | None] = field(default_factory=dict)
    """By a reservation's id and a step's name."""
    objects: ObjectChanges = field(default_factory=dict)
    goes_on: bool = False
    """It is a revision even if nothing differs, for work that the last one left."""
    ahead: Changed | None = None
    """With a new supply, where the edit is too large to make on the event loop."""

    def __bool__(self) -> bool:
        whole_parts = (self.shared, self.info, self.status)
        named = self.nodes or self.removed or self.reservations or self.progress or self.objects
        return bool(named) or self.goes_on or whole_parts != (None,) * 3


def entry_of(
    position: int, node: Node, data: bytes, detail: NodeDetail | None, old: NodeEntry | None
) -> NodeEntry:
    """`data` is the node, encoded."""
    framed = embed(1, data)
    encoded, cuts = encode_detail(detail)
    if old and old.framed == framed and old.detail == encoded:
        return old if old.position == position else old._replace(position=position)
    claims = detail.claims if detail is not None else ()
    pods = tuple(map(PodClaim.of, claims))
    return NodeEntry(position, framed, encoded, read_node(node, detail, len(data)), pods, cuts)


def replacing(current: Nodes, shared: bytes, inventory: Inventory) -> Edit:
    """The nodes and pools that differ from a whole inventory. Safe in a thread."""
    encoded, nodes = check_inventory(inventory), inventory.cluster.nodes[:]
    names = dict.fromkeys(node.name for node in nodes)
    positions = _positions(current, names)
    if sorted(positions) != positions:
        positions = list(range(len(nodes)))
    entries = _changed(current, positions, nodes, encoded, inventory.details)
    edit = Edit(entries, [name for name in current if name not in names])
    edit.shared = _shared(inventory.cluster, None, shared)
    edit.ahead = changed_ahead(current, edit)
    return edit


def updating(current: Nodes, shared: bytes, update: NodeUpdate) -> Edit:
    """The same for some nodes, at a cost for those alone."""
    encoded = check_update(update)
    removed = [name for name in dict.fromkeys(update.remove) if name in current]
    if len(current) + sum(name not in current for name in encoded) - len(removed) > limits.NODES:
        raise InvalidRequestError.at("nodes", f"a cluster has at most {limits.NODES:,} nodes")
    positions = _positions(current, encoded)
    edit = Edit(_changed(current, positions, update.nodes, encoded, update.details), removed)
    if update.storage is not None:
        edit.shared = _shared(Cluster.FromString(shared), update.storage, shared)
    edit.ahead = changed_ahead(current, edit)
    return edit


def change_nodes(nodes: Nodes, edit: Edit) -> Changed:
    """In place, unless they are reordered."""
    before: dict[str, NodeEntry | None] = {name: nodes.pop(name) for name in edit.removed}
    last, reordered = _last_position(nodes), False
    for entry in sorted(edit.nodes, key=_POSITION):
        name = entry.supply.name
        old = nodes.get(name)
        reordered |= old.position != entry.position if old else entry.position <= last
        before.setdefault(name, old)
        nodes[name] = entry
    if reordered:
        nodes = {entry.supply.name: entry for entry in sorted(nodes.values(), key=_POSITION)}
    return Changed(nodes, before, reordered)


def changed_ahead(current: Nodes, edit: Edit) -> Changed | None:
    if len(edit.nodes) + len(edit.removed) <= min(len(current) // 2 + 1, _MOST_ONE_BY_ONE):
        return None
    changed = change_nodes(current.copy(), edit)
    return changed._replace(supply=Supply((e.supply for e in changed.nodes.values()), Terms()))


def _last_position(nodes: Nodes) -> int:
    return nodes[next(reversed(nodes))].position if nodes else -1


def _positions(current: Nodes, names: Iterable[str]) -> list[int]:
    """A known node keeps its place, and a new one goes last."""
    last = _last_position(current)
    return [current[name].position if name in current else (last := last + 1) for name in names]


def _changed(
    current: Nodes,
    positions: Sequence[int],
    nodes: Sequence[Node],
    encoded: Mapping[str, bytes],
    details: Sequence[NodeDetail],
) -> list[NodeEntry]:
    described, changed = {detail.node: detail for detail in details}, []
    for position, node in zip(positions, nodes, strict=True):
        old = current.get(name := node.name)
        data = encoded.get(name) or node.SerializeToString()
        if (entry := entry_of(position, node, data, described.get(name), old)) is not old:
            changed.append(entry)
    return changed


def _shared(cluster: Cluster, pools: Sequence[Storage] | None, old: bytes) -> bytes | None:
    # A whole copy is slow, but is the only way to keep unknown fields.
    rest = clone(cluster) if len(UnknownFieldSet(cluster)) else Cluster(storage=cluster.storage)
    del rest.nodes[:]
    if pools is not None:
        del rest.storage[:]
        rest.storage.extend(pools)
    encoded = rest.SerializeToString()
    return encoded if encoded != old else None
