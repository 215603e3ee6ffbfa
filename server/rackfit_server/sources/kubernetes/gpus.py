"""A node's GPUs: how many its resources count, and which cards stand behind each resource."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache

from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPUInfo
from rackfit_proto.rackfit.v1.cluster_pb2 import Device
from rackfit_server import limits
from rackfit_server.sources.gpu_models import gpu_from_product
from rackfit_server.sources.kubernetes import hami
from rackfit_server.sources.kubernetes.facts import NodeFacts
from rackfit_server.sources.kubernetes.gpu_labels import (
    Cards,
    akash_cards,
    amd_cards,
    product_cards,
)
from rackfit_server.sources.kubernetes.pods import Resource
from rackfit_server.sources.kubernetes.settings import KubernetesSettings

_VENDORS = {
    "nvidia.com": "nvidia",
    "alibabacloud.com": "nvidia",
    "amd.com": "amd",
    "gpu.intel.com": "intel",
}
_WHOLE, _SHARED, _MIG = "nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-"


@dataclass
class _Group:
    """The devices behind one extended resource."""

    resource: str
    capacity: int
    allocatable: int
    devices: list[Device] = field(default_factory=list)
    hami_cards: Sequence[hami.Card] = ()

    @property
    def interchangeable(self) -> bool:
        """Then counts alone say how many devices are busy or broken, and it is no matter which."""
        return all(not device.id and device == self.devices[0] for device in self.devices)


class NodeGpus:
    """Worked out when a node changes. Only `devices` depends on its pods."""

    def __init__(
        self, node: NodeFacts, settings: KubernetesSettings, seen: Sequence[Device] = ()
    ) -> None:
        """`seen` is what an agent found on the host."""
        self.problems: list[str] = []
        self.resources = sorted(
            name for name in node.capacity if _matches(name, settings.gpu_resources)
        )
        self._groups = [
            _Group(name, max(node.capacity[name], node.allocatable[name]), node.allocatable[name])
            for name in self.resources
            if node.capacity[name] or node.allocatable[name]
        ]
        for group in self._groups:
            if not (group.resource == _WHOLE and self._read_hami(group, node)):
                _read_labels(group, node, settings, seen)
        self._settle_unknown_cards()
        self.unlabelled = not (seen or node.label(*settings.gpu_model_labels) or amd_cards(node))
        """Whether Akash's labels alone could name the cards."""
        self.capacity = sum(group.capacity for group in self._groups)
        self.allocatable = sum(group.allocatable for group in self._groups)
        self.info = [device.info for group in self._groups for device in group.devices]

    def devices(self, used: Counter[Resource]) -> list[Device]:
        devices = []
        for group in self._groups:
            copies = [Device.FromString(device.SerializeToString()) for device in group.devices]
            if group.hami_cards:
                _mark_shares(copies, group.hami_cards, used)
            elif copies and group.interchangeable:
                # A node's lone time-sliced resource does not say which cards its shares are on.
                known = copies[0].slots == 1 or len(self._groups) > 1
                _mark_counts(copies, group.allocatable, used[group.resource] if known else 0)
            devices += copies
        return devices

    def _read_hami(self, group: _Group, node: NodeFacts) -> bool:
        try:
            cards = hami.read_cards(node.hami_cards)
        except ValueError:
            self.problems.append(f"{hami.NODE_ANNOTATION} cannot be read, and is ignored")
            return False
        for card in cards:
            info = gpu_from_product(card.type, vendor="nvidia", memory_mib=card.devmem)
            info.name = info.name or "unknown"
            device = Device(id=card.id, product=card.type.removeprefix("NVIDIA-"), info=info)
            device.slots, device.unhealthy = max(card.count, 1), not card.health
            group.devices.append(device)
        if cards:
            group.hami_cards = cards
            healthy = sum(device.slots for device in group.devices if not device.unhealthy)
            group.allocatable = min(group.allocatable, healthy)
        return bool(cards)

    def _settle_unknown_cards(self) -> None:
        """List all cards or none, so that an unknown card never passes for a known one."""
        unknown = [group for group in self._groups if not group.devices]
        if not unknown:
            return
        self.problems.append("no label names the model of some GPUs; see gpu_model_labels")
        if len(unknown) < len(self._groups):
            for group in unknown:
                info = GPUInfo(vendor=_vendor(group.resource) or "unknown", name="unknown")
                group.devices = _devices([Cards("", info)], group.capacity, 0)


