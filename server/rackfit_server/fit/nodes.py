"""One node as the engine sees it, and its column of numbers."""

from collections.abc import Sequence
from typing import NamedTuple

from rackfit._amounts import UNLIMITED, NodeUsage, held_amounts, node_usage, usage
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Node
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from rackfit_proto.rackfit.v1.reservation_pb2 import Hold
from rackfit_server.fit.filters import Filter
from rackfit_server.fit.gpus import Gpus, HeldGpus, Offer, listed_cards, offers, read_gpus
from rackfit_server.fit.hosts import Host, read_host, shared_host
from rackfit_server.fit.kernel import layout
from rackfit_server.fit.traits import Traits
from rackfit_server.hardware.skus import Sku, sku_of

_NO_DETAIL = NodeDetail()
_UNSHARED = [0] * layout.SKIPS
# Caches of names must not keep what comes with a node far larger than any real one.
_CACHED_NODE_BYTES = 8192


class NodeSupply(NamedTuple):
    name: str
    host: Host
    usage: NodeUsage
    """As the source gave it."""
    free: tuple[int, ...]
    """CPU, memory, disk, RDMA units and pods, less reservations."""
    gpus: Gpus
    in_use: bool
    hca_prefix: str
    pool: str
    instance_type: str

    def less(self, holds: Sequence[Hold]) -> "NodeSupply":
        """What is left beside these reservations."""
        if not holds:
            return self
        cpu, memory, disk, _, rdma = held_amounts(holds)
        taken = (cpu, memory, disk, rdma, sum(hold.replicas for hold in holds))
        free = tuple(map(remaining, self.free, taken))
        held = tuple(_held_gpus(hold) for hold in holds if hold.each.gpus)
        return self._replace(free=free, gpus=self.gpus._replace(held=held), in_use=True)

    def drained(self) -> "NodeSupply":
        return self._replace(host=self.host._replace(in_service=False))


def remaining(free: int, taken: int) -> int:
    return free if free == UNLIMITED else max(0, free - taken)


def read_node(node: Node, detail: NodeDetail | None = None) -> NodeSupply:
    detail = _NO_DETAIL if detail is None else detail
    amounts = node_usage(node)
    cpu, memory, disk, gpu, rdma = amounts
    gpus = read_gpus(node.resources.gpu.info, detail.devices, gpu)
    pods = usage(detail.pods).free if detail.HasField("pods") else UNLIMITED
    host = read_host(node, detail, gpus.skus())
    if node.ByteSize() + detail.ByteSize() > _CACHED_NODE_BYTES:
        for cached in (listed_cards, shared_host, sku_of):
            cached.cache_clear()
    return NodeSupply(
        node.name,
        host,
        amounts,
        (cpu.free, memory.free, disk.free, rdma.free, pods),
        gpus,
        bool(cpu.allocated or memory.allocated or gpu.allocated),
        node.capabilities.nccl_hca_prefix,
        detail.pool,
        detail.instance_type,
    )


def column(node: NodeSupply, traits: Traits, devices: Filter | None) -> list[int]:
    """The node's numbers, in the order of kernel/layout.py."""
    host, number = node.host, traits.number
    slots = offers(node.gpus, host.skus, devices)
    cpu, memory, disk, gpu, rdma = node.usage
    flags = (
        (cpu.allocatable is None) << layout.CPU
        | (memory.allocatable is None) << layout.MEMORY
        | (disk.allocatable is None) << layout.DISK
        | (rdma.allocatable is None) << layout.RDMA
        | (gpu.allocatable is None) << layout.GPUS
        | node.usage.over_allocated * layout.OVER_ALLOCATED
        | host.in_service * layout.IN_SERVICE
    )
    most = max((min(offer.free, offer.per_replica) for offer in slots), default=0)
    numbers = [*node.free, most, number(host), number(host.network), flags, 0, *_tiers(node, slots)]
    for sku, free, per_replica, installed, beyond in slots:
        on_network = number((sku, host.network)) if host.network else 0
        numbers += (number(sku), on_network, free, per_replica, installed)
        numbers += [open_slots + 1 for open_slots in beyond] if beyond else _UNSHARED
    return numbers


def _tiers(node: NodeSupply, slots: Sequence[Offer]) -> tuple[int, int]:
    """How keen we are to put plain work and GPU work here; 0 is keenest.

    Plain work stays off GPU nodes, where it would strand cards. Both kinds fill partly used
    nodes first, which keeps whole nodes for large requests.
    """
    idle = not node.in_use
    if not slots:
        return idle, 0
    free = sum(offer.free for offer in slots)
    if free < sum(offer.installed for offer in slots):
        return 3 if free else 2, min(max(free - 1, 0), 7)
    return 4 + idle, 8 + idle


def _held_gpus(hold: Hold) -> HeldGpus:
    return HeldGpus(Sku.of(hold.gpu), hold.each.gpus * hold.replicas, tuple(hold.device_ids))
