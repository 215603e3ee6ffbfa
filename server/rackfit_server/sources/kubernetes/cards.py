"""The devices that stand behind one GPU resource, from a node's labels and its agent's report."""

import re
from collections import Counter
from collections.abc import Sequence

from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPUInfo
from rackfit_proto.rackfit.v1.cluster_pb2 import Device
from rackfit_server import limits
from rackfit_server.hardware.gpu_models import gpu_from_product
from rackfit_server.sources.kubernetes.facts import NodeFacts, count_in
from rackfit_server.sources.kubernetes.gpu_labels import (
    Cards,
    akash_cards,
    amd_cards,
    product_cards,
)

NVIDIA = "nvidia.com/gpu"
_SHARED, _MIG = f"{NVIDIA}.shared", "nvidia.com/mig-"
_VENDORS = {
    "nvidia.com": "nvidia",
    "alibabacloud.com": "nvidia",
    "amd.com": "amd",
    "gpu.intel.com": "intel",
}
_AMD_PARTITION = re.compile(r"([dtqc]px)_nps")
_SLICE_MODEL = re.compile(r"mig-|-[dtqc]px$")


def labelled_devices(
    node: NodeFacts, resource: str, model_labels: tuple[str, ...], seen: Sequence[Device]
) -> list[Device]:
    """Empty when nothing names the model. `seen` is what an agent found on the host."""
    vendor = _vendor(resource)
    seen = sorted(
        (device for device in seen if vendor in ("", device.info.vendor) and device.info.name),
        key=lambda device: device.info.SerializeToString(),
    )
    kinds = _kinds(node, vendor, model_labels, seen)
    total = node.total(resource)
    partition = _AMD_PARTITION.search(
        f"{resource} {node.label('amd.com/compute-memory-partition')}"
    )
    if resource.startswith(_MIG):
        return _mig_devices(node, resource, kinds[0].product if kinds else "")
    if partition and vendor == "amd" and len(kinds) == 1:
        return _devices([_amd_partitions(kinds[0], partition[1], total)], total, 1)

    replicas = 0
    if resource == NVIDIA and node.capacity.get(_SHARED):
        # The labels describe the shared cards, and these are the rest.
        replicas = 1
    elif vendor == "nvidia":
        keys = (f"{NVIDIA}.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
        replicas = count_in(node.label(*keys))
    devices = _devices(kinds, total, replicas)
    if len(seen) == len(devices) and not any(_is_slice(cards) for cards in kinds):
        for device, on_host in zip(devices, seen, strict=True):
            _complete(device, on_host)
    return devices


def unknown_devices(node: NodeFacts, resource: str) -> list[Device]:
    info = GPUInfo(vendor=_vendor(resource), name="unknown")
    return _devices([Cards("", info)], node.total(resource), 1)


def _vendor(resource: str) -> str:
    return _VENDORS.get(resource.partition("/")[0], "")


def _is_slice(cards: Cards) -> bool:
    return bool(_SLICE_MODEL.search(cards.info.name))


def _kinds(
    node: NodeFacts, vendor: str, model_labels: tuple[str, ...], seen: Sequence[Device]
) -> list[Cards]:
    products = {device.info.SerializeToString(): device.product for device in seen}
    counts = Counter(device.info.SerializeToString() for device in seen)
    found = [Cards(products[info], GPUInfo.FromString(info), n) for info, n in counts.items()]
    found = found or [cards for cards in akash_cards(node, vendor) if not _is_slice(cards)]
    named = product_cards(node, model_labels, vendor)
    if not named and vendor == "amd":
        named = amd_cards(node)
    # One product label cannot describe a node of several models.
    several = len(found) > 1 and not any(map(_is_slice, named))
    return found if several or not named else named


def _mig_devices(node: NodeFacts, resource: str, card: str) -> list[Device]:
    prefix = resource.removesuffix(".shared")
    card = card.partition("-MIG-")[0].removesuffix("-SHARED")
    product = node.label(f"{prefix}.product") or f"{card}-MIG-{prefix.removeprefix(_MIG)}"
    info = gpu_from_product(product, vendor="nvidia")
    slices = Cards(product.lstrip("-"), info, node.number(f"{prefix}.count"))
    return _devices([slices], node.total(resource), node.number(f"{prefix}.replicas"))


def _amd_partitions(cards: Cards, mode: str, total: int) -> Cards:
    """Like a MIG slice, a partition is a model of its own, with its share of the memory."""
    gib = count_in(cards.info.memory_size.removesuffix("Gi")) * cards.number // total
    info = GPUInfo(
        vendor=cards.info.vendor,
        vendor_id=cards.info.vendor_id,
        name=f"{cards.info.name}-{mode}",
        memory_size=f"{gib}Gi" if gib and cards.number < total else "",
    )
    return Cards(cards.product, info)


def _devices(kinds: list[Cards], total: int, replicas: int) -> list[Device]:
    """One device for each card, where `total` may count several shares of each."""
    labelled = sum(cards.number for cards in kinds)
    if labelled == total:
        slots = 1
    elif replicas:
        slots = replicas
    else:
        slots = total // labelled if labelled and not total % labelled else 1
    counts = [-(-total // slots)] if len(kinds) == 1 else [max(c.number, 1) for c in kinds]
    devices = [
        Device(product=cards.product, info=cards.info, slots=min(slots, 2**31))
        for cards, count in zip(kinds, counts, strict=True)
        # One past the limit is enough for the caller to see that there are too many.
        for _ in range(min(count, limits.DEVICES_PER_NODE + 1))
    ]
    for device in devices:
        device.info.vendor = device.info.vendor or "unknown"
    return devices


def _complete(device: Device, on_host: Device) -> None:
    device.id, device.unhealthy = on_host.id, on_host.unhealthy
    info = device.info
    if info.name == on_host.info.name:
        info.modelid = info.modelid or on_host.info.modelid
        info.interface = info.interface or on_host.info.interface
        info.memory_size = info.memory_size or on_host.info.memory_size
