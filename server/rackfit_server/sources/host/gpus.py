"""A machine's GPUs: those on its PCI bus, and what NVIDIA's driver knows better."""

import re
from pathlib import Path
from typing import NamedTuple

from rackfit_proto.rackfit.v1.cluster_pb2 import Device
from rackfit_server.sources.host.nvml import ask_driver
from rackfit_server.sources.host.pci import cards_on_the_bus, tells_its_memory
from rackfit_server.sources.host.users import maybe_in_use

_DISPLAY_ONLY = re.compile(r"\b(DGX Display|NVS)\b")


class Gpus(NamedTuple):
    devices: list[Device]
    notes: list[str]
    """What could not be seen."""


def find_gpus(root: Path) -> Gpus:
    """Each card or MIG slice, in order of PCI address."""
    driver, on_bus = ask_driver(), cards_on_the_bus(root)
    # A sandbox may hide the addresses, so the UUIDs are matched too.
    known = {card.address for card in driver.cards} | {card.uuid for card in driver.cards}
    unread = {
        address: device
        for address, device in on_bus.items()
        if not known & {address, device.id} and not _DISPLAY_ONLY.search(device.product)
    }
    offered = {at: card for at, card in unread.items() if not (card.used_slots or card.unhealthy)}
    # Where NVML is installed, a card that it does not show is out of reach, or someone else's.
    nvidias = [at for at, card in offered.items() if card.info.vendor == "nvidia"]
    withheld = [offered.pop(at) for at in nvidias if driver.installed]
    for card in withheld:
        if driver.lost >= len(withheld):
            card.unhealthy = True
        else:
            card.used_slots = 1

    notes = []
    if driver.installed and driver.error:
        notes.append(f"NVML failed ({driver.error}). Cards that it cannot read are not offered.")
    elif withheld:
        notes.append("NVIDIA cards that NVML does not show here are counted as in use.")
    if unmeasured := {at: card for at, card in offered.items() if not tells_its_memory(root, at)}:
        notes.append("Use of some GPUs is seen only through the files that programs hold open.")
        for address in maybe_in_use(root, unmeasured):
            unmeasured[address].used_slots = 1

    found = [(card.address, device) for card in driver.cards for device in card.devices]
    found = sorted([*found, *unread.items()], key=lambda pair: pair[0])
    return Gpus([device for _, device in found if not _DISPLAY_ONLY.search(device.product)], notes)
