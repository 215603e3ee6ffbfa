"""A cluster as Akash's messages can show it: reserved counts as allocated, and closed nodes go."""

import math
import time
from collections import Counter
from collections.abc import Iterable

from rackfit_common.copies import clone
from rackfit_common.free.amounts import add_allocated, add_holds, node_pairs
from rackfit_common.free.skus import sku_of
from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPU, Cluster, Node, ResourcePair
from rackfit_proto.akash.provider.v1.status_pb2 import (
    ClusterStatus,
    Inventory,
    Reservations,
    Status,
)
from rackfit_proto.k8s.io.apimachinery.pkg.api.resource.quantity_pb2 import Quantity
from rackfit_server.adapters.leasable import counts_other_gpus, leasable_gpus, takes_leases
from rackfit_server.inventory.model import pool_class
from rackfit_server.inventory.notes import public_part
from rackfit_server.model import nodes
from rackfit_server.model.terms import LEASED_IPS
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.encoding import embed, unembed
from rackfit_server.state.reservations import ClusterReservations
from rackfit_server.work.turns import TURN_SECONDS, next_turn

_MOST_COUNTED = 2**32 - 1


class AkashView:
    """A view. A change to one node encodes that node again, and the rest is copied."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._revision = state, -1
        self._strict_taints = False
        self._framed: dict[str, bytes] = {}
        self._due: set[str] = set()
        """The nodes that are yet to be encoded as they now are."""
        self._cluster: bytes | None = None
        self._status: bytes | None = None

    async def ready(self) -> None:
        """Catch up in turns, so that a read which follows at once has little to do."""
        while self._catch_up(time.monotonic() + TURN_SECONDS):
            await next_turn()

    def cluster(self) -> bytes:
        self._catch_up()
        if self._cluster is None:
            self._cluster = b"".join([*self._framed.values(), self._pools()])
        return self._cluster

    def node_names(self) -> list[str]:
        self._catch_up()
        return [name for name, framed in self._framed.items() if framed]

    def node(self, name: str) -> bytes | None:
        self._catch_up()
        return unembed(framed) if (framed := self._framed.get(name)) else None

    def status(self) -> bytes:
        cluster = self.cluster()
        if self._status is None:
            self._status = _status(self._state, cluster)
        return self._status

    def _complete(self, pairs: Iterable[ResourcePair]) -> None:
        """Absent stays absent here."""

    def _needs_parsing(self, name: str) -> bool:
        return name in self._state.reservations.reserved_nodes()

    def _catch_up(self, until: float = math.inf) -> bool:
        """Says whether any node is left."""
        self._follow()
        while self._due and time.monotonic() < until:
            name = self._due.pop()
            self._framed[name] = self._encode(name)
        return bool(self._due)

    def _follow(self) -> None:
        state = self._state
        if self._revision == state.revision:
            return
        change = state.history.last(state.revision - self._revision) if self._revision > 0 else None
        strict_taints = state.supply.terms.strict_taints
        if change is None or change.large or self._strict_taints != strict_taints:
            self._strict_taints = strict_taints
            self._framed, self._due = dict.fromkeys(state.nodes, b""), set(state.nodes)
        else:
            for name in change.removed:
                self._framed.pop(name, None)
                self._due.discard(name)
            names = {*change.nodes, *change.reserved_nodes} & state.nodes.keys()
            for name in sorted(names, key=lambda name: state.nodes[name].position):
                self._framed[name] = b""
            self._due |= names
        self._revision, self._cluster, self._status = state.revision, None, None

    def _encode(self, name: str) -> bytes:
        entry = self._state.nodes[name]
        supply = self._state.supply
        if not takes_leases(entry.supply, supply.terms):
            return b""
        narrowed = counts_other_gpus(entry.supply)
        if not (narrowed or self._needs_parsing(name)):
            return entry.framed
        node = Node.FromString(unembed(entry.framed))
        add_holds(node, self._state.reservations.holds_on(name))
        resources = node.resources
        if narrowed:
            _keep_leasable(resources.gpu, supply.nodes[supply.index[name]])
        *pairs, rdma = node_pairs(node)
        if resources.HasField("rdma") or entry.supply.network:
            pairs.append(rdma)
        self._complete([*pairs, resources.volumes_attached, resources.volumes_mounted])
        return embed(1, node.SerializeToString())

    def _pools(self) -> bytes:
        shared = Cluster.FromString(self._state.shared)
        for pool in shared.storage:
            if name := pool_class(pool):
                add_allocated(pool.quantity, self._state.reservations.totals.in_pools[name])
        self._complete(pool.quantity for pool in shared.storage)
        return shared.SerializeToString()


class OperatorView(AkashView):
    """For Akash's Go daemon, which panics on an absent quantity."""

    def _needs_parsing(self, name: str) -> bool:
        return True

    def _complete(self, pairs: Iterable[ResourcePair]) -> None:
        for pair in pairs:
            for quantity in (pair.allocatable, pair.allocated, pair.capacity):
                quantity.string = quantity.string or "0"


