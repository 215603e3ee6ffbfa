"""The fields that are read of each Kubernetes object. Decoding skips all the others."""

# mypy: implicit-reexport

from rackfit_server.kubernetes.objects.ceph import CephBlockPool, CephCluster, CephFilesystem
from rackfit_server.kubernetes.objects.devices import (
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from rackfit_server.kubernetes.objects.evictions import PodDisruptionBudget
from rackfit_server.kubernetes.objects.jobs import ClusterTrainingRuntime, TrainingRuntime
from rackfit_server.kubernetes.objects.meta import Object
from rackfit_server.kubernetes.objects.nodes import Node
from rackfit_server.kubernetes.objects.pods import Pod
from rackfit_server.kubernetes.objects.policies import (
    LimitRange,
    Namespace,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
)
from rackfit_server.kubernetes.objects.storage import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from rackfit_server.kubernetes.objects.topology import HyperNode, KaiTopology, Topology

Kind = type[Object]
STORAGE_KINDS: tuple[Kind, ...] = (StorageClass, CSIStorageCapacity, PersistentVolume)
DEVICE_KINDS = ResourceSlice, DeviceClass, DeviceTaintRule, ResourceClaim, ResourceClaimTemplate
CONTEXT_KINDS: tuple[Kind, ...] = (
    *(Namespace, ResourceQuota, LimitRange, PriorityClass, RuntimeClass),
    PodDisruptionBudget,
    *STORAGE_KINDS,
    *(PersistentVolumeClaim, CSIDriver, CSINode),
    *(CephCluster, CephBlockPool, CephFilesystem),
    *(TrainingRuntime, ClusterTrainingRuntime),
    *(Topology, KaiTopology, HyperNode),
    *DEVICE_KINDS,
)
"""The kinds other than nodes and pods that bear on where a manifest's pods can go."""
KINDS: tuple[Kind, ...] = (Node, Pod, *CONTEXT_KINDS)