@lru_cache(maxsize=4096)
def _matches(resource: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(resource, pattern) for pattern in patterns)


def _vendor(resource: str) -> str:
    return _VENDORS.get(resource.partition("/")[0], "")


def _read_labels(
    group: _Group, node: NodeFacts, settings: KubernetesSettings, seen: Sequence[Device]
) -> None:
    vendor = _vendor(group.resource)
    seen = [device for device in seen if vendor in ("", device.info.vendor) and device.info.name]
    named = product_cards(node, settings.gpu_model_labels, vendor)
    if not named and vendor == "amd":
        named = amd_cards(node)
    akash = [cards for cards in akash_cards(node, vendor) if "-mig-" not in cards.info.name]
    found = _tally(seen)
    # One product label cannot describe a node of several models; an agent and Akash's labels can.
    several = found if len(found) > 1 else akash if not found and len(akash) > 1 else []
    kinds = several or named or found or akash

    if group.resource.startswith(_MIG):
        profile = group.resource.removeprefix(_MIG).removesuffix(".shared")
        card = kinds[0].product.partition("-MIG-")[0].removesuffix("-SHARED") if kinds else ""
        product = node.label(f"{_MIG}{profile}.product") or f"{card}-MIG-{profile}".lstrip("-")
        count = node.number(f"{_MIG}{profile}.count")
        kinds = [Cards(product, gpu_from_product(product, vendor="nvidia"), count)]
        replicas = node.number(f"{_MIG}{profile}.replicas")
    elif group.resource == _WHOLE and node.capacity.get(_SHARED):
        kinds, replicas = [kinds[0]._replace(number=0)] if len(kinds) == 1 else kinds, 1
    else:
        replicas = (
            node.number("nvidia.com/gpu.replicas")
            or node.number("cloud.google.com/gke-max-shared-clients-per-gpu")
            if vendor == "nvidia"
            else 0
        )
    for cards in kinds:
        cards.info.vendor = cards.info.vendor or "unknown"
    group.devices = _devices(kinds, group.capacity, replicas)

    whole_cards = not any("-mig-" in device.info.name for device in group.devices)
    if whole_cards and len(seen) == len(group.devices):
        for device, on_host in zip(group.devices, _in_kinds(seen), strict=True):
            device.id, device.unhealthy = on_host.id, on_host.unhealthy
            device.info.modelid = device.info.modelid or on_host.info.modelid
            if device.info.name == on_host.info.name:
                device.info.interface = device.info.interface or on_host.info.interface
                device.info.memory_size = device.info.memory_size or on_host.info.memory_size


def _in_kinds(devices: Sequence[Device]) -> list[Device]:
    return sorted(devices, key=lambda device: device.info.SerializeToString())


def _tally(devices: Sequence[Device]) -> list[Cards]:
    products = {device.info.SerializeToString(): device.product for device in devices}
    counts = Counter(device.info.SerializeToString() for device in _in_kinds(devices))
    return [Cards(products[info], GPUInfo.FromString(info), n) for info, n in counts.items()]


def _devices(kinds: list[Cards], capacity: int, replicas: int) -> list[Device]:
    """One device for each card, where `capacity` may count several shares of each."""
    labelled = sum(cards.number for cards in kinds)
    if labelled == capacity:
        slots = 1
    elif replicas:
        slots = replicas
    else:
        slots = capacity // labelled if labelled and not capacity % labelled else 1
    counts = [-(-capacity // slots)] if len(kinds) == 1 else [max(c.number, 1) for c in kinds]
    if sum(counts) > limits.DEVICES_PER_NODE or len(kinds) > limits.GPU_KINDS_PER_NODE:
        return []
    return [
        Device(product=cards.product, info=cards.info, slots=min(slots, 2**31))
        for cards, count in zip(kinds, counts, strict=True)
        for _ in range(count)
    ]


def _mark_counts(devices: list[Device], allocatable: int, used: int) -> None:
    for index, device in enumerate(devices):
        before = index * device.slots
        device.unhealthy = before >= allocatable
        device.used_slots = min(max(used - before, 0), device.slots)


def _mark_shares(
    devices: list[Device], cards: Sequence[hami.Card], used: Counter[Resource]
) -> None:
    for device, card in zip(devices, cards, strict=True):
        slots, devmem, devcore = (
            used[hami.Share(card.id, measure)] for measure in ("slots", "devmem", "devcore")
        )
        full = 0 < card.devmem <= devmem or 0 < card.devcore <= devcore
        device.used_slots = device.slots if full else min(slots, device.slots)