def _keep_leasable(gpu: GPU, held: nodes.Node) -> None:
    places, installed, free = leasable_gpus(held)
    usable = Counter(held.gpus.cards[place].sku for place in places)
    kept = []
    for card in gpu.info:
        sku = sku_of(card.vendor, card.name, card.memory_size, card.interface)
        if usable[sku] > 0:
            usable[sku] -= 1
            kept.append(clone(card))
    del gpu.info[:]
    gpu.info.extend(kept)
    pair = gpu.quantity
    pair.capacity.string = pair.allocatable.string = str(installed)
    pair.allocated.string = str(installed - free)


def _status(state: ClusterState, cluster: bytes) -> bytes:
    status, source = Status.FromString(state.status), state.info.source
    status.timestamp.CopyFrom(source.update_time)
    if source.last_error:
        status.errors.append(public_part(source.last_error))
    window = state.info.terms.reclamation_window
    if window.ToNanoseconds() or status.HasField("reclamation_window"):
        status.reclamation_window.CopyFrom(window)
    outer, inventory = status.cluster, status.cluster.inventory
    if not state.status:
        _start_totals(outer)
    if state.info.terms.HasField("leased_ip"):
        inventory.leased_ip.CopyFrom(state.info.terms.leased_ip)
        add_allocated(inventory.leased_ip, state.reservations.totals.in_pools[LEASED_IPS])
    if state.reservations.current:
        _add_reservations(inventory.reservations, state.reservations)
    # Each field is written once: the npm SDK keeps the last of two instead of merging them.
    inner = embed(Inventory.CLUSTER_FIELD_NUMBER, cluster) + inventory.SerializeToString()
    outer.ClearField("inventory")
    inner = outer.SerializeToString() + embed(ClusterStatus.INVENTORY_FIELD_NUMBER, inner)
    status.ClearField("cluster")
    return status.SerializeToString() + embed(Status.CLUSTER_FIELD_NUMBER, inner)


def _start_totals(cluster: ClusterStatus) -> None:
    """With no provider's totals to pass on, ours are the only ones, and they start at zero."""
    cluster.leases.SetInParent()
    reservations = cluster.inventory.reservations
    for totals in (reservations.pending.resources, reservations.active.resources):
        for quantity in (totals.cpu, totals.memory, totals.gpu, totals.ephemeral_storage):
            quantity.string = "0"


def _add_reservations(message: Reservations, reservations: ClusterReservations) -> None:
    active = len(reservations.handed_over)
    for metric, count, amounts in (
        (message.pending, len(reservations.current) - active, reservations.totals.on_nodes),
        (message.active, active, reservations.totals.taken_over),
    ):
        if count:
            metric.count = min(metric.count + count, _MOST_COUNTED)
        totals = metric.resources
        cpu, memory, disk, gpus, _ = amounts
        _add(totals.cpu, cpu, 1000)
        _add(totals.memory, memory)
        _add(totals.ephemeral_storage, disk)
        _add(totals.gpu, gpus)
    for name, size in reservations.totals.in_pools.items():
        if name != LEASED_IPS:
            _add(message.pending.resources.storage[name], size)


def _add(total: Quantity, amount: int, scale: int = 1) -> None:
    if amount:
        pair = ResourcePair(allocated=total)
        add_allocated(pair, amount, scale)
        total.string = pair.allocated.string
