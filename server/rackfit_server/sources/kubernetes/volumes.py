"""What storage objects say of space, and where it is."""

from typing import NamedTuple

from rackfit_server.kubernetes.amounts import amount
from rackfit_server.kubernetes.objects import (
    CephBlockPool,
    CephCluster,
    CephFilesystem,
    CSIDriver,
    CSIStorageCapacity,
    Object,
    PersistentVolume,
    StorageClass,
)
from rackfit_server.kubernetes.pruning import prune
from rackfit_server.kubernetes.selectors import EVERYWHERE, terms_of
from rackfit_server.kubernetes.storage import (
    allowed,
    capacity_of,
    class_of,
    is_available,
    largest_volume,
    reported_on,
)
from rackfit_server.sources.kubernetes.reach import Reach, reach_of

MANAGED = "akash.network"
"""The label of the nodes and storage classes that Akash may use."""


class Capacity(NamedTuple):
    """Free space that a CSI driver reports for some nodes."""

    storage_class: str
    reach: Reach
    free: int
    largest: int


class Volume(NamedTuple):
    storage_class: str
    reach: Reach
    size: int
    available: bool
    """Whether a new claim for a file system could be bound to it."""


class ClassFacts(NamedTuple):
    provisioner: str = ""
    reach: Reach = reach_of(EVERYWHERE)
    for_akash: bool = True
    ceph_pool: tuple[str, str] = ("", "")
    """Its cluster, and the pool that holds its data."""


_KeptWhole = CSIDriver | CephCluster | CephBlockPool | CephFilesystem
StorageFacts = Capacity | Volume | ClassFacts | _KeptWhole


def storage_facts(item: Object) -> StorageFacts | None:
    if isinstance(item, CSIStorageCapacity):
        reach, free = reach_of(reported_on(item)), amount("capacity", item.capacity) // 1
        return Capacity(item.storage_class_name, reach, free, largest_volume(item))
    if isinstance(item, PersistentVolume):
        return _volume(item)
    if isinstance(item, StorageClass):
        for_akash = item.metadata.labels.get(MANAGED, "").lower() in ("true", "t", "1")
        ceph = item.parameters
        pool = ceph.cluster_id, ceph.data_pool or ceph.pool
        return ClassFacts(item.provisioner, reach_of(allowed(item)), for_akash, pool)
    return prune(item) if isinstance(item, _KeptWhole) else None


def _volume(volume: PersistentVolume) -> Volume:
    spec = volume.spec
    required = spec.node_affinity.required if spec.node_affinity else None
    return Volume(
        class_of(volume) or "",
        reach_of(terms_of(required) if required else EVERYWHERE),
        capacity_of(volume),
        is_available(volume) and not spec.claim_ref and spec.volume_mode != "Block",
    )
