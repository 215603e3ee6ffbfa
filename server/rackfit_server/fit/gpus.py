"""What a node's GPUs are certain to offer, SKU by SKU."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from rackfit._amounts import UNLIMITED, Usage
from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPUInfo
from rackfit_proto.rackfit.v1.cluster_pb2 import Device
from rackfit_server.fit.filters import Filter
from rackfit_server.hardware.skus import UNKNOWN, Sku, sku_of


class Card(NamedTuple):
    sku: Sku
    id: str = ""
    product: str = ""
    slots: int = 1
    used: int = 0
    healthy: bool = True


class HeldGpus(NamedTuple):
    """GPUs that a reservation holds. It may name fewer devices than it holds."""

    sku: Sku
    gpus: int
    device_ids: tuple[str, ...]


class Offer(NamedTuple):
    sku: Sku
    free: int
    per_replica: int
    """The most that one replica can have: shares of one card are not several GPUs."""
    installed: int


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

    def open_cards(self, sku: Sku, devices: Filter | None) -> tuple[dict[int, int], int]:
        """The open slots of each allowed card, by index, and how many could be taken unseen."""
        slots = {index: _open(card) for index, card in enumerate(self.cards) if card.sku == sku}
        index_of = {self.cards[index].id: index for index in slots}
        unseen = self.unnamed_use()
        for held in self.held:
            if held.sku == sku:
                unseen += held.gpus
                for device_id in held.device_ids:
                    index = index_of.get(device_id, -1)
                    if slots.get(index):
                        slots[index] -= 1
                        unseen -= 1
        allowed = {i: free for i, free in slots.items() if _allowed(self.cards[i], devices)}
        return allowed, unseen


def read_gpus(listed: Sequence[GPUInfo], devices: Sequence[Device], count: Usage) -> Gpus:
    if devices:
        cards = tuple(
            Card(_sku(d.info), d.id, d.product, d.slots or 1, d.used_slots, not d.unhealthy)
            for d in devices
        )
        return Gpus(cards, count, named=True)
    return Gpus(_listed_cards(tuple(map(GPUInfo.SerializeToString, listed))), count, named=False)


@lru_cache(maxsize=4096)
def offers(gpus: Gpus, devices: Filter | None) -> tuple[Offer, ...]:
    skus = gpus.skus()
    if len(skus) == 1 and not gpus.named:
        return (_sole_offer(gpus, skus[0], devices),)
    found = []
    for sku in skus:
        slots, unseen = gpus.open_cards(sku, devices)
        free = max(0, sum(slots.values()) - unseen)
        installed = sum(gpus.cards[index].slots for index in slots)
        found.append(Offer(sku, free, sum(map(bool, slots.values())), installed))
    return tuple(found)


def pick_devices(
    gpus: Gpus, sku: Sku, devices: Filter | None, replicas: int, each: int, picked: Counter[int]
) -> list[str]:
    """Ids for some replicas, or none if it is not known which cards are free. Updates `picked`."""
    slots, unseen = gpus.open_cards(sku, devices)
    if unseen or not all(gpus.cards[index].id for index in slots):
        return []
    ids = []
    for _ in range(replicas):
        emptiest = sorted(slots, key=lambda index: picked[index] - slots[index])[:each]
        if any(picked[index] >= slots[index] for index in emptiest):
            return []
        picked.update(emptiest)
        ids += [gpus.cards[index].id for index in sorted(emptiest)]
    return ids


def _sole_offer(gpus: Gpus, sku: Sku, devices: Filter | None) -> Offer:
    """With one SKU the node's count is the limit, above or below the number of cards."""
    if not _allowed(Card(sku), devices):
        return Offer(sku, 0, 0, 0)
    free = gpus.counted.free
    if free != UNLIMITED:
        free = max(0, free - sum(held.gpus for held in gpus.held))
    listed = len(gpus.cards)
    return Offer(sku, free, listed or UNLIMITED, max(listed, gpus.counted.allocatable or 0))


@lru_cache(maxsize=1024)
def _listed_cards(encoded: Iterable[bytes]) -> tuple[Card, ...]:
    return tuple(Card(_sku(GPUInfo.FromString(info))) for info in encoded)


def _sku(info: GPUInfo) -> Sku:
    return sku_of(info.vendor, info.name, info.memory_size, info.interface)


def _open(card: Card) -> int:
    return max(0, card.slots - card.used) if card.healthy else 0


def _allowed(card: Card, devices: Filter | None) -> bool:
    return devices is None or devices.allows(card.id, card.product, card.sku)
