"""The RDMA ports that are up."""

from pathlib import Path
from typing import NamedTuple

from rackfit_server.sources.host.kernel_files import read

# InfiniBand comes first so that it wins a tie.
_FABRICS = {"InfiniBand": "infiniband", "Ethernet": "roce"}


class Rdma(NamedTuple):
    ports: int = 0
    fabric: str = ""
    prefixes: str = ""


def find_rdma(root: Path) -> Rdma:
    """The largest group of active ports on one link layer.

    GPU servers often have one more adapter, for storage or management, on another fabric.
    """
    adapters: dict[str, list[str]] = {layer: [] for layer in _FABRICS}
    for port in root.glob("sys/class/infiniband/*/ports/*"):
        layer = read(port / "link_layer")
        if layer in adapters and read(port / "state").endswith(": ACTIVE"):
            adapters[layer].append(port.parent.parent.name)
    layer, names = max(adapters.items(), key=lambda group: len(group[1]))
    if not names:
        return Rdma()
    prefixes = {name.rstrip("0123456789").removesuffix("_") or name for name in names}
    return Rdma(len(names), _FABRICS[layer], ",".join(sorted(prefixes)))
