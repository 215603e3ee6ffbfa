"""The size of a Ceph pool, from Rook's objects. It estimates what `ceph df` calls MAX AVAIL."""

from collections.abc import Iterator
from fractions import Fraction

from rackfit_server.kubernetes.amounts import amount
from rackfit_server.kubernetes.objects import CephBlockPool, CephCluster, CephFilesystem
from rackfit_server.kubernetes.objects.ceph import PoolSpec
from rackfit_server.sources.kubernetes.digests import Digests

PROVISIONER_SUFFIX = ".csi.ceph.com"
_USUAL_FULL_RATIO = 0.95


def pool_sizes(kept: Digests) -> dict[tuple[str, str], int | None]:
    """A StorageClass names its cluster by the namespace that Rook keeps it in."""
    clusters = {each.metadata.namespace: each for each in kept.all_facts(CephCluster).values()}
    return {name: _size(clusters.get(name[0]), pool) for name, pool in _pools(kept)}


def _size(cluster: CephCluster | None, pool: PoolSpec) -> int | None:
    if not (cluster and cluster.status.ceph.capacity.bytes_total > 0):
        return None
    # Rook does not say how the space divides between kinds of disk.
    disks = {each.name for each in cluster.status.storage.device_classes}
    if not (efficiency := _efficiency(pool)) or (pool.device_class and disks - {pool.device_class}):
        return None
    size, quotas = int(_raw_free(cluster) * efficiency), pool.quotas
    quota = amount("maxSize", quotas.max_size) // 1 if quotas.max_size else quotas.max_bytes
    return min(size, quota) if quota > 0 else size


def _pools(kept: Digests) -> Iterator[tuple[tuple[str, str], PoolSpec]]:
    """By their namespaces, and their names in Ceph."""
    for block in kept.all_facts(CephBlockPool).values():
        yield (block.metadata.namespace, block.spec.name or block.metadata.name), block.spec
    for system in kept.all_facts(CephFilesystem).values():
        prefix = "" if system.spec.preserve_pool_names else f"{system.metadata.name}-"
        for number, pool in enumerate(system.spec.data_pools):
            name = prefix + pool.name if pool.name else f"{system.metadata.name}-data{number}"
            yield (system.metadata.namespace, name), pool


def _raw_free(cluster: CephCluster) -> int:
    """What can still be written to its disks before Ceph stops writes."""
    raw, ratio = cluster.status.ceph.capacity, cluster.spec.storage.full_ratio
    full = Fraction(str(ratio if ratio and 0 < ratio <= 1 else _USUAL_FULL_RATIO))
    return max(int(raw.bytes_available - (1 - full) * raw.bytes_total), 0)


def _efficiency(pool: PoolSpec) -> Fraction:
    """Bytes stored for each raw byte. 0 if the pool does not say."""
    if pool.replicated.size:
        return Fraction(1, pool.replicated.size)
    coded = pool.erasure_coded
    return Fraction(coded.data_chunks, coded.data_chunks + coded.coding_chunks or 1)
