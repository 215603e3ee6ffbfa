"""Which cards programs may be using, where no driver gives a card's memory.

Each open file of a device counts in its module's references, which anyone can read, even from a
container. Only the open files of visible processes say which card. So a reference that none of
those explains could be to any of the module's cards.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rackfit_proto.rackfit.v1.cluster_pb2 import Device
from rackfit_server.sources.host.kernel_files import labelled, number, read
from rackfit_server.sources.host.pci import DEVICES, driver_of, nvidia_information

_CUDA = "/dev/nvidia-uvm"
# These keep idle cards open. The kernel cuts a name at 15 characters.
_CARETAKERS = ("nvidia-persiste", "nv-fabricmanage", "nv-hostengine", "nvidia-powerd", "nvidia-smi")
# A card's sound controller takes a reference, and so may the console.
_OF_THE_KERNEL = ("consumer:pci:*", "graphics/fb0")


class _Open(NamedTuple):
    """Processes that inherit a file give equal ones, as it is only one reference."""

    device: str
    """Its path, or for a file of /dev/dri its card's PCI address."""
    identity: str
    is_use: bool


def maybe_in_use(root: Path, cards: Mapping[str, Device]) -> Iterator[str]:
    """The PCI addresses of those of the cards that may be."""
    files = set(_open_files(root))
    used = {each.device for each in files if each.is_use}
    for address, card in cards.items():
        if card.info.vendor == "nvidia" and driver_of(root / DEVICES / address) != "nouveau":
            busy = _may_run_cuda(root, address, files, used)
        else:
            busy = _may_have_unseen_clients(root, address, files)
        if busy or address in used:
            yield address


def _may_run_cuda(root: Path, address: str, files: set[_Open], used: set[str]) -> bool:
    if _references(root, "nvidia_uvm") > sum(each.device == _CUDA for each in files):
        return True
    minor = nvidia_information(root, address).get("Device Minor")
    return f"/dev/nvidia{minor}" in used if minor else any("nvidia" in each for each in used)


def _may_have_unseen_clients(root: Path, address: str, files: set[_Open]) -> bool:
    folder = root / DEVICES / address
    if (driver := driver_of(folder)) and (root / "sys/module" / driver / "refcnt").exists():
        cards = {each.name: each for each in folder.parent.iterdir() if driver_of(each) == driver}
        unseen = _references(root, driver) - sum(each.device in cards for each in files)
        kernels = (card.glob(name) for card in cards.values() for name in _OF_THE_KERNEL)
        if not 0 < unseen <= sum(len(list(found)) for found in kernels):
            return unseen > 0
    # With no count to go by, a card that may sleep and does not is at work.
    power = folder / "power"
    return read(power / "runtime_status") == "active" and read(power / "control") != "on"


def _references(root: Path, module: str) -> int:
    """Less those of other modules."""
    folder = root / "sys/module" / module
    return number(folder / "refcnt") - len(list(folder.glob("holders/*")))


def _open_files(root: Path) -> Iterator[_Open]:
    for process in root.glob("proc/[0-9]*"):
        for descriptor, path in _descriptors(process):
            if path.startswith("/dev/nvidia"):
                yield _Open(path, descriptor, read(process / "comm") not in _CARETAKERS)
            elif path.startswith("/dev/dri/"):
                # Kernels before 5.19 say nothing of the client.
                client = labelled(read(process / "fdinfo" / descriptor))
                nodes = root.glob(f"{DEVICES}/*/drm/{Path(path).name}")
                card = client.get("drm-pdev") or next((n.parent.parent.name for n in nodes), "")
                yield _Open(card, client.get("drm-client-id", ""), True)


def _descriptors(process: Path) -> Iterator[tuple[str, str]]:
    """It may be another user's, or have ended. A Path for each would cost several times more."""
    with suppress(OSError), os.scandir(process / "fd") as entries:
        for entry in entries:
            with suppress(OSError):
                yield entry.name, os.readlink(entry.path)  # noqa: PTH115
