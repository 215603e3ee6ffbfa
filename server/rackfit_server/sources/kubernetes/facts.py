"""What is kept of a Kubernetes node. A heartbeat leaves it equal, and so costs nothing more."""

import sys
from typing import NamedTuple

from rackfit_proto.rackfit.v1.cluster_pb2 import (
    OUT_OF_SERVICE_CAUSE_CORDONED,
    OUT_OF_SERVICE_CAUSE_NOT_READY,
    OutOfService,
)
from rackfit_server.kubernetes.amounts import amounts
from rackfit_server.kubernetes.objects.nodes import Node, Taint
from rackfit_server.sources.kubernetes import hami

_MANAGED_LABELS = (
    "cloud.google.com/gke-nodepool",
    *("eks.amazonaws.com/nodegroup", "eks.amazonaws.com/compute-type"),
    *("alpha.eksctl.io/cluster-name", "alpha.eksctl.io/nodegroup-name"),
    *("kubernetes.azure.com/cluster", "kubernetes.azure.com/agentpool"),
)


class NodeFacts(NamedTuple):
    name: str
    labels: dict[str, str]
    capacity: dict[str, int]
    allocatable: dict[str, int]
    """It has the same keys as `capacity`."""
    taints: tuple[Taint, ...]
    out_of_service: OutOfService | None
    architecture: str
    managed: bool
    """Whether it is in GKE, EKS or AKS."""
    hami_cards: str
    hami_cordoned: str

    def label(self, *keys: str) -> str:
        """The first of these labels that is not blank."""
        return next(filter(None, map(self.labels.get, keys)), "")

    def total(self, resource: str) -> int:
        """How much of a resource is installed, whether or not it can be used."""
        return max(self.capacity[resource], self.allocatable[resource])

    def number(self, key: str) -> int:
        """A label that holds a count, or 0."""
        return count_in(self.labels.get(key, ""))


def count_in(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def node_facts(node: Node) -> NodeFacts:
    capacity, allocatable = amounts(node.status.capacity), amounts(node.status.allocatable)
    # The API server copies capacity only when there is no allocatable at all.
    allocatable = allocatable or capacity
    names = [sys.intern(name) for name in capacity | allocatable]
    labels = node.metadata.labels
    return NodeFacts(
        name=node.metadata.name,
        labels={sys.intern(key): sys.intern(value) for key, value in labels.items()},
        capacity={name: capacity.get(name, allocatable.get(name, 0)) // 1 for name in names},
        allocatable={name: allocatable.get(name, 0) // 1 for name in names},
        taints=node.spec.taints,
        out_of_service=_out_of_service(node),
        architecture=labels.get("kubernetes.io/arch") or node.status.node_info.architecture,
        managed=_is_managed(node),
        hami_cards=hami.registered(node.metadata.annotations),
        hami_cordoned=node.metadata.annotations.get(hami.CORDON_ANNOTATION, ""),
    )


def _is_managed(node: Node) -> bool:
    labels = node.metadata.labels
    # Karpenter's nodes and self-managed ones have none of EKS's labels.
    on_eks = (
        "-eks-" in node.status.node_info.kubelet_version and "k8s.io/cloud-provider-aws" in labels
    )
    return on_eks or any(map(labels.get, _MANAGED_LABELS))


def _out_of_service(node: Node) -> OutOfService | None:
    if node.spec.unschedulable:
        return OutOfService(cause=OUT_OF_SERVICE_CAUSE_CORDONED)
    for condition in node.status.conditions:
        if condition.type == "Ready" and condition.status != "True":
            state = f"Ready is {condition.status or 'Unknown'}"
            why = (condition.message or condition.reason)[:200]
            message = f"{state}: {why}" if why else state
            return OutOfService(cause=OUT_OF_SERVICE_CAUSE_NOT_READY, message=message)
    return None
