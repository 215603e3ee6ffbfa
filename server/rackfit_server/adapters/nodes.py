"""Akash's Node and its NodeDetail, as a node of the model."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import combinations
from sys import intern

from rackfit_common.free.amounts import UNLIMITED, Usage, equipment_of, plain_usage, usage
from rackfit_common.free.gpu_counts import listed_cards, lists_shared_cards, read_gpus
from rackfit_proto.akash.inventory.v1 import inventory_pb2 as akash
from rackfit_proto.rackfit.v1 import cluster_pb2 as pb
from rackfit_server.adapters.allocations import read_allocation
from rackfit_server.adapters.claimable import with_claimable
from rackfit_server.adapters.rdma import island_traits, network_traits
from rackfit_server.adapters.volumes import read_room
from rackfit_server.hardware.skus import UNKNOWN, Sku, sku_of
from rackfit_server.model import traits
from rackfit_server.model.cards import memory_of
from rackfit_server.model.devices import UNNAMED, Gpus
from rackfit_server.model.labels import Labels
from rackfit_server.model.nodes import Allocation, Node, Taint
from rackfit_server.model.resources import CPU, DISK, GPU_RESOURCE, GPUS, MEMORY, PODS, RDMA
from rackfit_server.model.topology import known_levels

CPU_KEYS = ("arch", "vendor", "model")

_ARCHITECTURES = {"": "amd64", "x86_64": "amd64", "aarch64": "arm64"}
_USUAL_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
_CAUSES = {
    pb.OUT_OF_SERVICE_CAUSE_CORDONED: traits.CORDONED,
    pb.OUT_OF_SERVICE_CAUSE_NOT_READY: traits.NOT_READY,
}
_DOWN_TAINTS = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
_NO_DETAIL = pb.NodeDetail()
_NO_LIMIT = Usage(UNLIMITED, 0, UNLIMITED, False)
# Caches of names must not keep what comes with a node far larger than any real one.
_CACHED_NODE_BYTES = 8192

_Names = Mapping[Sku | str, str]
_Sockets = tuple[tuple[str, str, str], ...]


def read_node(node: akash.Node, detail: pb.NodeDetail | None = None, size: int = 0) -> Node:
    """Give the node's encoded `size` if it is at hand, since finding it means encoding it."""
    sockets = tuple([(each.arch, each.vendor, each.model) for each in node.resources.cpu.info[:]])
    oversized = (size or node.ByteSize()) > _CACHED_NODE_BYTES
    if detail is None and not oversized:
        equipped = _equipped_alike(equipment_of(node), sockets)
    else:
        equipped = _equipped(node, sockets, _NO_DETAIL if detail is None else detail)
    cpu, memory, disk = plain_usage(node)
    allocatable, free = {}, {}
    for name, each in (CPU, cpu), (MEMORY, memory), (DISK, disk):
        if each.allocatable is not None:
            allocatable[name], free[name] = each.allocatable, each.free
    allocatable.update(equipped.allocatable)
    free.update(equipped.free)
    in_use = bool(cpu.allocated or memory.allocated) or equipped.in_use
    over = cpu.over_allocated or memory.over_allocated or disk.over_allocated
    read = Node(
        node.name,
        equipped.labels,
        (),
        allocatable,
        free,
        equipped.gpus,
        in_use,
        over or equipped.over_allocated,
        resource_names=equipped.resource_names,
        cpus=equipped.cpus,
        hca_prefix=equipped.hca_prefix,
    )
    if oversized or (detail and any(d.ByteSize() > _CACHED_NODE_BYTES for d in detail.devices)):
        for cached in (listed_cards, _traits, _usual_names, sku_of, memory_of):
            cached.cache_clear()
    if detail is None:
        return read
    if detail.claimable or detail.claims_unknown:
        read = with_claimable(read, detail)
    return _detailed(read, detail)


@lru_cache(maxsize=2048)
def _equipped_alike(equipment: tuple[bytes, ...], sockets: _Sockets) -> Node:
    node = akash.Node()
    parts = node.resources.gpu, node.resources.rdma, node.capabilities
    for part, encoded in zip(parts, equipment, strict=True):
        part.MergeFromString(encoded)
    return _equipped(node, sockets, _NO_DETAIL)


