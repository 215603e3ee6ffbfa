"""The GPUs on the PCI bus."""

import re
from functools import lru_cache
from pathlib import Path

from rackfit_proto.rackfit.v1.cluster_pb2 import Device
from rackfit_server.hardware.gpu_catalog import VENDOR_IDS
from rackfit_server.hardware.gpu_models import gpu_from_pci, pci_product
from rackfit_server.sources.host.card_memory import MIB, idle_bytes, steadied
from rackfit_server.sources.host.kernel_files import labelled, number, read

DEVICES = "sys/bus/pci/devices"

# By vendor, which leaves out the display chips of servers and virtual machines. NVSwitches are
# NVIDIA's too, in class 0680. AMD's largest cards call themselves accelerators (1200).
_CLASSES = {
    VENDOR_IDS["nvidia"]: ("0300", "0302"),
    VENDOR_IDS["amd"]: ("0300", "0302", "0380", "1200"),
    VENDOR_IDS["intel"]: ("0300", "0302", "0380"),
}
_INTEL_BUILT_IN = "0000:00:02.0"
_AMD_BUILT_IN_MIB = 2048
# Graphics built into processors, which may be lent any amount of memory, and ATI's server chips.
_NOT_CARDS = {
    VENDOR_IDS["nvidia"]: "2e12",
    VENDOR_IDS["amd"]: "1114 13c0 1435 1506 150e 1586 15bf 15c8 15d8 15dd 15e7 1636 1638 163f 164c"
    " 164e 1681 1900 1901 1902 4752 515e",
}
_USED_MEMORY = "mem_info_vram_used"
"""Only AMD's driver gives it."""
_PCI_IDS = ("usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids")


def cards_on_the_bus(root: Path) -> dict[str, Device]:
    """Each card, by its PCI address."""
    folders = root.glob(f"{DEVICES}/*")
    return {folder.name: device for folder in folders if (device := _gpu(root, folder))}


def _gpu(root: Path, folder: Path) -> Device | None:
    vendor = _hex(folder / "vendor")
    if vendor not in _CLASSES or not _hex(folder / "class").startswith(_CLASSES[vendor]):
        return None
    memory = number(folder / "mem_info_vram_total")
    memory_mib = memory // MIB
    built_in = vendor == VENDOR_IDS["intel"] and folder.name == _INTEL_BUILT_IN
    # A virtual function is a share of a card that is listed too.
    if built_in or 0 < memory_mib <= _AMD_BUILT_IN_MIB or (folder / "physfn").exists():
        return None
    model = _hex(folder / "device")
    if model in _NOT_CARDS.get(vendor, "").split():
        return None
    driver = nvidia_information(root, folder.name)
    product = (
        driver.get("Model", "").replace("Unknown", "")
        or read(folder / "product_name")
        or pci_product(vendor, model)
        or _listed_product(root, vendor, model)
    )
    uuid = driver.get("GPU UUID", "")
    device = Device(
        # The driver prints question marks until it has started the card.
        id=uuid if uuid and "?" not in uuid else folder.name,
        product=product,
        info=gpu_from_pci(vendor, model, product=product, memory_mib=memory_mib),
        unhealthy=driver.get("GPU Excluded") == "Yes",
        # A card bound to vfio is set aside for a virtual machine.
        used_slots=int(driver_of(folder) == "vfio-pci"),
    )
    if (used := number(folder / _USED_MEMORY)) > idle_bytes(memory):
        device.used_slots, device.used_memory_bytes = 1, steadied(used, memory)
    return device


def tells_its_memory(root: Path, address: str) -> bool:
    return (root / DEVICES / address / _USED_MEMORY).exists()


def driver_of(folder: Path) -> str:
    link = folder / "driver"
    return link.readlink().name if link.is_symlink() else ""


def nvidia_information(root: Path, address: str) -> dict[str, str]:
    return labelled(read(root / "proc/driver/nvidia/gpus" / address / "information"))


def _hex(path: Path) -> str:
    return read(path).lower().removeprefix("0x")


@lru_cache(maxsize=64)
def _listed_product(root: Path, vendor: str, model: str) -> str:
    entry = re.compile(rf"^{vendor} .*\n(?:[\t#].*\n)*?\t{re.escape(model)} +(.*)", re.MULTILINE)
    matches = (entry.search(read(root / path)) for path in _PCI_IDS)
    return next((match[1] for match in matches if match), "")
