"""What a node is, what a unit asks of it, and why the two do not match."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from rackfit._errors import InvalidRequestError
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Node
from rackfit_proto.rackfit.v1 import fit_pb2 as codes
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from rackfit_proto.rackfit.v1.demand_pb2 import Toleration
from rackfit_server import limits
from rackfit_server.hardware.skus import Sku
from rackfit_server.inventory.checks import TAINT_EFFECTS

_ARCHITECTURES = {"": "amd64", "x86_64": "amd64", "aarch64": "arm64"}
_GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu|gpu\.shared|mig-\d.*)|amd\.com/gpu")
TOO_LONG = f"give at most {limits.TEXT_LENGTH} characters"
CPU_KEYS = ("arch", "vendor", "model")


class Network(NamedTuple):
    fabric: str
    resource_name: str


class Taint(NamedTuple):
    key: str
    value: str
    effect: str
    resource: str
    """"gpu" or "rdma" if it is named after that resource, else empty."""


class Tolerance(NamedTuple):
    key: str
    value: str | None
    """None tolerates any value."""
    effect: str

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


class Host(NamedTuple):
    skus: tuple[Sku, ...]
    cpus: frozenset[frozenset[tuple[str, str]]]
    classes: frozenset[str]
    network: Network | None
    taints: tuple[Taint, ...]
    in_service: bool

    @property
    def open_to_akash(self) -> bool:
        return self.in_service and all(taint.resource for taint in self.taints)


class Selector(NamedTuple):
    gpu: bool
    alternatives: tuple[Sku, ...]
    cpu: frozenset[tuple[str, str]]
    classes: frozenset[str]
    rdma: bool
    fabrics: frozenset[str]
    tolerances: tuple[Tolerance, ...]

    def accepts(self, sku: Sku) -> bool:
        return not self.alternatives or any(asked.accepts(sku) for asked in self.alternatives)

    def objection(self, host: Host, accepts: Callable[[Sku], bool]) -> int:
        """The first cause that rules the host out, hardware first, or 0."""
        if self.gpu and not any(map(accepts, host.skus)):
            return codes.REASON_CODE_NO_SUCH_GPU
        if not any(self.cpu <= cpu for cpu in host.cpus):
            return codes.REASON_CODE_NO_SUCH_CPU
        if not self.classes <= host.classes:
            return codes.REASON_CODE_NO_NODE_WITH_CLASS
        if self.rdma:
            if host.network is None:
                return codes.REASON_CODE_NO_RDMA
            if self.fabrics - {host.network.fabric}:
                if host.network.fabric:
                    return codes.REASON_CODE_WRONG_FABRIC
                return codes.REASON_CODE_FABRIC_UNKNOWN
        if not host.in_service:
            return codes.REASON_CODE_OUT_OF_SERVICE
        if not all(map(self.tolerates, host.taints)):
            return codes.REASON_CODE_TAINTED
        return 0

    def tolerates(self, taint: Taint) -> bool:
        if (taint.resource == "gpu" and self.gpu) or (taint.resource == "rdma" and self.rdma):
            return True
        return any(tolerance.covers(taint) for tolerance in self.tolerances)


def cpu_fact(key: str, value: str) -> tuple[str, str]:
    value = value.strip().casefold()
    return key, _ARCHITECTURES.get(value, value) if key == "arch" else value


def read_host(node: Node, detail: NodeDetail, skus: tuple[Sku, ...]) -> Host:
    capabilities = node.capabilities
    network = Network(capabilities.rdma_fabric.strip().lower(), capabilities.rdma_resource_name)
    taints = tuple(
        Taint(taint.key, taint.value, taint.effect, _resource(taint.key, detail, network))
        for taint in detail.taints
        if taint.effect != "PreferNoSchedule"
    )
    return shared_host(
        skus,
        tuple((cpu.arch, cpu.vendor, cpu.model) for cpu in node.resources.cpu.info),
        tuple(capabilities.storage_classes),
        network if any(network) else None,
        taints,
        not detail.HasField("out_of_service"),
    )


def read_tolerances(tolerations: Sequence[Toleration]) -> tuple[Tolerance, ...]:
    if len(tolerations) > limits.LIST_ITEMS:
        raise InvalidRequestError.at("tolerations", f"give at most {limits.LIST_ITEMS}")
    found = []
    for index, each in enumerate(tolerations):
        if each.ByteSize() > limits.TEXT_LENGTH:
            raise InvalidRequestError.at(f"tolerations[{index}]", TOO_LONG)
        exists = each.operator == "Exists"
        if each.operator not in ("", "Equal", "Exists"):
            raise InvalidRequestError.at(f"tolerations[{index}].operator", "give Equal or Exists")
        if not (each.key or exists):
            raise InvalidRequestError.at(f"tolerations[{index}].key", "only Exists takes no key")
        if each.effect and each.effect not in TAINT_EFFECTS:
            raise InvalidRequestError.at(
                f"tolerations[{index}].effect", "give NoSchedule, NoExecute or nothing"
            )
        found.append(Tolerance(each.key, None if exists else each.value, each.effect))
    return tuple(found)


def _resource(key: str, detail: NodeDetail, network: Network) -> str:
    if _GPU_RESOURCE.fullmatch(key) or key in detail.gpu_resource_names:
        return "gpu"
    return "rdma" if key and key == network.resource_name else ""


@lru_cache(maxsize=4096)
def shared_host(
    skus: tuple[Sku, ...],
    sockets: tuple[tuple[str, str, str], ...],
    classes: tuple[str, ...],
    network: Network | None,
    taints: tuple[Taint, ...],
    in_service: bool,
) -> Host:
    """Equal nodes share one Host."""
    cpus = frozenset(
        frozenset(map(cpu_fact, CPU_KEYS, socket)) for socket in sockets or [("", "", "")]
    )
    return Host(skus, cpus, frozenset(classes), network, taints, in_service)
