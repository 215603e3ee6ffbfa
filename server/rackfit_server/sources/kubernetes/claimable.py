"""Writing a node's slices into its detail. A card that a device plugin counts too is one card."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from rackfit_common import limits
from rackfit_common.free.amounts import usage
from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPU, ResourcePair
from rackfit_proto.rackfit.v1.cluster_pb2 import Device, NodeDetail
from rackfit_server.hardware.gpu_models import gpu_from_product
from rackfit_server.kubernetes.amounts import amount
from rackfit_server.kubernetes.devices import Description
from rackfit_server.model.claimable import BY_CLAIM
from rackfit_server.sources.kubernetes.slices import NodeStock

_GPU_DRIVER = re.compile(r"gpu\.([a-z0-9-]+)\.[a-z.]+")
_CARD_TYPES = ("", "gpu", "amdgpu", "mig")
_UUIDS = ("GPU-", "MIG-")
_ROOM_FOR_PODS = limits.PART_BYTES // 4
_MIB = 2**20


class SliceCard(NamedTuple):
    claimable_id: str
    device: Device
    """With its id, its model, and whether it is in use or tainted."""


def is_gpu_driver(driver: str) -> bool:
    return bool(_GPU_DRIVER.fullmatch(driver))


def cards_of(stock: NodeStock) -> list[SliceCard]:
    """Slices of a card that are made on demand overlap it, and so are no cards of their own."""
    in_use = [each.description for each in stock.devices if each.listed.in_use]
    # A card may be listed again for passthrough, under the same UUID.
    taken = {each.text(key) for each in in_use for key in ("uuid", "parentUUID")} - {""}
    cards: dict[str, SliceCard] = {}
    for each in stock.devices:
        about, driver = each.description, _GPU_DRIVER.fullmatch(each.description.driver)
        sort, uuid = about.text("type"), about.text("uuid")
        if driver and sort in _CARD_TYPES and not (sort == "mig" and each.consumes):
            device = _model(about, driver[1])
            device.id = uuid if uuid and uuid not in cards else each.listed.id
            starved = any(n > stock.counters.get(name, 0) for name, n in each.consumes.items())
            device.used_slots = int(each.listed.in_use or starved or device.id in taken)
            device.unhealthy = bool(about.taints)
            cards[device.id] = SliceCard(each.listed.id, device)
    return list(cards.values())


def write_stock(
    gpu: GPU, detail: NodeDetail, stock: NodeStock, cards: Sequence[SliceCard], lists_own: bool
) -> None:
    """`lists_own` says whether cards that only claims can have are counted as the node's GPUs."""
    if usage(gpu.quantity).allocatable and not detail.devices:
        # The plugin's cards are only counted, so none can be paired.
        _add(gpu.quantity, allocated=sum(card.device.used_slots for card in cards))
        cards = []
    card_ids = _pair(gpu, detail, cards)
    own = [card for card in cards if card.claimable_id not in card_ids]
    listed = [*detail.devices, *(card.device for card in own)]
    kinds = {device.info.SerializeToString() for device in listed}
    few = len(listed) <= limits.DEVICES_PER_NODE and len(kinds) <= limits.GPU_KINDS_PER_NODE
    for claimable_id, device in own if lists_own and few else ():
        detail.devices.append(device)
        detail.devices[-1].resource_name, card_ids[claimable_id] = BY_CLAIM, device.id
        gpu.info.append(device.info)
        offers = int(not device.unhealthy)
        _add(gpu.quantity, 1, offers, offers * device.used_slots)
    for each in stock.devices:
        detail.claimable.append(each.listed)
        detail.claimable[-1].card_id = card_ids.get(each.listed.id, "")
    detail.counters.update({name: max(math.floor(n), 0) for name, n in stock.counters.items()})
    detail.claims_unknown = stock.doubt
    too_many = len(detail.claimable) > limits.DEVICES_PER_NODE
    if too_many or detail.ByteSize() > limits.PART_BYTES - _ROOM_FOR_PODS:
        del detail.claimable[:]
        detail.counters.clear()
        detail.claims_unknown = "its slices are too large to list"


def _model(about: Description, vendor: str) -> Device:
    product = about.text("productName", "model")
    if about.text("type") == "mig":
        product = f"{product} MIG {about.text('profile')}"
    memory = about.capacity.get("memory") or about.capacity.get(f"{about.driver}/memory")
    mib = int(amount("memory", memory.value) // _MIB) if memory else 0
    info = gpu_from_product(product, vendor=vendor, memory_mib=mib)
    info.name = info.name or "unknown"
    return Device(product=product, info=info, slots=1)


def _pair(gpu: GPU, detail: NodeDetail, cards: Sequence[SliceCard]) -> dict[str, str]:
    """Find the plugin's device for each card, and charge it with claims. Gives their ids."""
    plugins = list(detail.devices)
    by_id = {device.id: device for device in plugins}
    pairs = [(card, by_id[card.device.id]) for card in cards if card.device.id in by_id]
    known = {card.device.id for card in cards}
    rest = [device for device in plugins if device.id not in known]
    waiting = [card for card in cards if card.device.id not in by_id]
    if waiting and len({d.resource_name for d in plugins}) == 1 and plugins[0].slots == 1:
        # Which nameless cards are marked busy is arbitrary, and they are about to get names.
        for device in rest:
            device.used_slots *= bool(device.id)
    # A claimed card is not one that the plugin has handed out.
    rest.sort(key=lambda device: device.unhealthy or device.used_slots)
    waiting.sort(key=lambda card: not card.device.used_slots)
    for exactly in (True, False):
        for card in list(waiting):
            places = (n for n, device in enumerate(rest) if _may_be(card.device, device, exactly))
            if (place := next(places, None)) is not None:
                pairs.append((card, rest.pop(place)))
                waiting.remove(card)
    for card, device in pairs:
        device.id = device.id or card.device.id
        if card.device.used_slots and not device.unhealthy:
            more, device.used_slots = device.slots - device.used_slots, device.slots
            _add(gpu.quantity, allocated=more)
            _add(detail.resources[device.resource_name], allocated=more)
    return {card.claimable_id: device.id for card, device in pairs}


def _may_be(card: Device, device: Device, exactly: bool) -> bool:
    one, other = card.info, device.info
    if card.id.startswith(_UUIDS) and device.id.startswith(_UUIDS):
        return False
    if exactly:
        return (one.vendor, one.name) == (other.vendor, other.name)
    return other.vendor in (one.vendor, "unknown") and "mig-" not in one.name + other.name


def _add(pair: ResourcePair, capacity: int = 0, allocatable: int = 0, allocated: int = 0) -> None:
    parts = (pair.capacity, capacity), (pair.allocatable, allocatable), (pair.allocated, allocated)
    for quantity, more in parts:
        quantity.string = str(min(int(quantity.string or 0) + more, MAX_AMOUNT))
