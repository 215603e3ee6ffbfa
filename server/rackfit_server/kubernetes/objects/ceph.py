"""Rook's Ceph clusters and their pools."""

from rackfit_server.kubernetes.objects.meta import Count, Object, Part
from rackfit_server.kubernetes.objects.pods import Named


class RawCapacity(Part, frozen=True):
    bytes_total: int = 0
    bytes_available: int = 0


class CephHealth(Part, frozen=True):
    capacity: RawCapacity = RawCapacity()


class Disks(Part, frozen=True):
    device_classes: tuple[Named, ...] = ()


class CephStatus(Part, frozen=True):
    ceph: CephHealth = CephHealth()
    storage: Disks = Disks()


class DiskSettings(Part, frozen=True):
    full_ratio: float | None = None

    unread = ("nearFullRatio",)


class CephSpec(Part, frozen=True):
    storage: DiskSettings = DiskSettings()


class CephCluster(Object, frozen=True):
    path = "apis/ceph.rook.io/v1/cephclusters"
    namespaced = True
    spec: CephSpec = CephSpec()
    status: CephStatus = CephStatus()


class Replicated(Part, frozen=True):
    size: Count = 0


class ErasureCoded(Part, frozen=True):
    data_chunks: Count = 0
    coding_chunks: Count = 0


class PoolQuotas(Part, frozen=True):
    max_bytes: int = 0
    max_size: str = ""


class PoolSpec(Part, frozen=True):
    name: str = ""
    device_class: str = ""
    replicated: Replicated = Replicated()
    erasure_coded: ErasureCoded = ErasureCoded()
    quotas: PoolQuotas = PoolQuotas()


class CephBlockPool(Object, frozen=True):
    path = "apis/ceph.rook.io/v1/cephblockpools"
    namespaced = True
    spec: PoolSpec = PoolSpec()


class FilesystemSpec(Part, frozen=True):
    data_pools: tuple[PoolSpec, ...] = ()
    preserve_pool_names: bool = False


class CephFilesystem(Object, frozen=True):
    path = "apis/ceph.rook.io/v1/cephfilesystems"
    namespaced = True
    spec: FilesystemSpec = FilesystemSpec()
