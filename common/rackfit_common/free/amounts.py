"""What a ResourcePair has free, and what reservations hold of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from rackfit_common.free.shares import SLOTS, held_grants, load_of
from rackfit_common.quantities import MAX_AMOUNT, MAX_NANOS, NANO, format_cpu, parse_nanos
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Node, ResourcePair
from rackfit_proto.rackfit.v1.reservation_pb2 import Hold, Reservation

UNLIMITED = MAX_AMOUNT
"""The free amount of a pair whose `allocatable` is -1. No real amount reaches it."""
_MOST_FINITE = UNLIMITED - 1
_amounts_of = attrgetter("cpu_millis", "memory_bytes", "ephemeral_bytes", "gpus", "rdma_units")


class Usage(NamedTuple):
    """A ResourcePair in whole units."""

    allocatable: int | None
    """None when not reported, which differs from 0."""
    allocated: int
    free: int
    over_allocated: bool


class NodeUsage(NamedTuple):
    """A node's amounts, in millicores, bytes and devices."""

    cpu: Usage
    memory: Usage
    ephemeral_storage: Usage
    gpu: Usage
    rdma: Usage

    @property
    def over_allocated(self) -> bool:
        return any(amount.over_allocated for amount in self)


def usage(pair: ResourcePair, scale: int = 1) -> Usage:
    """Read a pair, rounding what is free down. Pass `scale=1000` for CPU in millicores."""
    in_use, allocatable = pair.allocated.string, pair.allocatable.string
    used = max(parse_nanos(in_use), 0) * scale if in_use else 0
    allocated = -(-used // NANO)
    if not allocatable and not pair.HasField("allocatable"):
        return Usage(None, allocated, 0, False)
    total = parse_nanos(allocatable) if allocatable else 0
    if total == -NANO:
        return Usage(UNLIMITED, allocated, UNLIMITED, False)
    # Past 2^63 it is a negative number that wrapped in a peer's unsigned arithmetic.
    total = total * scale if 0 <= total <= MAX_NANOS else 0
    whole, free = total // NANO, (total - used) // NANO if total > used else 0
    if whole > _MOST_FINITE:
        whole, free = _MOST_FINITE, min(free, _MOST_FINITE)
    return Usage(whole, allocated, free, used > total)


def node_pairs(node: Node) -> tuple[ResourcePair, ...]:
    """The pairs that replicas draw on, in the order of `NodeUsage`."""
    resources = node.resources
    return (
        resources.cpu.quantity,
        resources.memory.quantity,
        resources.ephemeral_storage,
        resources.gpu.quantity,
        resources.rdma,
    )


def plain_usage(node: Node) -> tuple[Usage, Usage, Usage]:
    """CPU, memory and disk: what differs between nodes that are otherwise alike."""
    parts = node.resources
    return (
        usage(parts.cpu.quantity, 1000),
        usage(parts.memory.quantity),
        usage(parts.ephemeral_storage),
    )


def node_usage(node: Node) -> NodeUsage:
    """Read every amount of a node that bears on fit."""
    parts = node.resources
    return NodeUsage(*plain_usage(node), usage(parts.gpu.quantity), usage(parts.rdma))


def equipment_of(node: Node) -> tuple[bytes, ...]:
    """Equal for nodes that have the same GPUs, RDMA and capabilities, and use as much of them."""
    parts = node.resources
    return (
        parts.gpu.SerializeToString(),
        parts.rdma.SerializeToString(),
        node.capabilities.SerializeToString(),
    )


def held_amounts(holds: Iterable[Hold]) -> list[int]:
    """What these holds still take of their nodes, in the order of `NodeUsage`."""
    totals = [0] * len(NodeUsage._fields)
    for hold in holds:
        for index, amount in enumerate(_amounts_of(hold.each)):
            totals[index] += amount * hold.replicas
    return totals


def held_in_pools(reservation: Reservation) -> Counter[str]:
    """The bytes that a reservation still takes of each class of storage."""
    totals: Counter[str] = Counter()
    for hold in reservation.holds:
        totals += Counter({name: size * hold.replicas for name, size in hold.pool_bytes.items()})
    return totals


def held_ips(reservation: Reservation) -> int:
    """Its leased IPs, until its last replica is handed over."""
    return reservation.leased_ips * any(hold.replicas for hold in reservation.holds)


def add_allocated(pair: ResourcePair, amount: int, scale: int = 1) -> None:
    """Add to `allocated` in place. Adding nothing leaves the pair exactly as it was."""
    if amount:
        total = usage(pair, scale).allocated + amount
        pair.allocated.string = format_cpu(total) if scale == 1000 else str(total)


def add_holds(node: Node, holds: Sequence[Hold]) -> None:
    """Count reserved amounts as allocated on a node, in place."""
    for index, (pair, amount) in enumerate(zip(node_pairs(node), held_amounts(holds), strict=True)):
        add_allocated(pair, amount, 1000 if index == 0 else 1)
    for hold in holds:
        loads = load_of(each for each in held_grants(hold) if each.sku)
        add_allocated(node.resources.gpu.quantity, sum(load[SLOTS] for load in loads.values()))