def _equipped(node: akash.Node, sockets: _Sockets, detail: pb.NodeDetail) -> Node:
    """The node less its name, CPU, memory and disk."""
    resources, capabilities = node.resources, node.capabilities
    gpu, rdma = usage(resources.gpu.quantity), usage(resources.rdma)
    gpus = read_gpus(resources.gpu.info, detail.devices, gpu)
    usages = {RDMA: rdma, PODS: usage(detail.pods) if detail.HasField("pods") else _NO_LIMIT}
    labels, sockets = _traits(
        sockets,
        tuple(capabilities.storage_classes),
        capabilities.rdma_fabric,
        rdma_name := capabilities.rdma_resource_name,
        (rdma.allocatable, gpu.allocatable or 0) if rdma.allocatable else (0, 0),
        gpus.skus == (UNKNOWN,) and not detail.resources,
        "" if all(map(memory_of, gpus.skus)) else _unknown_of_cards(gpus),
        lists_shared_cards(gpus),
    )
    if detail.resources:
        usages |= {intern(name): usage(pair) for name, pair in detail.resources.items()}
    names = _counted_in(gpus, detail, usages) if detail.resources else {}
    if not names and gpus.skus:
        names = _usual_names(gpus.skus, rdma_name)
        if gpus.named:
            names = {**names, **{card.sku: card.resource for card in gpus.cards if card.resource}}
        _count_by_vendor(gpus, names, usages)
    elif rdma_name:
        names = {**names, RDMA: rdma_name}
    if gpus.named and any(card.meter for card in gpus.cards):
        _count_whole_cards(gpus, names, usages)
    if rdma_name:
        usages.setdefault(rdma_name, rdma)
    return Node(
        "",
        labels,
        (),
        {name: each.allocatable for name, each in usages.items() if each.allocatable is not None},
        {name: each.free for name, each in usages.items() if each.allocatable is not None},
        gpus,
        bool(gpu.allocated),
        gpu.over_allocated or rdma.over_allocated,
        resource_names=names,
        cpus=sockets,
        hca_prefix=capabilities.nccl_hca_prefix,
    )


def cpu_fact(key: str, value: str) -> tuple[str, str]:
    value = value.strip().casefold()
    return key, _ARCHITECTURES.get(value, value) if key == "arch" else value


def _detailed(node: Node, detail: pb.NodeDetail) -> Node:
    names, own = node.resource_names, dict[str, str]()
    if detail.labels:
        own = {intern(key): intern(value) for key, value in detail.labels.items()}
        own[traits.LABELLED] = ""
        if levels := known_levels(own):
            own[traits.KNOWN_LEVELS] = intern(" ".join(levels))
    if network := node.network:
        rails = tuple(name for name in detail.rdma_resource_names if name in node.free)
        own |= island_traits(*network, rails, own)
        node = node._replace(rails=rails)
    if detail.HasField("out_of_service"):
        own[traits.OUT_OF_SERVICE] = cause = _CAUSES.get(detail.out_of_service.cause, traits.STALE)
        if cause == traits.NOT_READY or any(taint.key in _DOWN_TAINTS for taint in detail.taints):
            own[traits.DOWN] = ""
    for card in node.gpus.cards if detail.devices else ():
        if card.sharing:
            own[traits.SHARES_CARDS] = ""
        if card.meter:
            # A quota needs to know what a percentage could be of, in MiB.
            sizes = {str(each.meter.memory >> 20) for each in node.gpus.cards if each.meter}
            own[traits.SHARED_BY_MEMORY] = intern(" ".join(sorted(sizes)))
            own |= {traits.SLICED_ON_DEMAND: ""} if card.meter.mode == "mig" else {}
        if card.one_each:
            own[traits.ONE_SHARE_OF + (card.resource or names.get(card.sku, ""))] = ""
    if detail.HasField("unlisted_pods"):
        unlisted = detail.unlisted_pods
        keys = [*unlisted.topology_keys, *[traits.NAME] * unlisted.nominated]
        own[traits.UNLISTED_PODS] = "\n".join(keys)
    for name in detail.gpu_resource_names:
        own[traits.COUNTS_DEVICES + name] = ""
    labels, free = {**node.labels, **own}, dict(node.free)
    for name, room in detail.volume_room.items():
        read_room(name, room, labels, free)

    def guarded(key: str) -> str:
        if GPU_RESOURCE.fullmatch(key) or key in detail.gpu_resource_names:
            return GPUS
        return RDMA if key in node.rdma_resources else ""

    taints = tuple(
        Taint(taint.key, taint.value, taint.effect, guarded(taint.key))
        for taint in detail.taints
        if taint.effect != "PreferNoSchedule"
    )
    if any(taint.guards for taint in taints):
        labels[traits.GUARDED] = ""
    return node._replace(
        labels=node.labels if labels == node.labels else labels,
        taints=taints,
        free=free,
        pods=tuple([read_allocation(each) for each in detail.allocations if not each.nominated]),
        nominated=tuple(_nominated(each, node) for each in detail.allocations if each.nominated),
        pool=detail.pool,
        instance_type=detail.instance_type,
    )


