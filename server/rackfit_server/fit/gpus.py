"""What a node's GPUs are certain to offer, SKU by SKU."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from rackfit._amounts import UNLIMITED, Usage
from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPUInfo
from rackfit_proto.rackfit.v1.cluster_pb2 import Device
from rackfit_server.fit.filters import Filter
from rackfit_server.fit.kernel.layout import SKIPS
from rackfit_server.hardware.skus import UNKNOWN, Sku, sku_of


class Card(NamedTuple):
    sku: Sku
    id: str = ""
    product: str = ""
    slots: int = 1
    used: int = 0
    healthy: bool = True


class HeldGpus(NamedTuple):
    """GPUs that a reservation holds. Its ids may include those that pods have taken over."""

    sku: Sku
    gpus: int
    device_ids: tuple[str, ...]


class Offer(NamedTuple):
    sku: Sku
    free: int
    per_replica: int
    """The most that one replica can have: shares of one card are not several GPUs."""
    installed: int
    beyond: Sequence[int] = ()
    """Where cards are shared, the slots open on all but the emptiest 1, 2, 3 and so on."""


class Gpus(NamedTuple):
    cards: tuple[Card, ...]
    counted: Usage
    named: bool
    """Whether the source tells the cards apart, with their health and use."""
    held: tuple[HeldGpus, ...] = ()

    def skus(self) -> tuple[Sku, ...]:
        if not self.cards:
            return (UNKNOWN,) if self.counted.allocatable else ()
        return tuple(dict.fromkeys(card.sku for card in self.cards))

    def unnamed_use(self) -> int:
        """Slots in use that could be on any card."""
        free = sum(_open(card) for card in self.cards)
        unnamed = (
            self.counted.allocated - sum(card.used for card in self.cards) if self.named else 0
        )
        return max(0, free - self.counted.free, unnamed)

    def held_of(self, sku: Sku) -> list[HeldGpus]:
        """A hold on a SKU that the node no longer lists could be on any of its cards."""
        skus = self.skus() if self.held else ()
        return [held for held in self.held if held.sku == sku or held.sku not in skus]

    def open_cards(self, sku: Sku, devices: Filter | None) -> tuple[dict[int, int], int]:
        """The open slots of each allowed card, by index, and how many could be taken unseen."""
        slots = {index: _open(card) for index, card in enumerate(self.cards) if card.sku == sku}
        index_of = {self.cards[index].id: index for index in slots}
        unseen = self.unnamed_use()
        for held in self.held_of(sku):
            left = held.gpus
            for device_id in reversed(held.device_ids):
                if left and slots.get(index := index_of.get(device_id, -1)):
                    slots[index] -= 1
                    left -= 1
            unseen += left
        allowed = {i: free for i, free in slots.items() if _allowed(self.cards[i], devices)}
        return allowed, unseen


def read_gpus(listed: Sequence[GPUInfo], devices: Sequence[Device], count: Usage) -> Gpus:
    if not devices:
        cards = listed_cards(tuple(map(GPUInfo.SerializeToString, listed)))
        return Gpus(cards, count, named=False)
    skus, usual_slots = [_sku(device.info) for device in devices], 1
    if len(set(skus)) == 1 and not any(device.slots for device in devices):
        # Time-sliced cards: the node counts more GPUs than it has.
        usual_slots = max(-(-(count.allocatable or 0) // len(devices)), 1)
    cards = tuple(
        Card(sku, d.id, d.product, d.slots or usual_slots, d.used_slots, not d.unhealthy)
        for sku, d in zip(skus, devices, strict=True)
    )
    return Gpus(cards, count, named=True)


def offers(gpus: Gpus, skus: Sequence[Sku], devices: Filter | None) -> list[Offer]:
    if len(skus) == 1 and not gpus.named:
        return [_sole_offer(gpus, skus[0], devices)]
    found = []
    for sku in skus:
        slots, unseen = gpus.open_cards(sku, devices)
        open_slots = sorted(filter(None, slots.values()), reverse=True)
        free = min(max(0, sum(open_slots) - unseen), UNLIMITED - 1)
        installed = min(sum(gpus.cards[index].slots for index in slots), UNLIMITED)
        beyond: list[int] = []
        if open_slots and open_slots[0] > 1:
            beyond = [min(sum(open_slots[skip + 1 :]), free) for skip in range(SKIPS)]
        found.append(Offer(sku, free, len(open_slots), installed, beyond))
    return found


def pick_devices(
    gpus: Gpus, sku: Sku, devices: Filter | None, replicas: int, each: int, picked: Counter[int]
) -> list[str]:
    """Ids for some replicas, or none if it is not known which cards are free. Updates `picked`."""
    slots, unseen = gpus.open_cards(sku, devices)
    if unseen or not all(gpus.cards[index].id for index in slots):
        return []
    emptiest = sorted((picked[index] - free, index) for index, free in slots.items())
    ids = []
    for _ in range(replicas):
        taken = [heapq.heappop(emptiest) for _ in range(each)]
        if taken[-1][0] >= 0:
            return []
        for lack, index in taken:
            heapq.heappush(emptiest, (lack + 1, index))
            picked[index] += 1
            ids.append(gpus.cards[index].id)
    return ids


def _sole_offer(gpus: Gpus, sku: Sku, devices: Filter | None) -> Offer:
    """With one SKU the node's count is the limit, above or below the number of cards."""
    if devices and not devices.allows("", "", sku):
        return Offer(sku, 0, 0, 0)
    free = gpus.counted.free
    if gpus.held and free != UNLIMITED:
        free = max(0, free - sum(held.gpus for held in gpus.held))
    listed = len(gpus.cards)
    return Offer(sku, free, listed or UNLIMITED, max(listed, gpus.counted.allocatable or 0))


@lru_cache(maxsize=1024)
def listed_cards(encoded: Iterable[bytes]) -> tuple[Card, ...]:
    return tuple(Card(_sku(GPUInfo.FromString(info))) for info in encoded)


def _sku(info: GPUInfo) -> Sku:
    return sku_of(info.vendor, info.name, info.memory_size, info.interface)


def _open(card: Card) -> int:
    return max(0, card.slots - card.used) if card.healthy else 0


def _allowed(card: Card, devices: Filter | None) -> bool:
    return devices is None or devices.allows(card.id, card.product, card.sku)
