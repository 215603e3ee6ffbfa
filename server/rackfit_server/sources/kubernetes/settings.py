"""What an operator can tell the Kubernetes source. docs/kubernetes.md describes each setting."""

import re
from pathlib import Path

import msgspec

from rackfit_common.errors import InvalidRequestError, faults_at
from rackfit_common.quantities import parse_size
from rackfit_server.hardware.rdma import FABRICS, fabric_named
from rackfit_server.sources.kubernetes.operator_config import OperatorConfig, check_patterns


class KubernetesSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    kubeconfig: Path | None = None
    """Unset: $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    context: str | None = None
    watch_seconds: int = 10
    """Each watch is renewed this often. A dead connection is noticed within 1.5 times this."""
    exclude_nodes: tuple[str, ...] = ()
    """Regular expressions, searched for in node names."""
    assume_empty: bool = False
    """The nodes run no pods but those in the dump, even if it has none."""
    write_labels: bool = False
    """Keep the node labels that Akash workloads select on."""
    akash_operator: bool = False
    """As Akash's operator: charge in-memory volumes, and offer only sized, labelled classes."""
    operator_config: OperatorConfig | None = None
    """What that operator was told to leave out."""
    release_gates: bool = False
    """Print manifests with a scheduling gate, and release each pod to its held node."""
    count_memory_volumes: bool | None = None
    """Count the size limit of an in-memory emptyDir as memory. Unset: as `akash_operator`."""
    tolerates_extended_resources: bool | None = None
    """Whether ExtendedResourceToleration is on. Unset: only on GKE, EKS and AKS."""

    gpu_resources: tuple[str, ...] = (
        "nvidia.com/gpu",
        "nvidia.com/gpu.shared",
        "nvidia.com/mig-*",
        "amd.com/gpu",
        "amd.com/?px_nps*",
        "gpu.intel.com/i915",
        "gpu.intel.com/xe",
        "alibabacloud.com/gpu-count",
    )
    """Names or glob patterns of the extended resources that count GPUs."""
    gpu_model_labels: tuple[str, ...] = (
        "nvidia.com/gpu.product",
        "gpu.intel.com/product",
        "alibabacloud.com/gpu-card-model",
        "aliyun.accelerator/nvidia_name",
        "cloud.google.com/gke-accelerator",
        "karpenter.k8s.aws/instance-gpu-name",
        "eks.amazonaws.com/instance-gpu-name",
        "k8s.amazonaws.com/accelerator",
        "gpu.nvidia.com/class",
        "skypilot.co/accelerator",
    )
    """Node labels that hold a product name. The first that names a model is used."""

    rdma_resources: tuple[str, ...] = (
        "rdma/rdma_shared_device_*",
        "rdma/*",
        "nvidia.com/rdma*",
        "nvidia.com/roce*",
        "nvidia.com/mlnxnics",
        "vpc.amazonaws.com/efa",
        "networking.gke.io.networks/*rdma*",
    )
    """Glob patterns, in order of preference. One with no glob character is a prefix."""
    rdma_fabric_label: str = "rackfit/rdma-fabric"
    rdma_fabric: str = ""
    """The fabric of RDMA nodes that neither an agent nor the label describes."""
    nccl_hca_prefix: str = ""
    """For RDMA nodes with no agent."""

    storage_classes: tuple[str, ...] = ()
    """The classes to offer. Empty offers all."""
    pool_sizes: dict[str, str | int] = {}
    """A size such as "10Ti" for each class. It overrides what Kubernetes reports."""

    def __post_init__(self) -> None:
        if not 1 <= self.watch_seconds <= 3600:
            raise InvalidRequestError.at("watch_seconds", "must be from 1 to 3600")
        with faults_at("exclude_nodes"):
            check_patterns(self.exclude_nodes)
        if fabric_named(self.rdma_fabric) not in ("", *FABRICS):
            raise InvalidRequestError.at("rdma_fabric", "give infiniband or roce")
        self.pool_bytes()

    def exclusion(self, node: str) -> str:
        """The setting that leaves a node out, if any does."""
        operators = self.operator_config.exclude.nodes if self.operator_config else ()
        lists = {"exclude_nodes": self.exclude_nodes, "the operator's config": operators}
        return next(
            (key for key, each in lists.items() if any(re.search(p, node) for p in each)), ""
        )

    def pool_bytes(self) -> dict[str, int]:
        sizes = {}
        for name, size in self.pool_sizes.items():
            with faults_at(f"pool_sizes.{name}"):
                sizes[name] = parse_size(str(size))
        return sizes