def _nominated(message: pb.Allocation, node: Node) -> Allocation:
    """What it will take must show to those that ask for GPUs and RDMA by no resource's name."""
    pod = read_allocation(message)
    cards = sum(pod.requests.get(name, 0) for name in node.gpu_resources)
    units = sum(pod.requests.get(name, 0) for name in node.rdma_resources)
    return pod._replace(
        requests={**pod.requests, GPUS: cards, RDMA: units, node.scaled_rdma: units}
    )


def _counted_in(gpus: Gpus, detail: pb.NodeDetail, listed: Iterable[str]) -> _Names:
    """The GPU resources that the detail names, each under itself and under its cards' SKUs."""
    found = [n for n in listed if GPU_RESOURCE.fullmatch(n) or n in detail.gpu_resource_names]
    names: dict[Sku | str, str] = {name: name for name in found}
    behind: dict[Sku, set[str]] = {}
    for card, device in zip(gpus.cards, detail.devices, strict=False):
        name = device.resource_name or _USUAL_RESOURCES.get(card.sku.vendor, "")
        if not card.renamed or card.sku not in gpus.skus:
            behind.setdefault(card.sku, set()).add(name)
    for sku, resources in behind.items():
        if len(resources) == 1 and (name := resources.pop()) in detail.resources:
            names[sku] = name
    return names


@lru_cache(maxsize=1024)
def _usual_names(skus: tuple[Sku, ...], rdma_name: str) -> _Names:
    names: dict[Sku | str, str] = {RDMA: rdma_name} if rdma_name else {}
    for sku in skus:
        if sku == UNKNOWN:
            names.update((name, name) for name in _USUAL_RESOURCES.values())
        elif sku.vendor in _USUAL_RESOURCES:
            names[sku] = _USUAL_RESOURCES[sku.vendor]
    return names


def _count_by_vendor(gpus: Gpus, names: _Names, usages: dict[str, Usage]) -> None:
    for name in {name for counted, name in names.items() if counted != RDMA}:
        kind = tuple(sku for sku in gpus.skus if names.get(sku, name) == name)
        if kind == gpus.skus and not gpus.named:
            usages[name] = gpus.counted
        elif gpus.counted.allocatable is not None:
            offer = gpus.offer(kind, None)
            usages[name] = Usage(offer.installed, offer.installed - offer.free, offer.free, False)


def _count_whole_cards(gpus: Gpus, names: _Names, usages: dict[str, Usage]) -> None:
    """The resource counts slots, but a container that asks for no share takes all of a card."""
    for name in {names.get(card.sku, "") for card in gpus.cards if card.meter} & usages.keys():
        offer = gpus.offer(tuple(sku for sku in gpus.skus if names.get(sku) == name), None)
        usages[name] = Usage(offer.installed, offer.installed - offer.free, offer.free, False)


@lru_cache(maxsize=4096)
def _traits(
    sockets: _Sockets,
    classes: tuple[str, ...],
    fabric: str,
    rdma_name: str,
    units_and_gpus: tuple[int, int],
    vendor_unknown: bool,
    card_unknown: str,
    shares_cards: bool,
) -> tuple[Labels, _Sockets]:
    """Equal nodes share one mapping, and one tuple of sockets."""
    labels = {traits.STORAGE_CLASS + name: str(UNLIMITED) for name in classes}
    for socket in set(sockets) or [("", "", "")]:
        facts = list(map(cpu_fact, CPU_KEYS, socket))
        for size in range(1, len(facts) + 1):
            labels |= {traits.cpu(frozenset(some)): "" for some in combinations(facts, size)}
    labels |= network_traits(fabric, rdma_name, *units_and_gpus)
    if vendor_unknown:
        labels[traits.VENDOR_UNKNOWN] = ""
    if card_unknown:
        labels[traits.CARD_UNKNOWN] = card_unknown
    if shares_cards:
        labels[traits.SHARES_CARDS] = ""
    return labels, sockets


def _unknown_of_cards(gpus: Gpus) -> str:
    if any(sku.model in UNNAMED for sku in gpus.skus):
        return traits.OF_MODEL
    return traits.OF_SIZE * any(not (card.meter or memory_of(card.sku)) for card in gpus.cards)
